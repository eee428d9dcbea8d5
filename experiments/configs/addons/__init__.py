"""Gin files that add rounds to any recipe.

Imports: nothing.
"""
