"""Training methods, such as distillation. Each turns a batch into one or more updates.

Imports: `inference`, `training`, `tasks`, `networks`, `distribution`.
"""
