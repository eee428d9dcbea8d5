"""Backbones, decoders, and the layers that they are built from.

Imports: `distribution`.
"""
