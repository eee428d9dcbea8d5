"""From the user's files to batches of tensors. The loose modules hold the shared types.

Imports: `base`.
"""
