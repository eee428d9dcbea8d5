"""Chooses the frames that are most worth labelling next.

Imports: `planning`, `prediction`, `store`.
"""
