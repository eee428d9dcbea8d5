"""Backbones and decoders."""
