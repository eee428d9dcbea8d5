"""The shipped gin files, which users name without their folder.

Imports: nothing.
"""
