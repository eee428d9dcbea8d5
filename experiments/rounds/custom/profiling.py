"""Times a user's input and training step, with their own hooks, on freshly initialised weights."""

from pathlib import Path

from naive_student.base.compat import tf
from naive_student.estimators.custom import functions, user_code
from naive_student.estimators.training import graph_queries
from naive_student.experiments.rounds import profiling
from naive_student.experiments.rounds.custom.round_code import RoundCode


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
            timed = profiling.time_parts(
                bare_session.run, session.run, batch, spec.train_op, seconds
            )
            return timed._replace(verdict=_verdict(timed))
        raise RuntimeError("the training input has run out. End it with .repeat()")


def _verdict(profile: profiling.Profile) -> str:
    """Says whether the input or the step limits the round, and what to change."""
    lost_to_input = profile.lost_to_input
    if profile.input_alone > profile.step_alone or lost_to_input > 0.2:
        return (
            f"the input costs {lost_to_input:.0%} of this round's time. In train_input_fn, batch "
            "before mapping, give `map` its num_parallel_calls, `cache` what never changes, and "
            "end with `prefetch`."
        )
    return (
        f"the step limits this round, most of all {profile.ops[0][0]}, and the input keeps up. "
        "Lower Round.batch_size or the model's size, or raise runtime.threads if cores are free."
    )
