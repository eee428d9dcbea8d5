"""Decoding and encoding of images, video and text, tiling, and the on-disk cache.

Imports: the loose modules of `input_fns`.
"""
