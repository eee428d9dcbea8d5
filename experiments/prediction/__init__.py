"""From files to outputs: what `predict` writes, and which frames `suggest` chooses.

Imports: `rounds`, `store`, `planning`.
"""
