"""Gives the files for a model's predictions: our own layouts, and each labelling tool's.

Imports: `readers`, `labels`, `media`.
"""
