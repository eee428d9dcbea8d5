"""One module for each command, with a `run(flags, console)`, and the helpers that they share.

Imports: what `cli` may.
"""
