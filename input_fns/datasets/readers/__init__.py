"""One reader for each layout, with `LAYOUT`, `detect(root)` and `read(root, options, findings)`.

Imports: `formats`, `media`.
"""
