"""Gives synchronous workers the loss and the gradients that one process has on the whole batch.

Averaging gradients is right only for a plain mean over equal shares, and adding them only for a
plain sum. So each sum, mean and count over a worker's rows is replaced by that over all workers'
rows. Every worker then has the same loss, and the mean of their gradients is its gradient.

A worker's rows have no static number. That is how an op is known to reduce them: its input's shape
has an unknown size, and its output's has none.
"""

import contextlib
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Set

from naive_student.base.compat import tf
from naive_student.estimators import tf_internals
from naive_student.estimators.custom import user_code
from naive_student.estimators.distribution import base
from naive_student.estimators.training import graph_queries

_REDUCTIONS = "Sum", "Mean", "L2Loss"
_BROADCASTS = "Add", "AddV2", "Sub", "Mul", "RealDiv", "SquaredDifference"


class CannotShare(user_code.CodeError):
    """Workers that each have some rows cannot compute what one process would."""

    def __init__(self, cause: str, op: Optional[tf.Operation] = None) -> None:
        place = op and user_code.last_line_in(op.traceback)
        super().__init__(f"{cause} ({place})" if place else cause)


class WholeBatch:
    """Rewires one worker's graph. A value is local if it depends on this worker's rows alone."""

    def __init__(self, replica: base.Replica, share: Any) -> None:
        """`share` has the nested tensors of this worker's rows."""
        self._replica = replica
        self._rows = [one for one in graph_queries.tensors_in(share) if not _is_static(one)]
        self._wholes: Dict[tf.Operation, tf.Tensor] = {}  # By the op whose output each replaces.
        self._needed_by_all: List[tf.Tensor] = []
        self._has_gradients = False

    @contextlib.contextmanager
    def exact_gradients(self) -> Iterator[None]:
        """Within it, every gradient of a variable is the whole batch's, ahead of any clipping."""
        with tf_internals.gradients_through(self._gradients) as differentiate:

            def to_be_averaged(loss: tf.Tensor, *arguments: Any) -> List[Any]:
                self._has_gradients = True
                return differentiate(self.joined(loss), *arguments)

            self._replica.gradients = to_be_averaged
            yield

    def joined(self, value: tf.Tensor) -> tf.Tensor:
        """Returns a value such as the loss, as it is for the whole batch."""
        value = tf.identity(value)
        self._join([value.op])
        self._needed_by_all.append(value)
        return value

    def completed(self, step_op: tf.Operation) -> tf.Operation:
        """Returns the step, once it is sure to keep the workers' variables the same."""
        if not self._has_gradients:
            raise CannotShare("it takes no gradient")
        writes = graph_queries.variable_writes(graph_queries.ancestors([step_op]))
        local = self._join(writes)
        # Fused batch norm sees only a worker's rows, as it does for the image tasks.
        for op in local.intersection(writes).difference(graph_queries.batch_norm_updates(writes)):
            raise CannotShare(f"it sets {graph_queries.variable_of(op)} from single rows", op)
        # What only the chief's hooks fetch would wait for ever for the other workers.
        return tf.group(step_op, *filter(step_op.graph.is_fetchable, self._needed_by_all))

    def _gradients(
        self, differentiate: Callable, ys: List[Any], xs: List[Any], grad_ys: List[Any]
    ) -> List[Any]:
        if not any(map(_is_variable, xs)):  # Such as a penalty on the slope at each row.
            return differentiate(ys, xs, grad_ys)
        self._has_gradients = True
        terms = [y if weight is None else y * weight for y, weight in zip(ys, grad_ys)]
        loss = self.joined(tf.add_n([tf.reduce_sum(term) for term in terms]))
        gradients = differentiate(loss / self._replica.count, xs, None)
        shared = [n for n, x in enumerate(xs) if _is_variable(x) and gradients[n] is not None]
        parts = [_dense_parts(gradients[n], xs[n].shape) for n in shared]
        values = tf.nest.flatten(parts)
        if values:
            totals = tf.nest.pack_sequence_as(parts, self._total_of_each(values))
            for n, (total, *uses) in zip(shared, totals):
                gradients[n] = _used_slices(total, *uses) if uses else total
        return gradients

    def _total_of_each(self, values: Sequence[tf.Tensor]) -> List[tf.Tensor]:
        """Adds values up over the workers, in one message. A gradient can flow back through it."""

        @tf.custom_gradient
        def add_up(packed: tf.Tensor) -> Any:
            def gradient(upstream: tf.Tensor) -> tf.Tensor:
                if self._local_ops(self._needed_by([upstream.op])):
                    return self._total_of_each([upstream])[0]
                return upstream * self._replica.count  # All workers have the same.

            return self._replica.total(packed), gradient

        dtype = tf.float64 if any(value.dtype.size > 4 for value in values) else tf.float32
        total = add_up(tf.concat([tf.reshape(tf.cast(one, dtype), [-1]) for one in values], 0))
        self._replica.exchanges.add(total.op)
        self._needed_by_all.append(total)
        parts = base.unpack(total, values)
        return [tf.cast(part, value.dtype) for part, value in zip(parts, values)]

    def _needed_by(self, targets: Sequence[tf.Operation]) -> Set[tf.Operation]:
        return graph_queries.ancestors(targets, False, up_to=self._replica.exchanges)

    def _local_ops(self, needed: Set[tf.Operation]) -> Set[tf.Operation]:
        """Picks the ops that the rows reach, up to and with the first that span them."""
        local: Set[tf.Operation] = set()
        waiting = [tensor.op for tensor in self._rows]
        while waiting:
            op = waiting.pop()
            if op in needed and op not in local and not _reads_other_size(op):
                local.add(op)
                if not _spans_rows(op):
                    waiting += [user for output in op.outputs for user in output.consumers()]
        return local

    def _join(self, targets: Sequence[tf.Operation]) -> Set[tf.Operation]:
        """Replaces every reduction of rows that some ops need. Returns what is local after that."""
        for tensor in filter(_has_static_rows, self._rows):
            raise CannotShare("it fixes the number of rows with set_shape", tensor.op)
        needed = self._needed_by(targets)
        local = self._local_ops(needed)
        # Only in the order of building do all workers number their messages alike.
        for op in filter(local.__contains__, tf.get_default_graph().get_operations()):
            if _mixes_rows(op, local):
                raise CannotShare(f"its {op.type} op combines rows with one another", op)
            if _spans_rows(op):
                whole = self._whole(op.outputs[0], local)
                for user in needed.intersection(op.outputs[0].consumers()):
                    tf_internals.replace_input(user, op.outputs[0], whole)
        return local

    def _whole(self, value: tf.Tensor, local: Set[tf.Operation]) -> tf.Tensor:
        """Builds the whole batch's counterpart of a reduction of rows, or of arithmetic on them."""
        op = value.op
        if op in local and op not in self._wholes:
            conditions = tf_internals.conditions_around(op)
            if any(condition is None or condition.op in local for condition in conditions):
                raise CannotShare("it reduces rows in a loop, or in a branch that they choose", op)
            with tf_internals.beside(op):
                self._wholes[op] = self._build_whole(op, local)
        return self._wholes.get(op, value)

    def _build_whole(self, op: tf.Operation, local: Set[tf.Operation]) -> tf.Tensor:
        output = op.outputs[0]
        if op.type == "Mean" and output.dtype.is_floating:  # The mean of no rows is NaN.
            total = tf.reshape(tf.reduce_sum(*op.inputs), output.shape)
            count = tf.cast(tf.size(op.inputs[0]) / tf.size(total), total.dtype)
            return tf.truediv(*self._total_of_each([total, count]))
        if op.type in (*_REDUCTIONS, "Size") and not _is_static(op.inputs[0]):
            return self._total_of_each([output])[0]
        if op.type == "Shape":
            axis = _row_axis(op.inputs[0])
            (rows,) = self._total_of_each([output[axis]])
            return tf.tensor_scatter_nd_update(output, [[axis]], [rows])
        if len(op.outputs) > 1 or not all(_is_static(one) or _is_shape(one) for one in op.inputs):
            raise CannotShare(f"its {op.type} op needs all rows at once", op)
        inputs = [self._whole(one, local) for one in op.inputs]
        copy = op.graph.create_op(op.type, inputs, [output.dtype], attrs=dict(op.node_def.attr))
        return copy.outputs[0]


