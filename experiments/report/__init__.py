"""The HTML report of a run, and the page that compares several runs.

Imports: `rounds`, `store`.
"""
