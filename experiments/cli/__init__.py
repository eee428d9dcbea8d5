"""The entry points: the `naive-student` command and the Python API.

Imports: every other folder of `experiments`.
"""
