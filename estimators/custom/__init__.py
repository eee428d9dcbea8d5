"""Runs a user's own `model_fn` and `input_fn`s, which are stock Estimator code.

Imports: `training`, `distribution`, `inference`, `networks`.
"""
