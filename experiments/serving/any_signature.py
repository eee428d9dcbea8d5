"""Converts between :predict's JSON and the tensors of any signature of a user's own model."""

import base64
from typing import Any, Dict, List, Tuple

import numpy as np
from werkzeug.exceptions import BadRequest

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.base.migrations import JsonObject
from naive_student.estimators.custom.signature_model import SignatureModel
from naive_student.experiments.serving import rest

_BINARY_SUFFIX = "_bytes"  # TensorFlow Serving's mark of an output that is not text.


def run(model: SignatureModel, signature: str, inputs: JsonObject, rows: int = 0) -> Dict[str, Any]:
    """Returns a signature's outputs as JSON values, by name.

    Args:
      model: The model to run.
      signature: One that it has.
      inputs: JSON values for all of that signature's inputs.
      rows: For the row format, how many instances the request has.
    """
    signature_def = model.signatures[signature]
    for name, info in (*signature_def.inputs.items(), *signature_def.outputs.items()):
        if not info.name:
            raise BadRequest(f"'{name}' is a sparse tensor, which JSON requests cannot hold.")
    arrays = {name: _to_array(name, inputs[name], signature_def.inputs[name]) for name in inputs}
    try:
        outputs = {name: np.asarray(v) for name, v in model.predict(arrays, signature).items()}
    except errors.InputError as error:
        raise BadRequest(error.text) from error
    for name, array in outputs.items():
        if rows and array.shape[:1] != (rows,):
            raise BadRequest(f"'{name}' has no row for each instance. Send 'inputs' instead.")
    return {name: _to_json(array.tolist(), name) for name, array in outputs.items()}


def _to_array(name: str, value: Any, tensor_info: Any) -> np.ndarray:
    dtype, shape = tf.as_dtype(tensor_info.dtype), tf.TensorShape(tensor_info.tensor_shape)
    try:
        leaves = np.array(value, object)  # Rows of unequal length stay lists, and are refused.
        values = [_to_scalar(leaf, dtype) for leaf in leaves.flat]
        array = np.array(values, dtype.as_numpy_dtype).reshape(leaves.shape)
        if shape.is_compatible_with(array.shape):
            return array
    except (ValueError, TypeError, KeyError, OverflowError):
        pass
    raise rest.misfit(name, tensor_info)


def _to_scalar(value: Any, dtype: tf.DType) -> Any:
    """Returns a JSON value as an element of a tensor, or raises one of `_to_array`'s errors."""
    if dtype == tf.string:
        return value.encode() if isinstance(value, str) else base64.b64decode(value["b64"], b"-_")
    if dtype == tf.bool:
        fits = type(value) is bool
    elif dtype.is_integer:
        fits = type(value) is int and dtype.min <= value <= dtype.max
    else:
        fits = type(value) in (int, float)
    if not fits:
        raise TypeError
    return value


def _to_json(value: Any, name: str) -> Any:
    if isinstance(value, list):
        return [_to_json(member, name) for member in value]
    if not isinstance(value, bytes):
        return value
    if not name.endswith(_BINARY_SUFFIX):
        try:
            return value.decode()
        except UnicodeDecodeError:
            pass
    return {"b64": base64.b64encode(value).decode()}


def table_rows(model: SignatureModel) -> Dict[str, List[Tuple[str, str, str, str]]]:
    """Lists each signature's tensors, as 'input' or 'output', name, type and shape."""
    return {
        key: [
            (kind, name, tf.as_dtype(info.dtype).name, rest.shape_text(info))
            for kind, infos in (("input", signature.inputs), ("output", signature.outputs))
            for name, info in sorted(infos.items())
        ]
        for key, signature in sorted(model.signatures.items())
    }
