"""Predicts on many files: finds and names them, writes their outputs, and records what is done.

Imports: no other folder of `experiments`.
"""
