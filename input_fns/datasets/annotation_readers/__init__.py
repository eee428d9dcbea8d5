"""A reader for each format whose labels are listed in JSON, XML, YAML or text files.

Imports: `formats`, `media`.
"""
