"""The parent process's side of a run: which stages to start, and which model wins.

Imports: `launch`, `workloads`, `ipc`, `evaluation`, `store`, `planning`.
"""
