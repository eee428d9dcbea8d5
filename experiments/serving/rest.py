"""The bodies of TensorFlow Serving's REST API: predict, status and metadata."""

import base64
import json
from typing import Any, Dict, List, Mapping

import numpy as np
from google.protobuf import json_format

from naive_student.compat import tf
from naive_student.estimators.inference import engines
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.serving import limits

_DEFAULT = "serving_default"
_LARGEST_SCALE = 4
_DECIMALS = 6


def status(version: int) -> Dict[str, Any]:
    fine = {"error_code": "OK", "error_message": ""}
    return {
        "model_version_status": [{"version": str(version), "state": "AVAILABLE", "status": fine}]
    }


def metadata(predictor: Predictor, name: str, version: int) -> Dict[str, Any]:
    signatures = {
        key: json_format.MessageToDict(signature, True, preserving_proto_field_name=True)
        for key, signature in predictor.engine.signatures.items()
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }


def predict(predictor: Predictor, body: bytes) -> Dict[str, Any]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise limits.malformed(f"The body is not JSON ({error}).") from error
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise limits.malformed("The body must be an object with either 'instances' or 'inputs'.")
    name = request.get("signature_name") or _DEFAULT
    if not isinstance(name, str) or name not in list(predictor.engine.signatures):
        raise limits.malformed(
            f"'signature_name' must be one of {sorted(predictor.engine.signatures)}."
        )
    wanted, by_row = predictor.engine.signatures[name].inputs, "instances" in request
    given = (
        _from_rows(request["instances"], wanted) if by_row else _named(request["inputs"], wanted)
    )
    outputs = {key: _plain(value) for key, value in _run(predictor, name, given).items()}
    if len(outputs) == 1:
        return {"predictions" if by_row else "outputs": next(iter(outputs.values()))}
    if by_row:
        return {"predictions": [dict(zip(outputs, row)) for row in zip(*outputs.values())]}
    return {"outputs": outputs}


def _named(value: Any, wanted: Mapping[str, Any]) -> Dict[str, Any]:
    """The name may be left out if the signature has only one input."""
    if not isinstance(value, dict) or "b64" in value:
        value = dict.fromkeys(list(wanted)[:1], value)
    if set(value) != set(wanted):
        raise limits.malformed(f"This signature takes {sorted(wanted)}, each by its name.")
    return value


def _from_rows(rows: Any, wanted: Mapping[str, Any]) -> Dict[str, Any]:
    if not isinstance(rows, list) or not rows:
        raise limits.malformed("'instances' must be a list with one or more entries.")
    named = [_named(row, wanted) for row in rows]
    return {key: [row[key] for row in named] for key in wanted}


def _run(predictor: Predictor, name: str, given: Mapping[str, Any]) -> Dict[str, np.ndarray]:
    signature = predictor.engine.signatures[name]
    if name == "encoded":
        return _each(predictor, _decoded(given["image_bytes"], predictor.metadata.upright))
    arrays = {key: _array(key, given[key], info) for key, info in signature.inputs.items()}
    scale = float(arrays.get("scale", 1))
    if not 0 < scale <= _LARGEST_SCALE:
        raise limits.malformed(f"'scale' must be above 0 and at most {_LARGEST_SCALE}.")
    pixels = max(np.prod(array.shape[:3]) for array in arrays.values())
    limits.check_pixels(pixels * max(scale, 1) ** 2, limits.JSON_PIXELS)
    if name == _DEFAULT:
        return _each(predictor, list(arrays["image"]))
    try:
        return predictor.engine.run(name, arrays)
    except engines.InvalidInput as error:
        raise limits.malformed(str(error)) from error


def _each(predictor: Predictor, batch: List[np.ndarray]) -> Dict[str, np.ndarray]:
    if predictor.output_type.HAS_MASK and len({image.shape for image in batch}) > 1:
        raise limits.malformed("The images of one request must have one size.")
    found = [predictor.predict(image) for image in batch]
    return {key: np.stack([one[key] for one in found]) for key in found[0]}


def _decoded(values: Any, upright: bool) -> List[np.ndarray]:
    try:
        contents = [base64.b64decode(value["b64"], b"-_") for value in values]
    except (TypeError, KeyError, ValueError) as error:
        raise limits.malformed('\'image_bytes\' must be a list of {"b64": "..."}.') from error
    if not contents:
        raise limits.malformed("'image_bytes' is empty.")
    limits.check_pixels(sum(map(limits.pixels_in, contents)), limits.JSON_PIXELS)
    return [limits.decode(content, upright) for content in contents]


def _array(key: str, value: Any, info: Any) -> np.ndarray:
    kind, shape = tf.as_dtype(info.dtype), tf.TensorShape(info.tensor_shape)
    try:
        array = np.array(value)
    except ValueError:  # Rows of unequal length, or nesting without end.
        array = np.array(None)
    if kind.is_integer:
        fits = array.dtype.kind == "i" and kind.min <= array.min() and array.max() <= kind.max
    else:
        fits = array.dtype.kind in "if"
    if not (fits and array.size and shape.is_compatible_with(array.shape)):
        sides = ", ".join(str(side or "any") for side in shape.as_list())
        raise limits.malformed(f"'{key}' must be {kind.name} values in the shape [{sides}].")
    return array.astype(kind.as_numpy_dtype)


def _plain(array: np.ndarray) -> Any:
    return (array.astype(float).round(_DECIMALS) if array.dtype.kind == "f" else array).tolist()
