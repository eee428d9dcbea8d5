"""Session hooks that work with any Estimator: saving, the NaN guard, and summaries.

Imports: `base`.
"""
