"""Hyperparameter sweeps: a folder of ordinary runs, whose settings Optuna chooses.

Imports: `launch`, `store`, `planning`.
"""
