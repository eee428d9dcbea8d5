"""A reader for each layout whose labels are mask files or folder names.

Imports: `formats`, `media`.
"""
