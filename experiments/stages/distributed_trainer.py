"""Carries a round on from a checkpoint, on several workers or devices.

Only the chief decides. When it is done, or has recorded a rollback, the supervisor ends the other
processes, wherever they stand. So no worker has to agree on when to stop, and no server outlives
the variables that it holds.
"""

import contextlib
import dataclasses
import json
import os
import socket
import threading
import time
from typing import Any, Iterator, List, NoReturn, Optional, Sequence

from naive_student.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.distribution import base, mirrored, parameter_servers
from naive_student.estimators.training.history import History
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.ipc.rendezvous import Team
from naive_student.experiments.planning import cluster, runtime
from naive_student.experiments.workloads.images import train_inputs
from naive_student.hooks import nan_guard, progress, saver, worker_steps
from naive_student.input_fns.loading import pipeline

_KINDS = {
    cluster.ALL_REDUCE: mirrored.AllReduce,
    cluster.PS_SYNC: parameter_servers.Synchronous,
    cluster.PS_ASYNC: parameter_servers.Asynchronous,
}
_CONNECT_SECONDS = 20
_SECONDS_FOR_BLAME = 1.0


def distribution_of(context: Context) -> Optional[base.Distribution]:
    """Returns None for a round that trains on one device."""
    team, batch_size = context.team, context.plan.round.batch_size
    if team.others:
        kind = _KINDS[context.job.mode]
        return kind(batch_size, team.worker or 0, len(team.workers), len(team.servers))
    names = cluster.devices_for(context.plan)
    return mirrored.Devices(batch_size, names=names) if len(names) > 1 else None


def _tf_config(team: Team) -> Any:
    addresses = [node.address for node in team.workers]
    jobs = {"chief": addresses[:1], "worker": addresses[1:]}
    jobs["ps"] = [node.address for node in team.servers]
    if team.worker is None:
        task = "ps", [node.name for node in team.servers].index(team.name)
    else:
        task = ("worker", team.worker - 1) if team.worker else ("chief", 0)
    cluster = {job: listed for job, listed in jobs.items() if listed}
    return {"cluster": cluster, "task": {"type": task[0], "index": task[1]}}


@contextlib.contextmanager
def _in_cluster(team: Team) -> Iterator[None]:
    if team.others:
        os.environ["TF_CONFIG"] = json.dumps(_tf_config(team))
    try:
        yield
    finally:
        os.environ.pop("TF_CONFIG", None)


def wait_for_the_end() -> NoReturn:
    while True:
        threading.Event().wait()


def serve(team: Team) -> NoReturn:
    """Is a parameter server."""
    config = _tf_config(team)
    threads = tf.ConfigProto(
        intra_op_parallelism_threads=runtime.available_cores(),
        inter_op_parallelism_threads=base.INTER_OP_THREADS,
    )
    server = tf.train.Server(config["cluster"], "ps", config["task"]["index"], config=threads)
    team.post("listening")
    server.join()
    wait_for_the_end()


