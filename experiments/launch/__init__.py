"""Starts and supervises the processes of a stage, on this machine or on a cluster.

Imports: `rounds`, `store`, `planning`.
"""
