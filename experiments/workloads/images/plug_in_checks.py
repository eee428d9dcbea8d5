"""Builds a user's own backbone or decoder before any training, and refuses what cannot export."""

from typing import Any, Callable, Set

import gin

from naive_student import errors, user_code
from naive_student.compat import tf
from naive_student.estimators.networks import layers
from naive_student.experiments.planning.planner import Plan
from naive_student.input_fns import records


def check_network(plan: Plan, data: records.Data) -> None:
    """Raises InputError, with the user's file and line, if the round's network has a fault."""
    network = plan.round.network
    parts = network, network.backbone, network.decoder
    if all(type(part).__module__.startswith("naive_student.") for part in parts):
        return
    model = plan.model(data)
    named: Set[str] = set()

    def note_name(getter: Callable, *args: Any, **options: Any) -> tf.Variable:
        variable = getter(*args, **options)
        named.add(variable.name)
        return variable

    with tf.Graph().as_default(), gin.config_scope(plan.scope):
        with user_code.explained("building the network"), layers.custom_getter_scope(note_name):
            model.infer(tf.placeholder(tf.uint8, [None, None, None, 3]))
        for variable in tf.global_variables():
            if variable.name not in named:  # The export swaps each for a constant, by its name.
                raise errors.InputError(
                    f"{user_code.last_line_in(variable.op.traceback)}: {variable.op.name} is made "
                    "by a Keras layer or tf.Variable, and an image task can export only what "
                    "tf.get_variable makes. Use that, `conv` or `conv_norm`, or bind your own "
                    "model_fn as a Workload, which takes Keras layers."
                )
