"""What is refused or warned of before a user's own Estimator trains."""

import re

import own_model
import pytest
from own_runs import inspect

from naive_student.base import errors
from naive_student.base.compat import tf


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
    if fault == "loop":
        norm = tf.layers.BatchNormalization()
        norm.build([None, 1])
        rows = prediction[:, None, None]
        prediction = tf.map_fn(lambda row: norm(row, training=mode == "train"), rows)  # here: loop
    if fault == "pairs":
        prediction = prediction[:, None] - prediction  # here: pairs
    loss = tf.reduce_mean(tf.square(prediction - 1))
    optimizer = tf.train.GradientDescentOptimizer(0.01)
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
        ("loop", "evaluation reads batch_normalization/moving_mean, and its update lies within"),
    ],
)
def test_a_fault_in_any_mode_is_named_with_its_line(fault, cause):
    problem = with_fault(fault, serving_input_receiver_fn=own_model.example_receiver_fn).problem
    assert cause in problem and place_of(fault) in problem


def test_what_can_run_is_only_warned_of():
    def endless():
        return own_model.eval_input_fn().repeat()

    rounds = "experiment.rounds = ['a', 'b']", "b/Round.teacher = 'a'"
    idle = "optimizer.learning_rate = 1"
    report = with_fault("", *rounds, idle, eval_input_fn=endless, train_input_fn=endless)
    text = "\n".join(report.warnings)
    for part in ("never ends", "params['teacher']", "optimizer.learning_rate"):
        assert part in text
    assert report.record.rounds["b"].eval_steps == {"val": 100}
    report = with_fault("predict")
    assert not report.record.rounds["main"].has_export and "no export" in report.warnings[0]
    assert "PREDICT" in with_fault("predict", *rounds).problem


def rows(seed):
    return tf.data.Dataset.from_tensors(own_model.table(seed, 4)).repeat()


def generated(seed_of):
    types, shapes = tf.data.get_output_types(rows(0)), tf.data.get_output_shapes(rows(0))
    return tf.data.Dataset.from_generator(lambda: [own_model.table(seed_of(), 4)], types, shapes)


@pytest.mark.parametrize(
    "input_fn, folds_differ",
    [
        (lambda params: rows(params["fold"]), True),
        (lambda params: rows(dict(params)["fold"]), True),
        (lambda params: rows(0).map(lambda x, y: (x, (y + params["fold"]) % 2)), True),
        (lambda params: generated(lambda: params["fold"]), True),
        (lambda: rows(0), False),
        (lambda: rows(None), False),
        (lambda params: rows(params["fold"] * 0), False),
        (lambda: generated(int), False),
    ],
    ids=["read", "copied", "mapped", "generator", "not", "random", "unused", "generator not"],
)
def test_folds_that_training_ignores_are_refused(input_fn, folds_differ):
    def eval_input_fn(params):
        return rows(params["fold"]).take(1)

    report = with_fault(
        "", "dataset.folds = 3", train_input_fn=input_fn, eval_input_fn=eval_input_fn
    )
    assert report.problem is None if folds_differ else "sweep.folds" in report.problem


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


def test_ps_sync_refuses_a_stock_optimizer_with_the_reason():
    problem = with_fault("", mode="ps_sync").problem
    assert "each worker would apply its own gradients" in problem
    assert "ps_async.gin runs any model_fn" in problem
    assert with_fault("", mode="ps_async").problem is None


def test_a_round_whose_batches_cannot_be_shared_trains_on_one_worker():
    assert not with_fault("", mode="all_reduce").record.rounds["main"].trains_alone
    assert not with_fault("pairs", mode="ps_async").record.rounds["main"].trains_alone
    report = with_fault("pairs", mode="all_reduce")
    assert report.record.rounds["main"].trains_alone
    assert "trains on one worker" in report.warnings[0] and place_of("pairs") in report.warnings[0]
