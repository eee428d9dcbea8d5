"""The trainer on all sorts of `model_fn`s, within the test's own process."""

import helpers
import numpy as np
import own_model
import pytest
from own_runs import CANNED, inspect, train_here

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.training import checkpoints

BY_LOSS = "Workload.metric = 'loss'", "Workload.higher_is_better = False"


class Crash(Exception):
    pass


class EachStep(tf.train.SessionRunHook):
    def __init__(self, fetch, action):
        self.fetch, self.action = fetch, action

    def before_run(self, run_context):
        return tf.train.SessionRunArgs(self.fetch)

    def after_run(self, run_context, run_values):
        self.action(run_values.results, run_context)


def counting_model(action, increments=1):
    """Returns a model without labels, whose features count its batches and go to `action`."""

    def model_fn(features, mode):
        weight = tf.get_variable("weight", initializer=0.0)
        loss = tf.square(weight - tf.cast(features, tf.float32))
        step, optimizer = tf.train.get_global_step(), tf.train.GradientDescentOptimizer(0.1)
        train_op = tf.group([optimizer.minimize(loss, step) for _ in range(increments)])
        metrics = {"array": tf.metrics.mean_tensor([1.0, 2.0]), "loss/part": tf.metrics.mean(loss)}
        hooks = [EachStep(features, action)]
        return tf.estimator.EstimatorSpec(mode, weight, loss, train_op, metrics, None, None, hooks)

    return {"model_fn": model_fn, "eval_input_fn": lambda: tf.data.Dataset.range(99, 100)}


@pytest.mark.parametrize(
    "train_input_fn",
    [
        lambda: tf.data.Dataset.range(100),
        lambda start_step: tf.data.Dataset.range(start_step, 100),
        lambda: tf.data.make_one_shot_iterator(tf.data.Dataset.range(100)).get_next(),
    ],
    ids=["skipped", "start_step", "tensors"],
)
def test_a_resume_goes_on_at_the_right_batch_with_two_optimizers(train_input_fn, tmp_path):
    seen = []

    def crash_once(number, _):
        seen.append(number)
        if len(seen) == 13:
            raise Crash

    functions = {**counting_model(crash_once, increments=2), "train_input_fn": train_input_fn}
    with pytest.raises(Crash):
        train_here(tmp_path, *BY_LOSS, **functions)
    folder, _ = train_here(tmp_path, *BY_LOSS, **functions)
    assert seen == [*range(13), *range(10, 20)]
    result = folder.train_result()
    assert (result.steps, result.best_step) == (20, 20)
    assert result.metrics["array"] == [1, 2] and result.metrics["loss/part"] > 0


def test_a_hook_may_stop_the_round_and_an_input_may_not(tmp_path):
    functions = counting_model(lambda number, context: number == 6 and context.request_stop())
    folder, said = train_here(
        tmp_path / "a", *BY_LOSS, train_input_fn=lambda: tf.data.Dataset.range(99), **functions
    )
    assert folder.train_result().best_step == 7 and "as one of its hooks has asked" in said

    def of_unknown_length():
        return tf.data.Dataset.range(99).filter(lambda number: number < 4)

    with pytest.raises(errors.RunError, match=r"test_custom_training.py, line \d+\) has run out"):
        train_here(tmp_path / "b", *BY_LOSS, train_input_fn=of_unknown_length, **functions)


def test_patience_follows_the_metrics_direction(tmp_path):
    functions = counting_model(lambda *_: None)
    rising = "Workload.metric = 'loss/part'", "evaluation.every = 5", "evaluation.patience = 1"
    folder, _ = train_here(
        tmp_path, *rising, train_input_fn=lambda: tf.data.Dataset.range(99), **functions
    )
    assert (folder.train_result().steps, folder.train_result().best_step) == (10, 5)


