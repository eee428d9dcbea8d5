"""A run: the order of its rounds, resuming it, and choosing its best model.

Imports: `launch`, `rounds`, `store`, `planning`.
"""
