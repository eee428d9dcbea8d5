"""Checks a data set, splits it, selects the unlabelled frames, and shows what it holds.

Imports: `readers`, `labels`, `media`.
"""