@pytest.mark.parametrize(
    "checked", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["loss", "check_numerics"]
)
def test_a_nan_rolls_back_and_skips_its_batches(checked, tmp_path, inject):
    def model_fn(features, labels, mode, params, config):
        spec = own_model.model_fn(features, labels, mode, params, config)
        if checked and mode == "train":
            factors.append(params["rate_factor"])
            return spec._replace(loss=tf.check_numerics(spec.loss, "loss"))
        return spec

    factors = []
    inject("own.nan.8")
    folder, said = train_here(tmp_path, model_fn=model_fn)
    (rollback,) = helpers.read_json(folder.path / "history.json")["rollbacks"]
    assert (rollback["step"], rollback["restored"], rollback["batch_offset"]) == (8, 5, 3)
    assert ("0.5 times the learning rate" in said) == checked == (factors[-1:] == [0.5])
    assert folder.train_result().steps == 20 and (folder.path / "evaluated_20").exists()
    tags = {value.tag for event in helpers.events(folder.path) for value in event.summary.value}
    assert tags == {"loss", "mean_logit"}


@pytest.mark.slow
def test_keras_layers_train_the_same_twice_and_move_their_statistics(tmp_path):
    def model_fn(features, labels, mode):
        x = tf.keras.layers.BatchNormalization(momentum=0.5, name="norm")(
            features["x"], training=mode == "train"
        )
        loss = tf.losses.sparse_softmax_cross_entropy(labels, tf.keras.layers.Dense(2)(x))
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            train_op = tf.train.AdamOptimizer(0.1).minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    first, second = (train_here(tmp_path / name, *BY_LOSS, model_fn=model_fn)[0] for name in "ab")
    assert first.train_result().digest == second.train_result().digest
    assert np.mean(checkpoints.read(first.weights)["norm/moving_mean"]) > 1


def test_forgotten_updates_are_run(tmp_path):
    def model_fn(features, labels, mode):
        x, training = features["x"], mode == "train"
        runs = tf.get_variable("runs", initializer=0, trainable=False)
        tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, runs.assign_add(1))
        outputs = [
            tf.layers.batch_normalization(x, momentum=0.5, training=training, name="plain"),
            tf.keras.layers.BatchNormalization(momentum=0.5, name="switched")(
                x, training=tf.placeholder_with_default(training, [])
            ),
        ]
        loss = tf.reduce_mean(tf.square(outputs))
        train_op = tf.train.AdamOptimizer().minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    once = "Round.steps = 5", "evaluation.every = 5"
    weights = checkpoints.read(train_here(tmp_path, *BY_LOSS, *once, model_fn=model_fn)[0].weights)
    assert weights["runs"] == 5 and np.mean(weights["plain/moving_mean"]) > 1
    np.testing.assert_allclose(weights["plain/moving_mean"], weights["switched/moving_mean"], 1e-6)


def first_and_last_loss(folder):
    evaluations = helpers.read_json(folder.path / "history.json")["evaluations"]
    return evaluations[0]["metrics"]["loss"], folder.train_result().metrics["loss"]


@pytest.mark.slow
@pytest.mark.parametrize("checkpoint_format", ["saver", "checkpoint"])
@pytest.mark.parametrize("is_inside", [True, False], ids=["in the model_fn", "in the module"])
def test_a_keras_model_keeps_its_weights(is_inside, checkpoint_format, tmp_path, monkeypatch):
    def convert(config=None):
        return own_model.keras_estimator(config, checkpoint_format)

    def model_fn(features, labels, mode, config):
        estimator = convert(config) if is_inside else own_model.converted
        return estimator.model_fn(features["x"], labels, mode, config)

    with tf.Graph().as_default():
        monkeypatch.setattr(own_model, "converted", convert(), raising=False)
    settings = *BY_LOSS, "evaluation.at_start = True"
    report = inspect(
        *settings, "experiment.rounds = ['a', 'b']", "b/Round.teacher = 'a'", model_fn=model_fn
    )
    assert report.record.rounds["a"].parameters == 18 and len(report.warnings) == 1
    source, _ = train_here(tmp_path / "a", *settings, model_fn=model_fn)
    features, labels = own_model.table(100, 60)
    logits = (features["x"] - 2) / np.sqrt(9.001) @ own_model.KERAS_KERNEL
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(60), labels]
    first, best = first_and_last_loss(source)
    assert first == pytest.approx(np.mean([part.mean() for part in np.split(losses, [25, 50])]))
    assert best < first
    second, _ = train_here(tmp_path / "b", *settings, warm_start=source.weights, model_fn=model_fn)
    assert first_and_last_loss(second)[0] == best


