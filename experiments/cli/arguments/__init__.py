"""Each command's flags as a typed record, and the parser that fills them in without TensorFlow.

Imports: no other folder of `experiments`.
"""
