"""The parts that labels are made of: masks, shapes, class lists and folder conventions.

Imports: `media`.
"""
