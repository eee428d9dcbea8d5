"""The `Workload` of a user's own Estimator: its checks, training, scores and exports.

Imports: the loose modules of `rounds`.
"""
