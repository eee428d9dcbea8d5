"""Augmented training batches and evaluation batches, as Estimator `input_fn`s.

Imports: `labels`, `media`.
"""
