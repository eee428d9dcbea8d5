"""Exports a model, and runs an export on images.

Imports: `tasks`, `networks`.
"""
