"""Runs experiments: the commands, the plan of rounds, their processes and their results.

Imports: `estimators`, `hooks`, `input_fns`, `base`.
"""
