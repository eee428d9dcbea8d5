"""What processes send each other: a stage's job, its events, and notes between workers.

Imports: `store`, `planning`.
"""
