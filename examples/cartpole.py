"""What the two CartPole agents share: gymnasium's environment as ops, a network, and evaluation."""

import gin
import gymnasium
import numpy as np
import tensorflow.compat.v1 as tf

MAX_STEPS = 200  # With this limit, a mean of 195 steps over 100 episodes counts as solved.


class Environments:
    """Carts side by side. One whose episode has ended starts a new one."""

    def __init__(self, seeds):
        self._envs = [
            gymnasium.make("CartPole-v1", MAX_STEPS, disable_env_checker=True) for _ in seeds
        ]
        starts = [env.reset(seed=int(seed))[0] for env, seed in zip(self._envs, seeds)]
        self.states = np.float32(starts)

    def step(self, actions):
        """Returns the states that follow, and whether each pole has fallen or its time is up."""
        outcomes = [env.step(int(action)) for env, action in zip(self._envs, actions)]
        following, _, fell, timed_out, _ = map(np.array, zip(*outcomes))
        self.states = following.copy()
        for index in np.flatnonzero(fell | timed_out):
            self.states[index] = self._envs[index].reset()[0]
        return following, fell, timed_out

    def observe(self):
        """Builds the op that reads the present states, float32 [carts, 4]."""
        return tf.reshape(tf.py_func(lambda: self.states, [], tf.float32), [-1, 4])


def make_network(name, outputs, width=64):
    """Creates a perceptron's variables, reads them once, and returns it as a function."""
    weights = []
    for index, shape in enumerate([(4, width), (width, width), (width, outputs)]):
        kernel = tf.get_variable(f"{name}/kernel{index}", shape)
        bias = tf.get_variable(f"{name}/bias{index}", shape[1:], initializer=tf.zeros_initializer())
        weights.append((tf.identity(kernel), tf.identity(bias)))

    def network(states):
        x = states * [1.0, 1.0, 10.0, 1.0]  # The pole's angle stays below 0.21.
        for kernel, bias in weights[:-1]:
            x = tf.nn.relu(x @ kernel + bias)
        return x @ weights[-1][0] + weights[-1][1]

    return network


@gin.configurable
def train_input_fn(start_step):
    """Experience comes from the agent's own actions, so the input only counts."""
    return tf.data.experimental.Counter(start_step)


@gin.configurable
def eval_input_fn(episodes=20):
    """Gives a seed for each episode."""
    return tf.data.Dataset.range(10**6, 10**6 + episodes).batch(episodes)


@gin.configurable
def test_input_fn(episodes=100):
    return tf.data.Dataset.range(2 * 10**6, 2 * 10**6 + episodes).batch(episodes)


@gin.configurable
def serving_input_receiver_fn():
    inputs = {"state": tf.placeholder(tf.float32, [None, 4])}
    return tf.estimator.export.ServingInputReceiver(inputs, inputs)


def greedy_spec(network, features, mode):
    """Returns the PREDICT or EVAL spec of the policy that takes the network's highest output."""
    if mode == tf.estimator.ModeKeys.PREDICT:
        action = tf.argmax(network(features["state"]), 1)
        return tf.estimator.EstimatorSpec(mode, {"action": action})
    carts = None

    def start(seeds):
        nonlocal carts
        carts = Environments(seeds)
        return carts.states

    def act(actions):
        fell = carts.step(actions)[1]
        return carts.states, fell

    def play(states, is_up, lengths):
        actions = tf.argmax(network(tf.reshape(states, [-1, 4])), 1)
        states, fell = tf.py_func(act, [actions], [tf.float32, tf.bool])
        return states, is_up & ~fell, lengths + tf.cast(is_up, tf.float32)

    zeros = tf.zeros(tf.shape(features))
    first = tf.py_func(start, [features], tf.float32), tf.equal(zeros, 0), zeros
    _, _, lengths = tf.while_loop(
        lambda _, is_up, __: tf.reduce_any(is_up),
        play,
        first,
        shape_invariants=(tf.TensorShape(None),) * 3,
        maximum_iterations=MAX_STEPS,
    )
    return tf.estimator.EstimatorSpec(
        mode,
        loss=MAX_STEPS - tf.reduce_mean(lengths),
        eval_metric_ops={"episode_steps": tf.metrics.mean(lengths)},
    )
