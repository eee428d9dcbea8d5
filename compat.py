"""The one place that imports TensorFlow.

Everything else uses the `compat.v1` names given here, which TF 1.15 and TF 2.15 both have.
"""

import logging
import warnings

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import tensorflow.compat.v1 as tf

# TensorFlow adds a handler of its own beside the root logger's, which doubles every line.
tf.get_logger().handlers = [logging.NullHandler()]

tf.disable_v2_behavior()
tf.enable_resource_variables()

__all__ = ["tf"]
