"""Parses and builds the JSON bodies of TensorFlow Serving's REST API: predict, status, metadata."""

import base64
import json
from typing import Any, Callable, Collection, Dict, List, Mapping, Tuple

import numpy as np
from google.protobuf import json_format
from werkzeug.exceptions import BadRequest

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.base.migrations import JsonObject
from naive_student.estimators.custom import json_tensors
from naive_student.estimators.custom.exports import SignatureModel
from naive_student.estimators.inference import engines, export
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.serving import limits
from naive_student.input_fns.decoding import Decoding

_DEFAULT_SIGNATURE = "serving_default"
_MAX_SCALE = 4
_DECIMALS = 6

# Takes a signature's name, its inputs, and the number of rows or else 0. Returns lists or arrays.
Run = Callable[[str, JsonObject, int], Dict[str, Any]]


def status(version: int) -> JsonObject:
    """Returns the body of a model status response."""
    no_error = {"error_code": "OK", "error_message": ""}
    version_status = {"version": str(version), "state": "AVAILABLE", "status": no_error}
    return {"model_version_status": [version_status]}


def metadata(signature_defs: Mapping[str, Any], name: str, version: int) -> JsonObject:
    """Returns the body of a model metadata response, which lists the SignatureDefs."""
    signatures = {
        key: json_format.MessageToDict(signature, True, preserving_proto_field_name=True)
        for key, signature in signature_defs.items()
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }


def predict(signatures: Mapping[str, Any], run: Run, body: bytes) -> JsonObject:
    """Runs a :predict request.

    Args:
      signatures: The model's SignatureDefs, by name.
      run: Runs one of them.
      body: JSON with either 'instances' (the row format: an entry for each example) or 'inputs'
        (the columnar format: a batch for each input), and optionally 'signature_name'.

    Returns:
      {'predictions': ...} for the row format, or {'outputs': ...} for the columnar one. A
      signature's only output is given without its name.

    Raises:
      BadRequest: If the body is malformed, or does not fit the signature.
      RequestEntityTooLarge: If its images have too many pixels.
    """
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The body is not JSON ({error}).") from error
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise BadRequest("The body must be an object with either 'instances' or 'inputs'.")
    signature_name = request.get("signature_name") or _DEFAULT_SIGNATURE
    if not isinstance(signature_name, str) or signature_name not in list(signatures):
        raise BadRequest(f"'signature_name' must be one of {sorted(signatures)}.")
    input_names = list(signatures[signature_name].inputs)
    is_row_format = "instances" in request
    if is_row_format:
        inputs = _rows_to_columns(request["instances"], input_names)
    else:
        inputs = _by_input_name(request["inputs"], input_names, ignores_others=True)
    outputs = run(signature_name, inputs, len(request["instances"]) if is_row_format else 0)
    if len(outputs) == 1:
        return {"predictions" if is_row_format else "outputs": next(iter(outputs.values()))}
    if is_row_format:
        return {"predictions": [dict(zip(outputs, row)) for row in zip(*outputs.values())]}
    return {"outputs": outputs}


def _by_input_name(
    value: Any, input_names: Collection[str], ignores_others: bool = False
) -> JsonObject:
    """Returns {input name: value}. A request may leave out the name of a signature's only input.

    TensorFlow Serving ignores other names in the columnar format, and refuses them in a row.
    """
    if not isinstance(value, dict) or "b64" in value:
        value = dict.fromkeys(list(input_names)[:1], value)
    if ignores_others:
        value = {name: value[name] for name in input_names if name in value}
    if set(value) != set(input_names):
        raise BadRequest(f"This signature takes {sorted(input_names)}, each by its name.")
    return value


def _rows_to_columns(rows: Any, input_names: Collection[str]) -> JsonObject:
    if not isinstance(rows, list) or not rows:
        raise BadRequest("'instances' must be a list with one or more entries.")
    named_rows = [_by_input_name(row, input_names) for row in rows]
    return {name: [row[name] for row in named_rows] for name in input_names}


def run_on_images(
    predictor: Predictor, signature: str, inputs: JsonObject, rows: int
) -> JsonObject:
    """With its first argument bound, the `Run` of an image task's model. Floats are kept short."""
    return {
        name: (array.astype(float).round(_DECIMALS) if array.dtype.kind == "f" else array).copy("C")
        for name, array in _run_signature(predictor, signature, inputs).items()
    }


