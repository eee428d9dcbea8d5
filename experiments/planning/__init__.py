"""From gin files to one checked `Plan` for each round.

Imports: no other folder of `experiments`.
"""
