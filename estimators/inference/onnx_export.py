"""Converts an export's `serving_default` to ONNX, and runs the result."""

import json
import logging
from pathlib import Path
from typing import Callable, Dict, Optional, Tuple

import numpy as np

from naive_student.base import errors
from naive_student.base.compat import cpu_session, tf
from naive_student.estimators.inference import export
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks import built_in
from naive_student.input_fns import spec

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
    ops = {
        node.op for node in _without_asserts(export.read_signature(folder, signature_name)[1]).node
    }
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


def write(folder: Path, path: Path, size: Optional[spec.Size] = None) -> None:
    """Converts an export. The result takes 'image', and gives the same outputs, 'labels' first.

    Args:
      folder: The SavedModel.
      path: The ONNX file to write.
      size: The (height, width) of the one image that it is to take. None takes any size.
    """
    graph, input_name, names = _graph_to_convert(folder, size)
    graph = _without_asserts(graph)
    _cast_before_resizing(graph)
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
    if size:
        _fold_constants(path)
    _describe(path, export.Metadata.load(folder))


def _describe(path: Path, metadata: export.Metadata) -> None:
    """Names the classes, in the form that Ultralytics' readers know too, and the free axes."""
    onnx = errors.import_extra("onnx", "onnx")
    model = onnx.load(str(path))
    names = [entry.name for entry in metadata.classes]
    properties = {
        "task": metadata.task,
        "classes": json.dumps(names),
        "names": repr(dict(enumerate(names))),
    }
    onnx.helper.set_model_props(model, properties)
    for tensor in (*model.graph.input, *model.graph.output):
        axes = tensor.type.tensor_type.shape.dim
        titles = ("batch", "height", "width", "channels") if len(axes) > 2 else ("batch", "classes")
        for axis, title in zip(axes, titles):
            if not axis.dim_value:
                axis.dim_param = title
    onnx.save(model, str(path))


def _graph_to_convert(
    folder: Path, size: Optional[spec.Size]
) -> Tuple[tf.GraphDef, str, Dict[str, str]]:
    """Returns a graph, its input tensor, and the names to give its output tensors."""
    signature, graph = export.read_signature(folder, _source(folder))
    input_name = signature.inputs["image"].name
    names = {output.name: name for name, output in signature.outputs.items()}
    if size is None:
        return graph, input_name, names
    without_loops = export.Metadata.load(folder).single_image
    if without_loops and without_loops.decisions and _source(folder) != export.ONE_IMAGE:
        input_name = f"{without_loops.inputs['image']}:0"
        names = {f"{op}:0": name for name, op in without_loops.decisions.items()}
        graph = _for_one_size(export.read_meta_graph(folder).graph_def, without_loops, size)
    (placeholder,) = (node for node in graph.node if f"{node.name}:0" == input_name)
    placeholder.attr["shape"].shape.CopyFrom(tf.TensorShape([1, *size, 3]).as_proto())
    return graph, input_name, names


def _for_one_size(whole: tf.GraphDef, ops: export.SingleImageGraph, size: spec.Size) -> tf.GraphDef:
    """Returns the graph for one image, with a constant for all that depends on its size alone."""
    graph = tf.graph_util.extract_sub_graph(whole, list(ops.decisions.values()))
    nodes = [
        node
        for node in graph.node
        if node.op == "Shape"
        or layers.SIZE_CONSTANT in node.name
        or node.name == ops.inputs["scale"]
    ]
    feeds = {
        f"{ops.inputs['image']}:0": np.zeros((1, *size, 3), np.uint8),
        f"{ops.inputs['scale']}:0": np.float32(1),
    }
    with tf.Graph().as_default(), cpu_session() as session:
        tf.import_graph_def(graph, name="")
        values = session.run([f"{node.name}:0" for node in nodes], feeds)
        for node, value in zip(nodes, values):
            constant = tf.constant(value).op.node_def
            constant.name = node.name
            node.CopyFrom(constant)
    return tf.graph_util.extract_sub_graph(graph, list(ops.decisions.values()))


def _without_asserts(graph: tf.GraphDef) -> tf.GraphDef:
    """Drops the limit on pixels, as ONNX has no op that fails."""
    asserts = {f"^{node.name}" for node in graph.node if node.op == "Assert"}
    kept = tf.GraphDef(library=graph.library, versions=graph.versions)
    kept.node.extend(node for node in graph.node if node.op != "Assert")
    for node in kept.node:
        node.input[:] = [name for name in node.input if name not in asserts]
    return kept


def _fold_constants(path: Path) -> None:
    """Has ONNX Runtime work out the sizes that the converter left to be computed."""
    runtime = errors.import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    # Any higher level would bring in ops that only ONNX Runtime has.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    runtime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    onnx = errors.import_extra("onnx", "onnx")
    model = onnx.load(str(path))
    del model.opset_import[:]  # It lists its own sets of ops too, though none is used.
    model.opset_import.add(domain="", version=_OPSET)
    onnx.save(model, str(path))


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


def fixed_size(path: Path) -> Optional[spec.Size]:
    """Returns the `size` that an ONNX file was written with."""
    (image,) = errors.import_extra("onnx", "onnx").load(str(path)).graph.input
    _, height, width, _ = (side.dim_value for side in image.type.tensor_type.shape.dim)
    return (height, width) if min(height, width) > 0 else None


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