def _run_signature(
    predictor: Predictor, signature_name: str, inputs: JsonObject
) -> Dict[str, np.ndarray]:
    if signature_name == "encoded":
        batch = _decode_images(inputs["image_bytes"], predictor.metadata.decoding)
        return _predict_batch(predictor, batch)
    arrays = {
        name: _to_array(name, inputs[name], tensor_info)
        for name, tensor_info in predictor.engine.signatures[signature_name].inputs.items()
    }
    scale = float(arrays.get("scale", 1))
    if not 0 < scale <= _MAX_SCALE:
        raise BadRequest(f"'scale' must be above 0 and at most {_MAX_SCALE}.")
    pixels = max(np.prod(array.shape[:3]) for array in arrays.values())
    limits.check_pixels(pixels * max(scale, 1) ** 2, limits.JSON_PIXELS)
    if signature_name in (_DEFAULT_SIGNATURE, export.ONE_IMAGE):
        return _predict_batch(predictor, list(arrays["image"]))
    probabilities = predictor.engine.signatures[signature_name].outputs.get("probabilities")
    if probabilities is not None and predictor.output_type.HAS_MASK:
        limits.check_pixels(pixels, limits.JSON_SCORES // len(predictor.metadata.classes))
    try:
        return predictor.engine.run(signature_name, arrays)
    except engines.InvalidInput as error:
        raise BadRequest(str(error)) from error


def _predict_batch(predictor: Predictor, batch: List[np.ndarray]) -> Dict[str, np.ndarray]:
    """Predicts one uint8 [H, W, 3] image at a time, tiling large ones, and stacks the outputs."""
    if predictor.output_type.HAS_MASK and len({image.shape for image in batch}) > 1:
        raise BadRequest("The images of one request must have one size.")
    return predictor.predict_batch(batch)


def _decode_images(values: Any, decoding: Decoding) -> List[np.ndarray]:
    """Decodes a list of {"b64": ...}, in standard or URL-safe Base64, to uint8 [H, W, 3] each."""
    try:
        image_files = [base64.b64decode(value["b64"], b"-_") for value in values]
    except (TypeError, KeyError, ValueError) as error:
        raise BadRequest('\'image_bytes\' must be a list of {"b64": "..."}.') from error
    if not image_files:
        raise BadRequest("'image_bytes' is empty.")
    limits.check_pixels(sum(map(limits.count_pixels, image_files)), limits.JSON_PIXELS)
    return [limits.decode(image_file, decoding) for image_file in image_files]


def _to_array(name: str, value: Any, tensor_info: Any) -> np.ndarray:
    """Converts nested lists to the dtype of a signature's input, and checks range and shape."""
    dtype, shape = tf.as_dtype(tensor_info.dtype), tf.TensorShape(tensor_info.tensor_shape)
    try:
        array = np.array(value)
    except ValueError:  # Rows of unequal length, or too many dimensions. It is refused below.
        array = np.array(None)
    if dtype.is_integer:
        fits = array.dtype.kind == "i" and dtype.min <= array.min() and array.max() <= dtype.max
    else:
        fits = array.dtype.kind in "if" and float(np.abs(array).max(initial=0)) <= dtype.max
    if not (fits and array.size and shape.is_compatible_with(array.shape)):
        raise misfit(name, tensor_info)
    return array.astype(dtype.as_numpy_dtype)


def shape_text(tensor_info: Any) -> str:
    """Writes the shape of a signature's tensor, as in '[any, 3]'."""
    shape = tf.TensorShape(tensor_info.tensor_shape)
    sizes = ["..."] if shape.ndims is None else [str(size or "any") for size in shape.as_list()]
    return f"[{', '.join(sizes)}]"


def misfit(name: str, tensor_info: Any) -> BadRequest:
    """Returns the error for an input that does not fit its signature."""
    dtype = tf.as_dtype(tensor_info.dtype).name
    return BadRequest(f"'{name}' must be {dtype} values in the shape {shape_text(tensor_info)}.")


def run_any_signature(
    model: SignatureModel, signature: str, inputs: JsonObject, rows: int
) -> Dict[str, Any]:
    """Returns a signature's outputs as JSON values, by name.

    Args:
      model: The model to run.
      signature: One that it has.
      inputs: JSON values for all of that signature's inputs.
      rows: For the row format, how many instances the request has, and otherwise 0.
    """
    signature_def = model.signatures[signature]
    for name, info in (*signature_def.inputs.items(), *signature_def.outputs.items()):
        if not info.name:
            raise BadRequest(f"'{name}' is a sparse tensor, which JSON requests cannot hold.")
    arrays = {
        name: _to_any_array(name, inputs[name], signature_def.inputs[name]) for name in inputs
    }
    try:
        outputs = {name: np.asarray(v) for name, v in model.predict(arrays, signature).items()}
    except errors.InputError as error:
        raise BadRequest(error.text) from error
    for name, array in outputs.items():
        if rows and array.shape[:1] != (rows,):
            raise BadRequest(f"'{name}' has no row for each instance. Send 'inputs' instead.")
    return {name: json_tensors.to_json(array.tolist(), name) for name, array in outputs.items()}


def _to_any_array(name: str, value: Any, tensor_info: Any) -> np.ndarray:
    array = json_tensors.to_array(value, tf.as_dtype(tensor_info.dtype))
    shape = tf.TensorShape(tensor_info.tensor_shape)
    if array is None or not shape.is_compatible_with(array.shape):
        raise misfit(name, tensor_info)
    return array


def signature_tables(model: SignatureModel) -> Dict[str, List[Tuple[str, str, str, str]]]:
    """Lists each signature's tensors, as 'input' or 'output', name, type and shape."""
    return {
        key: [
            (kind, name, tf.as_dtype(info.dtype).name, shape_text(info))
            for kind, infos in (("input", signature.inputs), ("output", signature.outputs))
            for name, info in sorted(infos.items())
        ]
        for key, signature in sorted(model.signatures.items())
    }
