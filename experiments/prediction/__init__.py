"""From files to outputs: what `predict` writes, and which frames `suggest` chooses.

Imports: `report`, `rounds`, `store`, `planning`.
"""
