"""What is refused or warned of before a user's own Estimator trains."""

import re

import own_model
import pytest
from own_runs import inspect

from naive_student import errors
from naive_student.compat import tf


def line_model(features, labels, mode, params):
    """A line's fit, with the fault that `params` names."""
    fault, step = params["fault"], tf.train.get_global_step()
    slope = tf.get_variable("slope", initializer=0.0)
    prediction = slope * features["x"][:, 0]
    if mode == "infer":
        if fault == "predict":
            prediction = tf.reshape(prediction, "flat")  # here: predict
        if fault == "py_func":
            prediction = tf.py_func(abs, [prediction], tf.float32)  # here: py_func
        return tf.estimator.EstimatorSpec(mode, prediction)
    if fault == "key":
        prediction *= params["scale"]  # here: key
    if fault == "variable" and mode == "eval":
        prediction += tf.get_variable("offset", [])  # here: variable
    if fault == "norm":
        prediction = tf.layers.batch_normalization(prediction[:, None], training=True)  # here: norm
    loss = tf.reduce_mean(tf.square(prediction - 1))
    optimizer = tf.train.GradientDescentOptimizer(0.01)
    if fault == "by hand":
        train_op = tf.group(slope.assign_sub(tf.gradients(loss, slope)[0]), step.assign_add(1))
    elif fault == "cond":
        train_op = tf.cond(step > 1, lambda: tf.group(optimizer.minimize(loss, step)), tf.no_op)
    else:
        train_op = optimizer.minimize(loss, None if fault == "step" else step)
    return None if fault == "none" else tf.estimator.EstimatorSpec(mode, None, loss, train_op)


def with_fault(fault, *lines, **options):
    settings = f"Workload.params = {{'fault': {fault!r}}}", "Workload.metric = 'loss'"
    return inspect(*settings, *lines, **{"model_fn": line_model, **options})


def place_of(fault):
    with open(__file__, encoding="utf-8") as source:
        lines = [line.rstrip() for line in source]
    marks = f"# here: {fault}", "def line_model(features, labels, mode, params):"
    numbers = [n for mark in marks for n, line in enumerate(lines, 1) if line.endswith(mark)]
    return f"{__file__}, line {numbers[0]}"


@pytest.mark.parametrize(
    "fault, cause",
    [
        ("predict", "while building the PREDICT graph"),
        ("py_func", "a SavedModel cannot hold"),
        ("key", "params has no 'scale'. Add it with Workload.params"),
        ("variable", "EVAL has the variable offset [], and TRAIN has none"),
        ("step", "never increments the global step"),
        ("none", "returns NoneType"),
    ],
)
def test_a_fault_in_any_mode_is_named_with_its_line(fault, cause):
    problem = with_fault(fault, serving_input_receiver_fn=own_model.example_receiver_fn).problem
    assert cause in problem and place_of(fault) in problem


def test_what_can_run_is_only_warned_of():
    def endless():
        return own_model.eval_input_fn().repeat()

    rounds = "experiment.rounds = ['a', 'b']", "b/Round.teacher = 'a'"
    others = "dataset.folds = 2", "optimizer.learning_rate = 1"
    report = with_fault("norm", *rounds, *others, eval_input_fn=endless, train_input_fn=endless)
    text = "\n".join(report.warnings)
    assert f"{place_of('norm')}: the train_op never moves batch_normalization/moving_" in text
    for part in ("never ends", "params['teacher']", "params['fold']", "optimizer.learning_rate"):
        assert part in text
    assert report.record.rounds["b"].eval_steps == {"val": 100}
    report = with_fault("predict")
    assert not report.record.rounds["main"].has_export and "no export" in report.warnings[0]
    assert "PREDICT" in with_fault("predict", *rounds).problem


def test_bad_inputs_and_metrics():
    one_epoch = with_fault("", train_input_fn=own_model.eval_input_fn).problem
    assert re.search(r"own_model.py, line \d+: the training input ends after 3 batches", one_epoch)
    assert "3 parts" in with_fault("", train_input_fn=lambda: (1, 2, 3)).problem
    empty = with_fault("", eval_input_fn=lambda: own_model.eval_input_fn().take(0)).problem
    assert "no batch" in empty
    assert "Did you mean 'accuracy'?" in inspect("Workload.metric = 'acuracy'").problem
    assert "Round.batch_size" in inspect("Workload.params = {'batch_size': 2}").problem
    assert "eval_input_fn is not set" in inspect("Workload.eval_input_fn = None").problem
    with pytest.raises(errors.InputError, match="cannot store"):
        inspect(params={"a": object()})


def test_a_warm_start_takes_batch_norms_statistics_and_no_optimizer_state():
    shapes = inspect().record.rounds["main"].shapes  # Its EVAL graph has an optimizer too.
    dense = {f"{layer}/{name}" for layer in ("hidden", "logits") for name in ("kernel", "bias")}
    norm = {f"norm/{name}" for name in ("gamma", "beta", "moving_mean", "moving_variance")}
    assert set(shapes) == dense | norm


@pytest.mark.parametrize(
    "fault, mode, reason",
    [
        ("", "ps_sync", "each worker would apply its own gradients"),
        ("by hand", "all_reduce", "aggregation|no optimizer"),
        ("cond", "all_reduce", "within a tf.cond|control flow"),
    ],
)
def test_synchronous_modes_refuse_with_the_reason(fault, mode, reason):
    problem = with_fault(fault, mode=mode).problem
    assert re.search(reason, problem) and "ps_async.gin runs any model_fn" in problem
    assert with_fault(fault, mode="ps_async").problem is None
