"""What every other folder builds on: TensorFlow, errors, files, settings and stored records.

Imports: nothing else.
"""
