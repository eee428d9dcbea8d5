"""Checks a data set, holds out validation images and selects the unlabelled frames.

Imports: `datasets`, `formats`, `media`.
"""
