"""Measures a model: its scores, its export's fidelity, and its speed.

Imports: `store`, `planning`.
"""
