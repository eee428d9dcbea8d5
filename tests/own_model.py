"""Stock Estimator code, as a researcher would write it. Only the student needs this package.

A file in $FAULTS named `own.<kind>.<step>` strikes once on that step. Each step logs its batch.
"""

import os
import signal
import zlib
from pathlib import Path

import gin
import numpy as np
import tensorflow.compat.v1 as tf

TRAIN, EVAL, PREDICT = "train", "eval", "infer"
KERAS_KERNEL = np.float32([[-1, 1], [0.5, 0], [1, 0], [0, 0]])


def table(seed, rows):
    random = np.random.RandomState(seed)
    x = np.float32(random.normal(2, 3, (rows, 4)))
    color = random.choice([b"red", b"green"], rows)
    return {"x": x, "color": color}, np.int32(x[:, 0] + 3 * (color == b"red") > x[:, 1] + 1)


@gin.configurable
def train_input_fn(params):
    rows = tf.data.Dataset.from_tensor_slices(table(params["fold"], 200))
    return rows.shuffle(200, params["seed"]).repeat().batch(params["batch_size"])


@gin.configurable
def eval_input_fn():
    return tf.data.Dataset.from_tensor_slices(table(100, 60)).batch(25)


@gin.configurable
def example_receiver_fn():
    spec = tf.feature_column.make_parse_example_spec(columns())
    return tf.estimator.export.build_parsing_serving_input_receiver_fn(spec)()


def columns():
    color = tf.feature_column.categorical_column_with_vocabulary_list("color", ["red", "green"])
    return [
        tf.feature_column.numeric_column("x", [4]),
        tf.feature_column.embedding_column(color, 2),
    ]


def strikes(kind, step):
    path = Path(os.environ.get("FAULTS", "/nonexistent"), f"own.{kind}.{step}")
    if not path.exists():
        return False
    path.unlink()
    return True


def watched(x):
    """Returns `x`, or NaN on a step that is to diverge."""

    def on_step(step, values):
        print("batch", step + 1, zlib.crc32(values.tobytes()), flush=True)
        if strikes("kill", step + 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return np.float32(np.nan if strikes("nan", step + 1) else 1)

    return x * tf.reshape(tf.py_func(on_step, [tf.train.get_global_step(), x], tf.float32), [])


class NoteEvaluation(tf.train.SessionRunHook):
    def __init__(self, folder):
        self.folder = folder

    def end(self, session):
        step = session.run(tf.train.get_global_step(session.graph))
        Path(self.folder, f"evaluated_{step}").touch()


@gin.configurable
def model_fn(features, labels, mode, params, config, width=8, rate=0.05, norm=True, helper=False):
    x = watched(features["x"]) if mode == TRAIN else features["x"]
    x = tf.layers.dense(x, width, tf.tanh, name="hidden")
    if norm:
        x = tf.layers.batch_normalization(x, momentum=0.9, training=mode == TRAIN, name="norm")
    logits = tf.layers.dense(x, 2, name="logits")
    if mode == PREDICT:
        return tf.estimator.EstimatorSpec(mode, {"logits": logits, "class": tf.argmax(logits, 1)})
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    if params["teacher"] or helper:
        import naive_student as ns
    if params["teacher"]:
        taught = ns.teacher_outputs(params, features)["logits"]
        loss += tf.losses.mean_squared_error(taught, logits)
    tf.summary.scalar("mean_logit", tf.reduce_mean(logits))
    if helper:
        optimizer = ns.Optimizer.plain(learning_rate=rate, clip_norm=1.0)
        updates = [ns.Update(loss, ["logits"]), ns.Update(loss, period=2)]
        train_op = ns.build_train_op(updates, params["steps"], optimizer).op
    else:
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            train_op = tf.train.AdamOptimizer(rate).minimize(loss, tf.train.get_global_step())
    metrics = {
        "accuracy": tf.metrics.accuracy(labels, tf.argmax(logits, 1)),
        "label/mean": tf.metrics.mean(labels),
    }
    hooks = [NoteEvaluation(config.model_dir)]
    return tf.estimator.EstimatorSpec(
        mode, loss=loss, train_op=train_op, eval_metric_ops=metrics, evaluation_hooks=hooks
    )


@gin.configurable
def canned_fn(features, labels, mode, config):
    if mode == TRAIN:
        features = {**features, "x": watched(features["x"])}
    canned = tf.estimator.DNNClassifier([8], columns(), config=config, batch_norm=True)
    return canned.model_fn(features, labels, mode, config)


def keras_estimator(config=None, checkpoint_format="saver"):
    """Converts a Keras model that has weights already."""
    layers, keras = tf.keras.layers, tf.keras
    norm = layers.BatchNormalization(input_shape=[4], name="norm")
    model = keras.Sequential([norm, layers.Dense(2, "softmax", name="scores")])
    ones = np.ones(4)
    model.set_weights([ones, 0 * ones, 2 * ones, 9 * ones, KERAS_KERNEL, np.zeros(2)])
    optimizer = getattr(keras.optimizers, "legacy", keras.optimizers).SGD(0.1)
    model.compile(optimizer, "sparse_categorical_crossentropy")
    return keras.estimator.model_to_estimator(
        model, config=config, checkpoint_format=checkpoint_format
    )


@gin.configurable
def keras_fn(features, labels, mode, config):
    return keras_estimator(config).model_fn(features["x"], labels, mode, config)
