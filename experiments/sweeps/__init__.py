"""A sweep: a folder of ordinary runs, chosen by Optuna."""
