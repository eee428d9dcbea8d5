"""One round, here and now: `label`, `fit` and `score`, for either kind of `Workload`.

Imports: `store`, `planning`.
"""
