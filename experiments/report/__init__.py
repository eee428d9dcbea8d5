"""The HTML report of a run, the page that compares several runs, and the list of runs.

Imports: `rounds`, `store`, `planning`.
"""
