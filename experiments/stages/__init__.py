"""What runs inside a stage's own process: its entry point, and the trainers.

Imports: `workloads`, `ipc`, `store`, `planning`.
"""
