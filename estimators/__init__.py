"""Models, and what turns one into an Estimator, a checkpoint or a SavedModel.

Imports: `hooks`, `input_fns`, `base`.
"""
