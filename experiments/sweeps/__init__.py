"""Hyperparameter sweeps: a folder of ordinary runs, whose settings Optuna chooses.

Imports: `runs`, `launch`, `rounds`, `store`, `planning`.
"""
