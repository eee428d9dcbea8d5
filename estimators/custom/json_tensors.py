"""Converts between tensors of any type and JSON values, as TensorFlow Serving does."""

import base64
import contextlib
from typing import Any, Optional

import numpy as np

from naive_student.base.compat import tf

_BINARY_SUFFIX = "_bytes"  # TensorFlow Serving's mark of an output that is not text.


def to_array(value: Any, dtype: tf.DType) -> Optional[np.ndarray]:
    """Returns nested lists as an array, or None unless they are even and every value fits."""
    with contextlib.suppress(ValueError, TypeError, KeyError, OverflowError):
        leaves = np.array(value, object)  # Rows of unequal length stay lists, and are refused.
        values = leaves.ravel().tolist()
        if dtype == tf.string:
            values = list(map(_to_bytes, values))
        elif not _are_numbers_of(dtype, values):
            return None
        return np.array(values, dtype.as_numpy_dtype).reshape(leaves.shape)
    return None


def _to_bytes(value: Any) -> bytes:
    if isinstance(value, (str, bytes)):
        return tf.compat.as_bytes(value)
    return base64.b64decode(value["b64"], b"-_")


def _are_numbers_of(dtype: tf.DType, values: list) -> bool:
    types = set(map(type, values))
    if dtype.is_integer and values:
        return types == {int} and dtype.min <= min(values) and max(values) <= dtype.max
    return types <= {bool} if dtype == tf.bool else types <= {int, float}


def to_json(value: Any, name: str) -> Any:
    """Returns the nested lists of the output `name`, with bytes as text or else as Base64."""
    if isinstance(value, list):
        return [to_json(member, name) for member in value]
    if not isinstance(value, bytes):
        return value
    if not name.endswith(_BINARY_SUFFIX):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    return {"b64": base64.b64encode(value).decode()}
