"""Writes images and their predictions as data sets, each in a labelling tool's own format.

Imports: `annotation_readers`, `formats`, `media`.
"""
