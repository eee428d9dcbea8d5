"""Gin files that choose a network for every round.

Imports: nothing.
"""
