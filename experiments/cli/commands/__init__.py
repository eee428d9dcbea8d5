"""One module for each command, with a `run(flags, console)`, and the helpers that they share.

Imports: `arguments`, and the folders of `experiments` below the command line.
"""
