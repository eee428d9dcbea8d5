"""Advantage actor-critic on CartPole. Each asynchronous worker plays in carts of its own."""

import cartpole
import gin
import numpy as np
import tensorflow.compat.v1 as tf

import naive_student as ns


def play(actor, carts, length):
    """Returns the states, actions, next states, falls and ends of some steps, as [length, ...]."""

    def act(actions):
        following, fell, timed_out = carts.step(actions)
        return following, np.float32(fell), np.float32(fell | timed_out), carts.states

    states, steps = carts.observe(), []
    for _ in range(length):
        actions = tf.random.categorical(actor(states), 1)[:, 0]
        *outcome, next_states = tf.py_func(act, [actions], [tf.float32] * 4)
        steps.append([states, actions, *outcome])
        states = tf.reshape(next_states, [-1, 4])
    return map(tf.stack, zip(*steps))


@gin.configurable
def model_fn(features, mode, params, length=8, discount=0.98, entropy_weight=0.01):
    actor = cartpole.make_network("actor", 2)
    if mode != tf.estimator.ModeKeys.TRAIN:
        return cartpole.greedy_spec(actor, features, mode)
    critic = cartpole.make_network("critic", 1)
    count = params["batch_size"] // length
    first_seed = (params["seed"] * params["workers"] + params["worker"]) * count
    carts = cartpole.Environments(range(first_seed, first_seed + count))
    states, actions, following, fell, ended = play(actor, carts, length)

    def value_of(states):
        return tf.reshape(critic(tf.reshape(states, [-1, 4])), [length, count]) / (1 - discount)

    # The return of each step: its rewards up to the episode's or the rollout's end, and a guess.
    guesses = (1 - fell) * value_of(following)
    returns = [1 + discount * guesses[-1]]
    for step in reversed(range(length - 1)):
        future = ended[step] * guesses[step] + (1 - ended[step]) * returns[0]
        returns.insert(0, 1 + discount * future)
    advantages = tf.reshape(tf.stop_gradient(tf.stack(returns)) - value_of(states), [-1])

    logits = actor(tf.reshape(states, [-1, 4]))
    surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(
        labels=tf.reshape(actions, [-1]), logits=logits
    )
    entropy = -tf.reduce_sum(tf.nn.softmax(logits) * tf.nn.log_softmax(logits), 1)
    actor_loss = {
        "policy": surprise * tf.stop_gradient(advantages),
        "entropy": -entropy_weight * entropy,
    }
    updates = [
        ns.Update({"value": tf.square(advantages * (1 - discount))}, ["critic"]),
        ns.Update(actor_loss, ["actor"]),
    ]
    train = ns.build_train_op(updates, params["steps"])
    return tf.estimator.EstimatorSpec(mode, loss=train.loss, train_op=train.op)
