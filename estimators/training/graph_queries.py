"""Answers questions about a graph that someone else's code has built."""

from typing import Any, Iterable, List, Set

from naive_student.compat import tf

_BATCH_NORM_STATISTICS = {"moving_mean", "moving_variance"}
_FORWARDING_OPS = "Switch", "RefSwitch", "Enter", "RefEnter", "Identity"


def tensors_in(structure: Any) -> List[tf.Tensor]:
    """Lists the dense tensors of nested values. A sparse or ragged one gives its components."""
    leaves = tf.nest.flatten(structure, expand_composites=True)
    return [leaf for leaf in leaves if isinstance(leaf, tf.Tensor)]


def ancestors(targets: Iterable[Any], with_control_inputs: bool = True) -> Set[tf.Operation]:
    """Returns the ops that run when the targets do, which are tensors, ops or variables."""
    reached: Set[tf.Operation] = set()
    waiting = [getattr(target, "op", target) for target in targets]
    while waiting:
        op = waiting.pop()
        if op not in reached:
            reached.add(op)
            waiting += [tensor.op for tensor in op.inputs]
            waiting += op.control_inputs if with_control_inputs else []
    return reached


def ops_that_draw(batch: Any) -> List[tf.Operation]:
    """Lists the ops to run to draw a batch of nested tensors, but for those that must be fed."""
    return [
        tensor.op
        for tensor in tensors_in(batch)
        if not any(op.type == "Placeholder" for op in ancestors([tensor]))
    ]


def variable_of(op: tf.Operation) -> str:
    """Returns the name of the variable that an op changes, also from within a `tf.cond`."""
    source = op.inputs[0].op
    while source.type in _FORWARDING_OPS:
        source = source.inputs[0].op
    return source.name


def is_conditional(op: tf.Operation) -> bool:
    """Whether an op that changes a variable lies within a `tf.cond` or a `tf.while_loop`."""
    return not op.graph.is_fetchable(op) or op.inputs[0].op.type in _FORWARDING_OPS[:4]


def batch_norm_updates(ops: Iterable[tf.Operation]) -> List[tf.Operation]:
    """Picks the ops that move batch norm's averages. Keras lists them in no collection."""
    return [
        op
        for op in ops
        if op.type in ("AssignSubVariableOp", "AssignSub")
        and _BATCH_NORM_STATISTICS.intersection(variable_of(op).split("/"))
    ]


def global_step_writes(ops: Iterable[tf.Operation]) -> List[tf.Operation]:
    """Picks the ops that change the global step, apart from its initializer."""
    global_step = tf.train.get_global_step()
    initializers = ancestors([global_step.initializer])
    return [
        op
        for op in ops
        if op.type.startswith(("Assign", "CountUpTo", "ResourceCountUpTo"))
        and op not in initializers
        and variable_of(op) == global_step.op.name
    ]
