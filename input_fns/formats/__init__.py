"""The parts that data sets are made of: masks, shapes, class lists and folder conventions.

Imports: `media`.
"""
