"""Tells whether two images show the same thing, from their thumbnails.

Imports: no other folder of `input_fns`.
"""
