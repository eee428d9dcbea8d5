"""Shows people what a data set holds: contact sheets, and counts of instances.

Imports: `formats`, `media`.
"""
