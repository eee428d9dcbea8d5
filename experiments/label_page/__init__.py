"""The label page: a person paints in the browser, and a model follows each stroke.

Imports: `prediction`, `store`, `planning`.
"""
