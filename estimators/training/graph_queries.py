"""Answers questions about a graph that someone else's code has built."""

from typing import Any, Collection, Iterable, List, Set

from naive_student.base.compat import tf

PYTHON_OPS = "PyFunc", "PyFuncStateless", "EagerPyFunc"
_BATCH_NORM_STATISTICS = {"moving_mean", "moving_variance"}
_CALLING_OPS = "If", "While", "StatefulPartitionedCall"  # What they run is in a graph of its own.
_FORWARDING_OPS = "Switch", "RefSwitch", "Enter", "RefEnter", "Identity"


def tensors_in(structure: Any) -> List[tf.Tensor]:
    """Lists the dense tensors of nested values. A sparse or ragged one gives its components."""
    leaves = tf.nest.flatten(structure, expand_composites=True)
    return [leaf for leaf in leaves if isinstance(leaf, tf.Tensor)]


def ancestors(
    targets: Iterable[Any], with_control_inputs: bool = True, up_to: Collection[tf.Operation] = ()
) -> Set[tf.Operation]:
    """Returns the ops that run when the targets do, which are tensors, ops or variables.

    The search leaves out the ops in `up_to`, and does not go beyond them.
    """
    reached: Set[tf.Operation] = set()
    waiting = [getattr(target, "op", target) for target in targets]
    while waiting:
        op = waiting.pop()
        if op not in reached and op not in up_to:
            reached.add(op)
            waiting += [tensor.op for tensor in op.inputs]
            waiting += op.control_inputs if with_control_inputs else []
    return reached


def ops_that_draw(batch: Any) -> List[tf.Operation]:
    """Lists the ops to run to draw a batch of nested tensors, but for those that must be fed."""
    return [tensor.op for tensor in tensors_in(batch) if not must_be_fed(tensor)]


def must_be_fed(target: Any) -> bool:
    """Whether a tensor or an op depends on a placeholder."""
    return any(op.type == "Placeholder" for op in ancestors([target]))


def variable_of(op: tf.Operation) -> str:
    """Returns the name of the variable that an op changes, also from within a `tf.cond`."""
    source = op.inputs[0].op
    while source.type in _FORWARDING_OPS:
        source = source.inputs[0].op
    return source.name


def is_plain_increment(op: tf.Operation) -> bool:
    """Whether an op that changes a variable adds to it, outside any `tf.cond` or loop."""
    is_conditional = not op.graph.is_fetchable(op) or op.inputs[0].op.type in _FORWARDING_OPS[:4]
    return op.type.startswith("AssignAdd") and not is_conditional


def variable_writes(ops: Iterable[tf.Operation]) -> List[tf.Operation]:
    """Picks the ops that change a global variable."""
    names = {variable.op.name for variable in tf.global_variables()}
    return [
        op
        for op in ops
        if any(verb in op.type for verb in ("Assign", "Apply", "Scatter"))
        and variable_of(op) in names
    ]


def batch_norm_updates(ops: Iterable[tf.Operation]) -> List[tf.Operation]:
    """Picks the ops that move batch norm's averages. Keras lists them in no collection."""
    return [
        op
        for op in ops
        if op.type in ("AssignSubVariableOp", "AssignSub")
        and _BATCH_NORM_STATISTICS.intersection(variable_of(op).split("/"))
    ]


def global_step_writes(ops: Iterable[tf.Operation]) -> List[tf.Operation]:
    """Picks the ops that may change the global step, apart from its initializer."""
    global_step = tf.train.get_global_step()
    initializers = ancestors([global_step.initializer])

    def writes(op: tf.Operation) -> bool:
        if op.type in _CALLING_OPS:
            return any(tensor.op is global_step.op for tensor in op.inputs)
        is_write = op.type.startswith(("Assign", "CountUpTo", "ResourceCountUpTo"))
        return is_write and variable_of(op) == global_step.op.name

    return [op for op in ops if writes(op) and op not in initializers]
