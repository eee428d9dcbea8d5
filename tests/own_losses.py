"""Many ways to write a loss and its training, for `own_model`'s table. Each has its own weights."""

import gin
import numpy as np
import own_model
import tensorflow.compat.v1 as tf

import naive_student as ns

RATE = 0.01
KERAS = getattr(tf.keras.optimizers, "legacy", tf.keras.optimizers)


@gin.configurable
def input_fn():
    """Its batches have 7, 7 and 1 rows, so workers get uneven shares, and one gets none."""
    return tf.data.Dataset.from_tensor_slices(own_model.table(0, 15)).batch(7).repeat()


def weight(*shape, name="weight"):
    values = np.float32(np.random.RandomState(0).normal(0, 0.2, shape))
    return tf.get_variable(name, initializer=values)


def own_variables():
    return tf.trainable_variables(tf.get_variable_scope().name + "/")


def errors(x, y):
    return tf.square(tf.matmul(x, weight(4, 1))[:, 0] - y)


def descend(loss, optimizer=None):
    optimizer = optimizer or tf.train.GradientDescentOptimizer(RATE / 10)
    return optimizer.minimize(loss, var_list=own_variables())


def masked_mean(x, y):
    return descend(tf.losses.compute_weighted_loss(errors(x, y), tf.cast(x[:, 0] > 1, tf.float32)))


def mixed_terms(x, y):
    each = errors(x, y)
    penalty = tf.nn.l2_loss(own_variables()[0])
    return descend(tf.reduce_sum(each) + tf.sqrt(tf.reduce_mean(each)) + 5 * penalty)


def divided_by_the_rows(x, y):
    rows, columns = (tf.cast(tf.shape(x)[axis], tf.float32) for axis in (0, 1))
    return descend(tf.reduce_sum(errors(x, y) / rows / columns))


def clipped(x, y):
    optimizer = tf.train.MomentumOptimizer(RATE, 0.9)
    gradients, variables = zip(*optimizer.compute_gradients(tf.reduce_sum(errors(x, y))))
    return optimizer.apply_gradients(zip(tf.clip_by_global_norm(gradients, 20)[0], variables))


def by_hand(x, y):
    loss = tf.reduce_mean(tf.cast(errors(x, y), tf.float64))
    (variable,) = own_variables()
    return variable.assign_sub(RATE * tf.gradients(loss, variable)[0])


def in_a_cond(x, y):
    variable, is_due = weight(4), tf.train.get_global_step() % 2 < 1

    def step():
        return tf.group(descend(tf.reduce_sum(tf.square(x * variable - y[:, None]))))

    return tf.cond(is_due, step, tf.no_op)


def keras_optimizer(x, y):
    loss = tf.reduce_mean(errors(x, y))
    return KERAS.SGD(RATE, clipnorm=5.0).get_updates(loss, own_variables())


def keras_loss_on_a_tape(x, y):
    with tf.GradientTape() as tape:
        loss = tf.keras.losses.MeanSquaredError()(y[:, None], tf.matmul(x, weight(4, 1)))
    gradients = tape.gradient(loss, own_variables())
    return KERAS.SGD(RATE, momentum=0.5).apply_gradients(zip(gradients, own_variables()))


def embedding(x, y):
    rows = tf.nn.embedding_lookup(weight(12, 1), tf.cast(x[:, 0], tf.int32) % 12)
    return descend(tf.reduce_sum(tf.square(rows[:, 0] - y)), tf.train.MomentumOptimizer(RATE, 0.9))


def normalized(x):
    return tf.layers.batch_normalization(
        tf.matmul(x, weight(4, 4, name="first")), momentum=0.5, epsilon=0.5, training=True
    )


def recurrent(x, y):
    kernel = weight(1, 4, name="first")
    states = tf.scan(lambda state, one: tf.tanh(state + one[:, None] * kernel), tf.transpose(x), x)
    return descend(tf.reduce_mean(errors(states[-1], y)))


def helper(x, y):
    each = errors(normalized(x), y)
    updates = [
        ns.Update({"sum": tf.reduce_sum(each), "mean": each}, own_variables()),
        ns.Update(lambda: tf.reduce_sum(each * y), own_variables(), period=2),
    ]
    return ns.build_train_op(
        updates, 20, ns.Optimizer.plain(kind="momentum", learning_rate=RATE)
    ).op


def contrastive(x, y):
    embedded = tf.matmul(x, weight(4, 2))
    return descend(tf.reduce_mean(tf.reduce_logsumexp(embedded @ tf.transpose(embedded), 1)))


def last_row(x, y):
    remembered = tf.get_variable("last", [4], trainable=False).assign(x[-1])
    return [descend(errors(x, y)), remembered]


def summed_in_a_loop(x, y):
    each = errors(x, y)
    return descend(tf.foldl(lambda total, n: total + tf.reduce_sum(n * each), tf.ones(2), 0.0))


SHARED = {
    "sum": lambda x, y: descend(tf.reduce_sum(errors(x, y))),
    "mean": lambda x, y: descend(tf.reduce_mean(errors(x, y))),
    "rows": lambda x, y: descend(errors(x, y)),
    "fixed_divisor": lambda x, y: descend(tf.reduce_sum(errors(x, y)) / 7),
    "average_loss": lambda x, y: descend(tf.nn.compute_average_loss(errors(x, y))),
    "batch_norm": lambda x, y: descend(tf.reduce_mean(errors(normalized(x), y))),
    **{
        case.__name__: case
        for case in (
            *(masked_mean, mixed_terms, divided_by_the_rows, clipped, by_hand, in_a_cond),
            *(keras_optimizer, keras_loss_on_a_tape, embedding, recurrent, helper),
        )
    },
}
NOT_SHARED = {
    "worst_row": lambda x, y: descend(tf.reduce_max(errors(x, y))),
    "no_gradient": lambda x, y: weight(4).assign_add(tf.reduce_mean(x, 0)),
    **{case.__name__: case for case in (contrastive, last_row, summed_in_a_loop)},
}


@gin.configurable
def model_fn(features, labels, mode, names=tuple(SHARED)):
    if mode != own_model.TRAIN:
        return tf.estimator.EstimatorSpec(mode, features["x"], tf.reduce_mean(features["x"]))
    steps = []
    for name in names:
        with tf.variable_scope(name), tf.control_dependencies(tf.nest.flatten(steps)):
            steps = {**SHARED, **NOT_SHARED}[name](features["x"], tf.cast(labels, tf.float32))
    with tf.control_dependencies(tf.nest.flatten(steps)):
        train_op = tf.no_op() if "helper" in names else tf.train.get_global_step().assign_add(1)
    return tf.estimator.EstimatorSpec(mode, loss=tf.reduce_sum(features["x"]), train_op=train_op)
