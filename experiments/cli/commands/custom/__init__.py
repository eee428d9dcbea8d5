"""What the commands do differently for a user's own Estimator, which `Workload.*` binds.

Imports: what `commands` may.
"""
