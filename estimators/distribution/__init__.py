"""How several devices or machines share the training of one Estimator.

Imports: no other folder of `estimators`.
"""