@pytest.mark.slow
def test_keras_layers_keep_the_weights_that_they_were_given(tmp_path):
    def model_fn(features, labels, mode):
        norm = tf.keras.layers.BatchNormalization(name="norm")
        loss = tf.reduce_mean(tf.square(norm(features["x"], training=mode == "train")))
        norm.set_weights([np.full(4, value) for value in (2, 3, 4, 5)])
        train_op = tf.train.AdamOptimizer().minimize(loss, tf.train.get_global_step())
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    folder, _ = train_here(tmp_path, *BY_LOSS, "Round.steps = 1", model_fn=model_fn)
    first = checkpoints.read(folder.path / "model.ckpt-0")
    names = "gamma", "beta", "moving_mean", "moving_variance"
    assert [first[f"norm/{name}"][0] for name in names] == [2, 3, 4, 5]


@pytest.mark.slow
def test_a_canned_estimator_keeps_its_own_warm_start(tmp_path):
    def model_fn(features, labels, mode, config):
        canned = tf.estimator.LinearClassifier(
            own_model.columns()[:1], config=config, warm_start_from=params["source"]
        )
        return canned.model_fn(features, labels, mode, config)

    params, settings = {"source": None}, (*BY_LOSS, "evaluation.at_start = True")
    source, _ = train_here(tmp_path / "a", *settings, model_fn=model_fn)
    params["source"] = str(source.weights)
    second, _ = train_here(tmp_path / "b", *settings, model_fn=model_fn)
    first, best = first_and_last_loss(source)
    assert first > best == first_and_last_loss(second)[0]


@pytest.mark.slow
@pytest.mark.skipif(not tf.__version__.startswith("1."), reason="TF 2.15 has no boosted trees")
def test_boosted_trees_warm_start_and_grow_on(tmp_path):
    def model_fn(features, labels, mode, config):
        columns = own_model.columns()[:1]
        trees = tf.estimator.BoostedTreesClassifier(
            columns, 1, max_depth=2, center_bias=True, config=config
        )
        return trees.model_fn(features, labels, mode, config)

    settings = *BY_LOSS, "evaluation.at_start = True", "Round.batch_size = 100"
    source, _ = train_here(tmp_path / "a", *settings, model_fn=model_fn)
    second, _ = train_here(tmp_path / "b", *settings, warm_start=source.weights, model_fn=model_fn)
    first, last = first_and_last_loss(second)
    assert last < first == source.train_result().metrics["loss"]
    old, new = checkpoints.read(source.weights), checkpoints.read(second.weights)
    buckets = [name for name in old if "bucket_boundaries" in name]
    assert buckets and all(np.array_equal(old[name], new[name]) for name in buckets)


@pytest.mark.slow
def test_a_canned_estimator_warm_starts_with_its_statistics(tmp_path):
    source, _ = train_here(tmp_path / "a", CANNED, "Round.steps = 5")
    assert source.train_result().metrics["label/mean"] > 0
    at_start = "Round.steps = 1", "evaluation.at_start = True"
    folder, _ = train_here(tmp_path / "b", CANNED, *at_start, warm_start=source.weights)
    old, new = checkpoints.read(source.weights), checkpoints.read(folder.path / "model.ckpt-0")
    loaded = {name for name in old if np.array_equal(old[name], new[name])}
    assert loaded == {name for name in old if "Adagrad" not in name and name != "global_step"}
    assert any("moving_variance" in name for name in loaded)
