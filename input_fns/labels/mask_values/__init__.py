"""Decodes mask files, counts their values, and weighs the ways to read those as classes.

Imports: nothing else in `labels`.
"""
