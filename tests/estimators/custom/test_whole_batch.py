"""Workers that share batches, as threads with a graph each. Real clusters are among the runs."""

import concurrent.futures
import dataclasses
import threading

import numpy as np
import own_losses
import pytest

from naive_student.base.compat import tf
from naive_student.estimators.custom import functions, whole_batch
from naive_student.estimators.custom.train_spec import TrainInput, TrainSpecBuilder
from naive_student.estimators.distribution import base


@dataclasses.dataclass
class Threads(base.Distribution):
    messages: dict = dataclasses.field(default_factory=dict)

    def replica(self):
        numbers, messages = iter(range(1000)), self.messages

        class Replica(base.Replica):
            def total(self, value):
                message = [None] * self.count, threading.Barrier(self.count, timeout=60)
                parts, barrier = messages.setdefault(next(numbers), message)

                def exchange(part):
                    parts[self.index] = part
                    barrier.wait()
                    total = sum(parts)
                    barrier.wait()
                    return total

                return tf.reshape(tf.py_func(exchange, [value], value.dtype), value.shape)

            def mean(self, values, owners):
                return base.unpack(self.total(self.pack(values)), values)

        return Replica(self.worker, self.workers)


def weights_of(name, workers):
    """Returns each worker's variables after four steps."""
    messages, jobs = {}, []
    for worker in range(workers):
        model = functions.Functions(
            lambda features, labels, mode: own_losses.model_fn(features, labels, mode, [name]), {}
        )
        distribution = Threads(7, worker, workers, messages=messages)
        config = tf.estimator.RunConfig("unused", 0)
        with tf.Graph().as_default():
            tf.train.create_global_step()
            train_input = TrainInput(model, own_losses.input_fn, 0, 4, int, distribution)
            batch = tf.data.make_one_shot_iterator(train_input(config)).get_next()
            builder = TrainSpecBuilder(model, 4, distribution=distribution)
            step = builder.build(train_input, *batch, config).train_op
            variables = {variable.op.name: variable for variable in tf.global_variables()}
            jobs.append((tf.global_variables_initializer(), step, variables))

    def train(initializer, step, variables):
        config = tf.ConfigProto(inter_op_parallelism_threads=16, use_per_session_threads=True)
        with tf.Session(graph=step.graph, config=config) as session:
            session.run(initializer)
            for _ in range(4):
                session.run(step)
            return session.run(variables)

    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        return list(pool.map(train, *zip(*jobs)))


@pytest.mark.parametrize("name", own_losses.SHARED)
def test_each_worker_gets_the_weights_of_one_process(name):
    (alone,) = weights_of(name, 1)
    trained = alone[f"{name}/weight"]
    assert np.abs(trained - np.random.RandomState(0).normal(0, 0.2, trained.shape)).max() > 1e-3
    for weights in weights_of(name, 2):
        assert weights.keys() == alone.keys()
        for key, value in alone.items():
            np.testing.assert_allclose(weights[key], value, 1e-5, 1e-5, err_msg=key)


@pytest.mark.parametrize("name", own_losses.NOT_SHARED)
def test_what_needs_all_rows_at_once_is_noticed(name):
    with pytest.raises(whole_batch.CannotShare, match=r"own_losses.py, line \d+|no gradient"):
        weights_of(name, 2)
