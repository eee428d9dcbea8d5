"""The ways in which several devices or machines train one Estimator."""
