"""Runs an earlier round's SavedModel inside a student's graph, frozen."""

import functools
import os
import weakref
from typing import Any, Dict, List, Mapping, NamedTuple

import numpy as np

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.training import graph_queries

SIGNATURE = "teacher_outputs"  # From a `model_fn`'s features to its predictions.
UNNAMED = "(tensor)"  # In that signature, the key of a tensor that stood in no dict.
_SCOPE = "frozen_teacher"

_graphs_without_teacher: Any = weakref.WeakSet()


class _Teacher(NamedTuple):
    """What the signature needs of a SavedModel.

    Attributes:
      signature: The SignatureDef.
      graph_def: The whole graph.
      resources: The names of its variables and tables.
      values: The variables', by name.
      initializers: The names of the ops that fill its tables.
    """

    signature: Any
    graph_def: tf.GraphDef
    resources: List[str]
    values: Dict[str, np.ndarray]
    initializers: List[str]


def by_name(structure: Any, prefix: str = "") -> Dict[str, Any]:
    """Flattens nested features or predictions. A nested key is its path, as in 'user/age'."""
    if isinstance(structure, (Mapping, list, tuple)):
        members = structure.items() if isinstance(structure, Mapping) else enumerate(structure)
        return {
            name: value
            for key, member in members
            for name, value in by_name(member, f"{prefix}/{key}" if prefix else str(key)).items()
        }
    return {prefix or UNNAMED: structure}


def teacher_outputs(params: Mapping[str, Any], features: Any) -> Any:
    """Returns the teacher's `predictions` for some features. No gradient flows through them.

    The teacher runs as in PREDICT mode. Its weights are in no collection, so they are neither
    trained nor saved, and its variables' names may be the same as the student's.

    Args:
      params: The `model_fn`'s. Its 'teacher' is the folder of the teacher's SavedModel.
      features: As the teacher's `model_fn` takes them. Those that it does not use may be left out.

    Returns:
      A tensor or a dict of tensors, as the teacher's EstimatorSpec has them.
    """
    folder = params.get("teacher")
    if folder is None:
        raise errors.InputError(
            "params['teacher'] is None, as this round has no Round.teacher. Call teacher_outputs "
            "only `if params['teacher']`."
        )
    teacher = _load(str(folder), os.stat(os.path.join(folder, "saved_model.pb")).st_mtime_ns)
    inputs, output_infos = _input_map(teacher.signature, features), teacher.signature.outputs
    names = sorted(output_infos)
    if tf.get_default_graph() in _graphs_without_teacher:
        tensors = [tf.placeholder(output_infos[name].dtype, name=_SCOPE) for name in names]
    else:
        tensor_names = [output_infos[name].name for name in names]
        graph_def = _sub_graph(teacher.graph_def, tensor_names)
        inputs.update(_import_resources(teacher))
        tensors = tf.import_graph_def(graph_def, inputs, tensor_names, _SCOPE)
    outputs = {}
    for name, tensor in zip(names, tensors):
        outputs[name] = tf.stop_gradient(tensor)
        shape = tf.TensorShape(output_infos[name].tensor_shape)
        if shape.ndims:
            outputs[name].set_shape([None, *shape[1:]])
    return outputs.get(UNNAMED, outputs)


def leave_out_of(graph: tf.Graph) -> None:
    """Has `teacher_outputs` give placeholders in this graph, so that it holds no teacher."""
    _graphs_without_teacher.add(graph)


def is_missed_by(outputs: Any) -> bool:
    """Whether some nested tensors depend on a teacher that `leave_out_of` has left out."""
    return any(
        op.type == "Placeholder" and op.name.rpartition("/")[2].startswith(_SCOPE)
        for op in graph_queries.ancestors(graph_queries.tensors_in(outputs))
    )


@functools.lru_cache(maxsize=1)  # Each evaluation builds the graph again.
def _load(folder: str, modified_ns: int) -> _Teacher:
    config = tf.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    config.gpu_options.allow_growth = True
    with tf.Graph().as_default() as graph, tf.Session(config=config) as session:
        meta_graph = tf.saved_model.load(session, [tf.saved_model.SERVING], folder)
        if SIGNATURE not in meta_graph.signature_def:
            raise errors.InputError(f"{folder} is not the export of a Workload's round.")
        signature = meta_graph.signature_def[SIGNATURE]
        outputs = [graph.get_tensor_by_name(info.name) for info in signature.outputs.values()]
        resources = [
            op for op in graph_queries.ancestors(outputs) if _is_resource(op) and not op.inputs
        ]
        reads = {
            op.name: tf.raw_ops.ReadVariableOp(resource=op.outputs[0], dtype=op.get_attr("dtype"))
            if op.type == "VarHandleOp"
            else op.outputs[0]
            for op in resources
            if op.type in ("VarHandleOp", "VariableV2")
        }
        tables = {op for op in resources if op.name not in reads}
        initializers = [
            getattr(initializer, "op", initializer).name
            for initializer in tf.get_collection(tf.GraphKeys.TABLE_INITIALIZERS)
            if tables & graph_queries.ancestors([initializer])
        ]
        names = sorted(op.name for op in resources)
        return _Teacher(signature, meta_graph.graph_def, names, session.run(reads), initializers)


