"""Workloads: what gives each round its `model_fn`, inputs, export and fingerprint.

Imports: `ipc`, `evaluation`, `store`, `planning`.
"""
