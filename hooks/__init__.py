"""Session hooks that work with any Estimator: saving, the NaN guard, curves and images.

Imports: the root modules.
"""
