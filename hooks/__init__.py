"""Small hooks, each usable with any Estimator."""
