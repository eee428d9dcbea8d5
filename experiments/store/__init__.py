"""The run directory: where each file lies, and the records that it holds.

Imports: `planning`.
"""