def _mixes_rows(op: tf.Operation, local: Set[tf.Operation]) -> bool:
    """Whether an op pairs rows, as a contrastive loss does, or reduces them to no static shape."""
    rows = [one for one in op.inputs if one.op in local and one.shape.ndims and not _is_static(one)]
    if op.type in _BROADCASTS and op.outputs[0].dtype.is_floating:
        return len({_row_axis(one) - one.shape.ndims for one in rows}) > 1
    if op.type in ("Sum", "Mean") and rows and not _is_static(op.outputs[0]):
        axes = tf.get_static_value(op.inputs[1])
        return axes is not None and _row_axis(rows[0]) in axes.ravel() % rows[0].shape.ndims
    return op.type == "MatMul" and len(rows) == 2


def _is_static(tensor: tf.Tensor) -> bool:
    return tensor.shape.is_fully_defined()


def _is_shape(tensor: tf.Tensor) -> bool:
    return tensor.op.type == "Shape"


def _has_static_rows(tensor: tf.Tensor) -> bool:
    return bool(tensor.shape.ndims) and tensor.shape.as_list()[0] is not None


def _is_variable(value: Any) -> bool:
    return value.op.type in ("VarHandleOp", "VariableV2")


def _row_axis(tensor: tf.Tensor) -> int:
    sizes = tensor.shape.as_list() if tensor.shape.ndims else []
    return sizes.index(None) if None in sizes else 0


