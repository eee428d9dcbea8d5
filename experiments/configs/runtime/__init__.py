"""Gin files that choose how several workers train together.

Imports: nothing.
"""
