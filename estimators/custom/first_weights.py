"""Loads the first weights that the Estimator's own warm start of a round would miss."""

import contextlib
import posixpath
from pathlib import Path
from typing import Any, Iterator, List, Mapping

from naive_student.base.compat import tf
from naive_student.estimators import tf_internals
from naive_student.estimators.training import checkpoints, graph_queries

KERAS_FOLDER = "keras"  # In a model_dir. `model_to_estimator` keeps its first weights there.
_KERAS_OPTIMIZER_SCOPE = "training/"


@contextlib.contextmanager
def of_inner_estimators(loads: bool) -> Iterator[None]:
    """Has each Estimator whose `model_fn` runs within the block warm-start as its `train` would.

    That is also how one from `model_to_estimator` gets the Keras model's weights.

    Args:
      loads: Whether the graph begins a round. Any other takes its weights from a checkpoint.
    """

    def call(estimator: Any, model_fn: Any, *arguments: Any) -> tf.estimator.EstimatorSpec:
        count = len(tf.global_variables())
        spec = model_fn(*arguments)
        settings = tf_internals.warm_start_of(estimator) if loads else None
        originals = tf_internals.keras_weights_of(estimator)
        if settings and originals is None:
            tf.train.warm_start(*settings)
        # For a model without values, Keras has saved random ones, which no seed decides.
        elif settings and any(map(tf_internals.has_keras_value, originals or ())):
            source = settings.ckpt_to_initialize_from
            keys = checkpoints.keys_by_name(Path(source))
            copies = zip(_names_in_own_graph(model_fn, *arguments), tf.global_variables()[count:])
            tf.train.init_from_checkpoint(
                source,
                {
                    keys[name]: variable
                    for name, variable in copies
                    if name in keys and not name.startswith(_KERAS_OPTIMIZER_SCOPE)
                },
            )
        # A saver by object would leave out the originals, and no session could start without them.
        is_beside = originals and originals[0].graph is tf.get_default_graph()
        return spec._replace(scaffold=None) if is_beside else spec

    with tf_internals.model_fns_through(call):
        yield


def _names_in_own_graph(model_fn: Any, features: Any, labels: Any, *others: Any) -> List[str]:
    """Names the variables as Keras has saved them. Beside the model that they copy, they differ."""
    with tf.Graph().as_default():
        tf.train.create_global_step()
        batch = tf.nest.map_structure(
            lambda one: one if one is None else tf.placeholder(one.dtype, one.shape),
            (features, labels),
            expand_composites=True,
        )
        model_fn(*batch, *others)
        return [variable.op.name for variable in tf.global_variables()[1:]]


def from_keras_session(loss: tf.Tensor, model_dir: Path) -> None:
    """Keeps what `load_weights` has given to Keras layers, which is in Keras's own session."""
    variables = list(filter(tf_internals.has_keras_value, tf.global_variables()))
    used = graph_queries.ancestors([loss] if variables else [])
    # Whole layers, as the loss does not read batch norm's statistics.
    layers = {posixpath.dirname(one.op.name) for one in variables if one.op in used}
    by_name = {one.op.name: one for one in variables if posixpath.dirname(one.op.name) in layers}
    if by_name:
        prefix = model_dir / KERAS_FOLDER / "layers.ckpt"
        prefix.parent.mkdir(parents=True, exist_ok=True)
        checkpoints.write(prefix, tf.keras.backend.get_session().run(by_name))
        tf.train.init_from_checkpoint(str(prefix), by_name)


def with_resources(
    scaffold: tf.train.Scaffold, prefix: Path, plan: Mapping[str, str]
) -> tf.train.Scaffold:
    """Returns a scaffold that also loads what a warm start plans and is no variable, as trees."""
    restore_ops = []
    for saveable in tf.get_collection(tf.GraphKeys.SAVEABLE_OBJECTS):
        parts = saveable.specs
        if all(part.name in plan for part in parts):
            tensors = tf.raw_ops.RestoreV2(
                prefix=str(prefix),
                tensor_names=[plan[part.name] for part in parts],
                shape_and_slices=[""] * len(parts),
                dtypes=[part.dtype for part in parts],
            )
            restore_ops.append(saveable.restore(tensors, None))

    def init_fn(_: tf.train.Scaffold, session: tf.Session) -> None:
        if scaffold.init_fn:
            scaffold.init_fn(session)
        session.run(restore_ops)

    return (
        tf.train.Scaffold(init_fn=init_fn, copy_from_scaffold=scaffold) if restore_ops else scaffold
    )
