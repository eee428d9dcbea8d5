"""Whole data sets on disk: detecting a layout, writing one, and the synthetic scenes.

Imports: `formats`, `media`.
"""
