"""The one place that imports TensorFlow.

Everything else uses the `compat.v1` names given here, which TF 1.15 and TF 2.15 both have.
"""

import functools
import logging
import warnings

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import tensorflow.compat.v1 as tf
    from tensorflow.compat.v2.data import Dataset as AnyDataset  # noqa: F401  The base of v1's too.
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel  # noqa: F401
    from tensorflow.python.client.timeline import Timeline  # noqa: F401
    from tensorflow.python.util import deprecation

# TensorFlow adds a handler of its own beside the root logger's, which doubles every line.
tf.get_logger().handlers = [logging.NullHandler()]

# All of v1 is deprecated, and looking for warnings takes a fifth of the time to build a graph.
deprecation._PRINT_DEPRECATION_WARNINGS = False

tf.disable_v2_behavior()
tf.enable_resource_variables()
if not tf.__version__.startswith("1."):
    # Newer GPUs would multiply float32 with 10 bits of precision.
    tf.config.experimental.enable_tensor_float_32_execution(False)

# What a hook is given.
RunContext = tf.train.SessionRunContext
RunValues = tf.train.SessionRunValues


@functools.lru_cache(maxsize=1)
def gpu_count() -> int:
    """Asks the driver, without opening a session or taking memory."""
    return len(tf.config.experimental.list_physical_devices("GPU"))


def cpu_session() -> tf.Session:
    """Opens a session for a small job, such as writing a file, which must take no GPU memory.

    A process's first session on a GPU decides for all later ones whether memory grows on demand.
    """
    return tf.Session(config=tf.ConfigProto(device_count={"GPU": 0}))


def options_without_autotuning() -> tf.data.Options:
    """Returns the options for a data set that has nothing to tune.

    On TF 2.15, closing a session waits for the tuner's thread, which sleeps for up to a minute.
    """
    options = tf.data.Options()
    if tf.__version__.startswith("1."):
        options.experimental_optimization.autotune = False
    else:
        options.autotune.enabled = False
    return options


def has_gpu() -> bool:
    return gpu_count() > 0
