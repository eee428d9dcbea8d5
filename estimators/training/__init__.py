"""The `train_op` and a round's state: optimizers, warm starts, checkpoints and history.

Imports: `tasks`, `networks`, `distribution`, `metrics`.
"""
