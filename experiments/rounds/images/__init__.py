"""The `Workload` of the image tasks: its data, pseudo-labels, training, scores and exports.

Imports: the loose modules of `rounds`.
"""
