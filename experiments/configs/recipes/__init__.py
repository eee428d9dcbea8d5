"""Complete recipes. Each sets `experiment.rounds`.

Imports: nothing.
"""