class _Meeting(tf.train.SessionRunHook):
    """Holds each session back until it can succeed, as TensorFlow would sleep or retry for ever."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._has_met = False

    def begin(self) -> None:
        team = self._team
        team.post("listening")
        team.gather("listening", team.others)
        for node in team.others:
            host, _, port = node.address.rpartition(":")
            try:
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            except OSError as error:
                raise ConnectionError(
                    f"it cannot reach {node.name} at {node.address}: {error.strerror or error}"
                ) from error
        if team.servers and not team.is_chief:
            team.gather("restored", team.workers[:1])

    def after_create_session(self, session: tf.Session, coord: tf.train.Coordinator) -> None:
        if self._has_met:
            # TensorFlow has gone back to the checkpoint by itself, and the input has not.
            raise ConnectionError("it has lost its session")
        self._has_met = True
        self._team.post("restored")


class Training:
    """One process's part.

    Attributes:
      counts: On the chief, the steps that each worker has taken since `start`.
    """

    def __init__(
        self, context: Context, fed: train_inputs.Feed, distribution: base.Distribution, start: int
    ) -> None:
        self._context = context
        self._team = context.team
        self._feed = fed
        self._distribution = distribution
        self._start = start
        self._takes_turns = isinstance(distribution, parameter_servers.Asynchronous)
        self._counter: Any = worker_steps.SyncStepCounterHook(distribution.workers)
        self._shown, self._next_look = 0, 0.0

    @property
    def counts(self) -> List[int]:
        return self._counter.counts

    @property
    def steps_drawn(self) -> int:
        """Returns the step up to which batches may have been used."""
        if not self._takes_turns:
            return 0
        return self._start + len(self.counts) * (max(self.counts) + 1)

    def lead(self, saving: saver.SafeSaverHook) -> None:
        """Is the chief. Returns at the last step, or at an early stop."""
        reporter, steps = self._context.reporter, self._context.plan.steps
        hooks: List[tf.train.SessionRunHook] = [progress.StepTimeHook(reporter.warn)]
        if self._takes_turns:
            self._counter = worker_steps.AsyncChiefHook(len(self.counts), saving, self._on_count)
            hooks.append(self._counter)
        else:
            shown = progress.CallbackHook(lambda n: reporter.progress(self._start + n, steps))
            hooks += [shown, self._counter, saving]
        try:
            self._run(hooks)
        except nan_guard.Diverged:
            if self._takes_turns:  # What the chief sees may be the doing of another's batch.
                time.sleep(_SECONDS_FOR_BLAME)
                self._raise_reported()
            raise

    def follow(self) -> NoReturn:
        """Is any other worker."""
        hooks = [progress.CallbackHook(lambda _: self._context.reporter.send("beat"))]
        if self._takes_turns:
            hooks.append(worker_steps.AsyncStepHook(self._distribution.worker, len(self.counts)))
        try:
            self._run(hooks)
        except nan_guard.Diverged as diverged:
            self._team.post("diverged", [diverged.step, diverged.tensor, diverged.samples])
        wait_for_the_end()

    def _on_count(self) -> None:
        if time.monotonic() > self._next_look:  # A shared disk is not for every step.
            self._next_look = time.monotonic() + _SECONDS_FOR_BLAME / 4
            self._raise_reported()
        if sum(self.counts) != self._shown:
            self._shown = sum(self.counts)
            self._context.reporter.progress(self._start + self._shown, self._context.plan.steps)

    def _raise_reported(self) -> None:
        reports = [self._team.peek("diverged", node) for node in self._team.workers[1:]]
        if any(reports):
            raise nan_guard.Diverged(*min(filter(None, reports)))

    def _run(self, hooks: Sequence[tf.train.SessionRunHook]) -> None:
        plan, start, distribution = self._context.plan, self._start, self._distribution
        history = History(self._context.folder.path, plan.metric)

        def batch_at(step: int) -> int:
            if self._takes_turns:  # Each has every n-th batch, and takes them at its own pace.
                step = start + distribution.worker + (step - start) * distribution.workers
            return history.batch_at(step)

        train_input = pipeline.train_input(
            self._feed.batches,
            start,
            plan.steps,
            batch_at,
            plan.runtime.input_threads,
            distribution.batch_slices(),
        )
        function = dataclasses.replace(
            self._feed.model_fn,
            rate_factors=history.rate_factors(),
            hooks=[*hooks, _Meeting(self._team)],
            distribution=distribution,
        )
        with _in_cluster(self._team), train_inputs.original_failures(train_input, self._feed.val):
            folder, config = self._context.folder.path, plan.runtime.session_config()
            estimator = estimators.build(function, folder, config, plan.seed, None, distribution)
            if not self._team.others:  # `train_and_evaluate` would evaluate under the strategy.
                estimator.train(train_input, max_steps=plan.steps)
                return
            # There is no evaluator task to read the EvalSpec: the chief evaluates as it saves.
            tf.estimator.train_and_evaluate(
                estimator,
                tf.estimator.TrainSpec(train_input, max_steps=plan.steps),
                tf.estimator.EvalSpec(self._feed.val),
            )
