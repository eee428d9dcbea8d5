"""Tells whether two images show the same thing, from their thumbnails or at full size.

Imports: no other folder of `preparation`.
"""