def _spans_rows(op: tf.Operation) -> bool:
    """Whether a local op makes a float out of all rows."""
    if not (op.outputs and op.outputs[0].dtype.is_floating):
        return False
    # A count stays local while it may shape a tensor, and is joined once it becomes a float.
    if op.type == "Cast" and op.inputs[0].dtype.is_integer:
        return _is_static(op.inputs[0]) or _is_shape(op.inputs[0])
    # Python code is a black box, and the scalars of a loop's arrays only order their ops.
    is_opaque = any(one.op.type in graph_queries.PYTHON_OPS for one in (*op.inputs, op.outputs[0]))
    if op.type.startswith("TensorArray") or (is_opaque and op.type not in _REDUCTIONS):
        return False
    return all(map(_is_static, op.outputs)) and not all(map(_is_static, op.inputs))


def _reads_other_size(op: tf.Operation) -> bool:
    """Whether an op is like `tf.shape(x)[1]`, which is the same for all workers."""
    if op.type != "StridedSlice" or not _is_shape(op.inputs[0]) or op.outputs[0].shape.ndims != 0:
        return False
    source, begin = op.inputs[0].op.inputs[0], tf.get_static_value(op.inputs[1])
    axis = _row_axis(source)
    return begin is not None and begin[0] not in (axis, axis - (source.shape.ndims or 0))


def _dense_parts(gradient: Any, shape: tf.TensorShape) -> List[tf.Tensor]:
    """Returns a gradient as a tensor, and for a sparse one also how often it has each slice."""
    if not isinstance(gradient, tf.IndexedSlices):
        return [tf.reshape(gradient, shape)]
    values = gradient.values, tf.ones_like(gradient.indices, tf.float32)
    total, uses = (tf.unsorted_segment_sum(one, gradient.indices, shape[0]) for one in values)
    return [tf.reshape(total, shape), tf.reshape(uses, shape[:1])]


def _used_slices(gradient: tf.Tensor, uses: tf.Tensor) -> tf.IndexedSlices:
    """Keeps a gradient sparse, as optimizers with momentum leave the other slices alone."""
    indices = tf.where(uses > 0)[:, 0]
    return tf.IndexedSlices(tf.gather(gradient, indices), indices, tf.shape(gradient))
