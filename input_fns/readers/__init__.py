"""A reader for each layout and labelling tool, and the rules that hold for all of them.

Imports: `labels`, `media`.
"""
