"""The `naive-student` command: flags in, and an exit status out. `api` does the work.

Imports: `api`.
"""
