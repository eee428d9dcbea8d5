"""Times a user's input and training step, with their own hooks, on freshly initialised weights."""

from pathlib import Path

from naive_student import user_code
from naive_student.compat import tf
from naive_student.estimators.custom import functions
from naive_student.estimators.training import graph_queries
from naive_student.experiments.evaluation import profiling
from naive_student.experiments.workloads.custom.round_code import RoundCode


def measure(code: RoundCode, scratch: Path, seconds: float) -> profiling.Profile:
    """Spends about `seconds` on each measurement. `scratch` stands in for the `model_dir`."""
    input_fn, mode = code.options.train_input_fn, tf.estimator.ModeKeys.TRAIN
    assert input_fn is not None
    config = tf.estimator.RunConfig(str(scratch), code.plan.seed)
    with tf.Graph().as_default(), user_code.explained("profiling", code.functions.model_fn):
        tf.set_random_seed(code.plan.seed)
        tf.train.create_global_step()
        batches = code.functions.call_input_fn(input_fn, mode, config)
        iterator = None
        if functions.is_dataset(batches):  # The measurements may outlast a finite one.
            iterator = tf.data.make_initializable_iterator(batches.repeat())
            batches = iterator.get_next()
        features, labels = functions.features_and_labels(batches)
        drawn = graph_queries.ops_that_draw([features, labels])
        batch = [one for one in graph_queries.tensors_in([features, labels]) if one.op in drawn]
        spec = code.functions.call_model_fn(features, labels, mode, config)
        creator = tf.train.ChiefSessionCreator(spec.scaffold, config=code.plan.session_config())
        hooks = [
            hook
            for hook in (*spec.training_chief_hooks, *spec.training_hooks)
            if not isinstance(hook, tf.train.CheckpointSaverHook)
        ]
        with tf.train.MonitoredSession(creator, hooks) as session:
            bare_session = session.run_step_fn(lambda step_context: step_context.session)
            if iterator:
                bare_session.run(iterator.initializer)
            return profiling.time_parts(
                bare_session.run, session.run, batch, spec.train_op, seconds
            )
        raise RuntimeError("the training input has run out. End it with .repeat()")
