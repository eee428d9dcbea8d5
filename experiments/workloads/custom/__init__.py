"""The workload for a user's own `model_fn` and `input_fn`s, which `Workload.*` binds.

Imports: what `workloads` may.
"""
