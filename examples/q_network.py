"""Double Q-learning on CartPole, with a replay buffer and a target network.

One run of the graph acts, stores, samples and learns. The buffer is in no checkpoint, so a resumed
round fills it again.
"""

import cartpole
import gin
import numpy as np
import tensorflow.compat.v1 as tf

import naive_student as ns


class Replay:
    """Acts in some carts, and keeps their latest transitions."""

    def __init__(self, seed, batch_size, carts=4, capacity=50_000):
        self.carts = cartpole.Environments(range(seed * carts, (seed + 1) * carts))
        self._random, self._batch_size = np.random.RandomState(seed), batch_size
        self._rows, self._count = np.zeros((capacity, 10), np.float32), 0

    def act_and_sample(self, best_actions, epsilon):
        """Returns rows of a state, an action, the next state and whether the pole fell."""
        explores, random_actions = self._random.rand(2, len(best_actions)) < [[epsilon], [0.5]]
        states, actions = self.carts.states, np.where(explores, random_actions, best_actions)
        following, fell, _ = self.carts.step(actions)
        places = (self._count + np.arange(len(actions))) % len(self._rows)
        self._rows[places] = np.column_stack([states, actions, following, fell])
        self._count += len(actions)
        stored = min(self._count, len(self._rows))
        return self._rows[self._random.randint(stored, size=self._batch_size)]


@gin.configurable
def model_fn(features, mode, params, discount=0.99, copy_every=50, gap=0.8):
    q_network = cartpole.make_network("q", 2)
    if mode != tf.estimator.ModeKeys.TRAIN:
        return cartpole.greedy_spec(q_network, features, mode)
    target = ns.TargetNetwork("q", every=copy_every)
    with target.scope():
        target_network = cartpole.make_network("q", 2)

    replay = Replay(params["seed"], params["batch_size"])
    epsilon = tf.maximum(1 - 4 * features / params["steps"], 0.1)
    best_actions = tf.argmax(q_network(replay.carts.observe()), 1)
    rows = tf.py_func(replay.act_and_sample, [best_actions, epsilon], tf.float32)
    states, actions, following, fell = tf.split(tf.reshape(rows, [-1, 10]), [4, 1, 4, 1], 1)

    def value_of(values, chosen):
        return tf.reduce_sum(values * tf.one_hot(chosen, 2), 1)

    future = value_of(target_network(following), tf.argmax(q_network(following), 1))
    # A reward of 1 - discount for each step keeps all values between 0 and 1.
    goal = 1 - discount + discount * (1 - fell[:, 0]) * future
    # Advantage learning widens the gap between the actions, which one push hardly separates.
    actions, old_values = tf.cast(actions[:, 0], tf.int32), target_network(states)
    goal -= gap * (tf.reduce_max(old_values, 1) - value_of(old_values, actions))
    loss = tf.losses.mean_squared_error(
        tf.stop_gradient(goal), value_of(q_network(states), actions)
    )
    train = ns.build_train_op([ns.Update(loss)], params["steps"], target=target)
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train.op)
