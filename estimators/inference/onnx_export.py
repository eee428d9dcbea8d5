"""Converts an export's `serving_default` to ONNX, and runs the result."""

import logging
from pathlib import Path
from typing import Callable, Dict

import numpy as np

from naive_student import errors
from naive_student.compat import tf
from naive_student.estimators.inference import export
from naive_student.estimators.tasks import built_in

FILE = "model.onnx"
_OPSET = 15
# The converter rewrites these as part of a loop, and lists no handler for them.
_LOOP_OPS = ("Enter", "Exit", "Merge", "Switch", "NextIteration", "LoopCond", "TensorArray")


def check(folder: Path) -> None:
    """Checks that the export in `folder` can be converted.

    Raises:
      InputError: If the converter cannot handle its task, or one of its ops.
      RunError: If the 'onnx' extra is not installed.
    """
    errors.import_extra("onnxruntime", "onnx")
    errors.import_extra("tf2onnx.onnx_opset", "onnx")  # Registers the handlers.
    handlers = errors.import_extra("tf2onnx.handler", "onnx").tf_op.create_mapping(_OPSET, None)
    task, signature_name = built_in.TASKS.get(export.Metadata.load(folder).task), _source(folder)
    ops = {node.op for node in export.read_signature(folder, signature_name)[1].node}
    unknown = sorted(op for op in ops if op not in handlers and not op.startswith(_LOOP_OPS))
    obstacle = f"the ops {errors.short_list(unknown)}" if unknown else None
    if task and task.LOOPS_OVER_IMAGES and signature_name != export.ONE_IMAGE:
        obstacle = f"a {task.NAME} model that an earlier release trained"
    if obstacle:
        raise errors.InputError(
            f"{folder}: {obstacle} cannot be converted to ONNX. Use --format=saved_model."
        )


def _source(folder: Path) -> str:
    """Names the signature to convert."""
    has_copy = export.ONE_IMAGE in export.read_meta_graph(folder).signature_def
    return export.ONE_IMAGE if has_copy else "serving_default"


def write(folder: Path, path: Path) -> None:
    """Converts an export. The result takes 'image', and gives the same outputs, 'labels' first.

    Args:
      folder: The SavedModel.
      path: The ONNX file to write.
    """
    signature, graph = export.read_signature(folder, _source(folder))
    _cast_before_resizing(graph)
    input_name = signature.inputs["image"].name
    names = {output.name: name for name, output in signature.outputs.items()}
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    with tf.Graph().as_default():
        errors.import_extra("tf2onnx.convert", "onnx").from_graph_def(
            graph,
            input_names=[input_name],
            output_names=sorted(names, key=lambda tensor: names[tensor] != "labels"),
            opset=_OPSET,
            tensors_to_rename={input_name: "image", **names},
            output_path=str(path),
        )


def _cast_before_resizing(graph: tf.GraphDef) -> None:
    """Casts each bilinear resize's input to float32, as ONNX would round to the input's type.

    TensorFlow's resize gives floats whatever it takes.
    """
    float32 = tf.float32.as_datatype_enum
    for node in list(graph.node):
        if node.op == "ResizeBilinear" and node.attr["T"].type != float32:
            cast = graph.node.add(name=f"{node.name}/cast", op="Cast", input=node.input[:1])
            cast.attr["SrcT"].type, cast.attr["DstT"].type = node.attr["T"].type, float32
            node.input[0], node.attr["T"].type = cast.name, float32


def load(path: Path, threads: int) -> Callable[[np.ndarray], Dict[str, np.ndarray]]:
    """Loads an ONNX file with ONNX Runtime, to run on the CPU with this many threads.

    Returns:
      A function from uint8 RGB [H, W, 3] to the outputs by name, without a batch axis.
    """
    runtime = errors.import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda image: {
        name: value[0] for name, value in zip(names, session.run(names, {"image": image[None]}))
    }
