"""A stock classifier with unlabelled data. $FAULTS can kill its labelling, as in `own_model`."""

import os
import signal

import gin
import numpy as np
import own_model
import tensorflow.compat.v1 as tf

import naive_student as ns


@gin.configurable
def unlabeled_input_fn(rows=400, shuffles=False):
    def batches():
        features, _ = own_model.table(7, rows)
        order = np.random.RandomState().permutation(rows) if shuffles else np.arange(rows)
        for number, indices in enumerate(order.reshape(-1, 4)):
            if own_model.strikes("kill_labelling", number):
                os.kill(os.getpid(), signal.SIGKILL)
            yield {name: values[indices] for name, values in features.items()}

    types, shapes = {"x": tf.float32, "color": tf.string}, {"x": [None, 4], "color": [None]}
    return tf.data.Dataset.from_generator(batches, types, shapes)


@gin.configurable
def augment_fn(features, labels, seed, scale=0.1):
    noise = scale * tf.random.stateless_normal(tf.shape(features["x"]), seed)
    return {**features, "x": features["x"] + noise}, labels


@gin.configurable
def classifier_fn(features, labels, mode, params, config, stops=False, fails=False):
    if stops and mode == own_model.TRAIN:
        breakpoint()
    if fails:
        raise ValueError("no such layer")
    alone = {"teacher": None}
    spec = own_model.model_fn.__wrapped__(features, labels, mode, alone, config, norm=False)
    if mode != own_model.EVAL:
        return spec
    x = features["x"]
    names = tf.strings.join([f"<{params['split']}>", tf.as_string(x[:, 0], precision=4)])
    hook = ns.image_summary_hook(params, names, tf.reshape(x, [-1, 2, 2]), scores=x[:, 0])
    return spec._replace(evaluation_hooks=[hook])
