"""Gin files that choose the data.

Imports: nothing.
"""