def _is_resource(op: tf.Operation) -> bool:
    return op.type == "VariableV2" or any(output.dtype == tf.resource for output in op.outputs)


def _input_map(signature: Any, features: Any) -> Dict[str, tf.Tensor]:
    """Returns the student's tensor for each of the teacher's input tensors, by its name."""
    given, input_map = by_name(features), {}
    if len(given) == len(signature.inputs) == 1:  # A serving input names even a lone tensor.
        given = dict(zip(signature.inputs, given.values()))
    for key, info in signature.inputs.items():
        if key not in given:
            raise errors.InputError(
                f"the teacher needs the feature '{key}', and is given {sorted(given)}. Pass it."
            )
        value, sparse = _as_served(given[key], info), info.coo_sparse
        if info.name:
            input_map[info.name] = value
        else:
            input_map[sparse.indices_tensor_name] = value.indices
            input_map[sparse.values_tensor_name] = value.values
            input_map[sparse.dense_shape_tensor_name] = value.dense_shape
    return input_map


def _as_served(value: Any, info: Any) -> Any:
    """Gives a feature the form that the serving input has for it, as after parsing a tf.Example."""
    if isinstance(value, tf.SparseTensor):
        return tf.cast(tf.sparse.to_dense(value) if info.name else value, tf.as_dtype(info.dtype))
    value, shape = tf.cast(value, tf.as_dtype(info.dtype)), tf.TensorShape(info.tensor_shape)
    if info.name:
        has_other_rank = shape.ndims and shape.ndims != value.shape.ndims
        can_reshape = has_other_rank and shape[1:].is_fully_defined()
        return tf.reshape(value, [-1, *shape.as_list()[1:]]) if can_reshape else value
    value = value[:, None] if value.shape.ndims == 1 else value
    # Feature columns take these values of a dense tensor for missing.
    indices = tf.where(tf.not_equal(value, "" if value.dtype == tf.string else -1))
    return tf.SparseTensor(
        indices, tf.gather_nd(value, indices), tf.shape(value, out_type=tf.int64)
    )


def _sub_graph(graph_def: tf.GraphDef, names: List[str]) -> tf.GraphDef:
    """Returns what some tensors or ops need, free of the teacher's batch size and devices."""
    sub_graph = tf.graph_util.extract_sub_graph(graph_def, [n.partition(":")[0] for n in names])
    for node in sub_graph.node:
        node.device = ""
        for attribute in {"_class", "_output_shapes"}.intersection(node.attr):
            del node.attr[attribute]
    return sub_graph


def _import_resources(teacher: _Teacher) -> Dict[str, tf.Tensor]:
    """Makes the teacher's variables and tables, which each new session then fills."""
    names = [*teacher.resources, *teacher.initializers]
    graph_def, shared = _sub_graph(teacher.graph_def, names), set(teacher.resources)
    # Outside any `tf.cond`, and on the worker's own device instead of a parameter server.
    with tf.init_scope(), tf.device(None), tf.name_scope(f"{_SCOPE}_weights") as scope:
        for node in graph_def.node:
            if node.name in shared:  # Or else the student's of the same name would be the same.
                node.attr["shared_name"].s = (scope + node.name).encode()
        ops = dict(zip(names, tf.import_graph_def(graph_def, None, names, "")))
        handles = {name: ops[name].outputs[0] for name in teacher.resources}
        initializers = [ops[name] for name in teacher.initializers]
        for name in sorted(teacher.values):
            value = tf.constant(teacher.values[name])
            if ops[name].type == "VarHandleOp":
                initializers.append(
                    tf.raw_ops.AssignVariableOp(resource=handles[name], value=value)
                )
            else:
                handles[name] = value
        tf.add_to_collection(tf.GraphKeys.TABLE_INITIALIZERS, tf.group(initializers))
    return {f"{name}:0": tf.identity(handle) for name, handle in handles.items()}
