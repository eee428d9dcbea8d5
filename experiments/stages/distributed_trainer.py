"""Trains one round on several workers or devices, and runs their parameter servers.

Only the chief decides. When it is done, or has recorded a rollback, the supervisor ends the other
processes, wherever they stand. So no worker has to agree on when to stop, and no server outlives
the variables that it holds.
"""

import dataclasses
import json
import os
import socket
import threading
import time
from typing import Dict, List, NoReturn, Optional, Sequence, Tuple, Union

from naive_student.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.distribution import base, mirrored, parameter_servers
from naive_student.experiments.ipc import events
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.ipc.rendezvous import Rendezvous, Role, Topic
from naive_student.experiments.planning import cluster, runtime
from naive_student.experiments.stages.trainer import Trainer
from naive_student.experiments.store.stage_records import TrainResult
from naive_student.experiments.workloads.base import TrainingSetup, Workload
from naive_student.hooks import nan_guard, progress, worker_steps

_DISTRIBUTIONS = {
    cluster.ALL_REDUCE: mirrored.AllReduce,
    cluster.PS_SYNC: parameter_servers.Synchronous,
    cluster.PS_ASYNC: parameter_servers.Asynchronous,
}
_CONNECT_SECONDS = 20
_SECONDS_TO_REPORT_A_NAN = 1.0

_StepCounter = Union[worker_steps.SyncStepCounterHook, worker_steps.AsyncChiefHook]


@dataclasses.dataclass(frozen=True, order=True)
class _NanReport:
    step: int
    tensor: str
    samples: Sequence[str]


_START_STEP: Topic[int] = Topic("start_step", int)
_LISTENING: Topic[bool] = Topic("listening", bool)
_RESTORED: Topic[bool] = Topic("restored", bool)
_DIVERGED: Topic[_NanReport] = Topic("diverged", _NanReport)


class RestartStage(Exception):
    """The chief has recorded a rollback, and the stage needs fresh processes to go on."""


def trainer_for(context: Context, workload: Workload) -> Trainer:
    """Returns the trainer that suits the process's cluster and devices."""
    setup, role = workload.training_setup(context), context.role
    batch_size, devices = context.plan.round.batch_size, cluster.devices_for(context.plan)
    if role.peers:
        sizes = role.worker_index or 0, len(role.workers), len(role.servers)
        return DistributedTrainer(context, setup, _DISTRIBUTIONS[role.mode](batch_size, *sizes))
    if len(devices) > 1:
        return DistributedTrainer(context, setup, mirrored.Devices(batch_size, names=devices))
    return Trainer(context, setup)


def wait_to_be_ended() -> NoReturn:
    """Idles until the supervisor ends this process."""
    while True:
        threading.Event().wait()


def run_parameter_server(role: Role) -> NoReturn:
    """Holds the workers' variables until the supervisor ends this process."""
    config = tf.ConfigProto(
        intra_op_parallelism_threads=runtime.available_cores(),
        inter_op_parallelism_threads=base.INTER_OP_THREADS,
    )
    index = [server.name for server in role.servers].index(role.node)
    server = tf.train.Server(_cluster_spec(role), "ps", index, config=config)
    Rendezvous(role, lambda: None).post(_LISTENING, True)
    server.join()
    wait_to_be_ended()


def _cluster_spec(role: Role) -> Dict[str, List[str]]:
    jobs = {"chief": role.workers[:1], "worker": role.workers[1:], "ps": role.servers}
    return {job: [node.address for node in nodes] for job, nodes in jobs.items() if nodes}


class _WaitForPeersHook(tf.train.SessionRunHook):
    """Holds each session back until it can succeed, as TensorFlow would sleep or retry for ever."""

    def __init__(self, role: Role, rendezvous: Rendezvous) -> None:
        self._role = role
        self._rendezvous = rendezvous
        self._has_had_session = False

    def begin(self) -> None:
        self._rendezvous.post(_LISTENING, True)
        self._rendezvous.gather(_LISTENING, self._role.peers)
        for node in self._role.peers:
            host, _, port = node.address.rpartition(":")
            try:
                socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
            except OSError as error:
                raise ConnectionError(
                    f"it cannot reach {node.name} at {node.address}: {error.strerror or error}"
                ) from error
        if self._role.servers and not self._role.is_chief:
            self._rendezvous.from_chief(_RESTORED)

    def after_create_session(self, session: tf.Session, coord: tf.train.Coordinator) -> None:
        if self._has_had_session:
            # TensorFlow has gone back to the checkpoint by itself, and the input has not.
            raise ConnectionError("it has lost its session")
        self._has_had_session = True
        self._rendezvous.post(_RESTORED, True)


class DistributedTrainer(Trainer):
    """One worker's part. The chief also warm-starts, saves and evaluates, on its own device."""

    def __init__(
        self, context: Context, setup: TrainingSetup, distribution: base.Distribution
    ) -> None:
        super().__init__(context, setup)
        self._distribution = distribution
        self._is_async = distribution.IS_ASYNCHRONOUS
        # On the chief, it counts the steps that each worker has taken in this attempt.
        self._step_counter: Optional[_StepCounter] = None
        self._steps_shown, self._next_nan_check = 0, 0.0

    def run(self) -> TrainResult:
        if not self._context.role.is_chief:
            self._follow_the_chief()
        return super().run()

    def _follow_the_chief(self) -> NoReturn:
        self._start = self._context.rendezvous.from_chief(_START_STEP)
        self._history = self._read_history()  # As the chief has left it.
        hooks = [progress.CallbackHook(lambda _: self._reporter.send(events.Heartbeat()))]
        if self._is_async:
            distribution = self._distribution
            hooks.append(worker_steps.AsyncStepHook(distribution.worker, distribution.workers))
        try:
            with self._errors_explained():
                self._train_together(hooks)
            if self._setup.was_stopped_by_hook() is False:  # The chief would wait for its step.
                raise self._early_end_error()
        except nan_guard.Diverged as diverged:
            report = _NanReport(diverged.step, diverged.tensor, diverged.samples)
            self._context.rendezvous.post(_DIVERGED, report)
        wait_to_be_ended()

    def _train(self, has_checkpoint: bool) -> None:
        if not has_checkpoint:  # With no input, this only warm-starts and saves step 0.
            self._estimator.train(self._setup.train_input_fn(0, 0, self._history.batch_at, None))
        self._context.rendezvous.post(_START_STEP, self._start)
        workers, saver_hook = (
            self._distribution.workers,
            self._saver_hook(self._record_worker_steps),
        )
        hooks: List[tf.train.SessionRunHook] = [progress.StepTimeHook(self._reporter.warn)]
        if self._is_async:
            self._step_counter = worker_steps.AsyncChiefHook(
                workers, saver_hook, self._on_async_count
            )
            hooks.append(self._step_counter)
        else:
            self._step_counter = worker_steps.SyncStepCounterHook(workers)
            hooks += [progress.CallbackHook(self._show_progress), self._step_counter, saver_hook]
        try:
            self._train_together(hooks)
        except nan_guard.Diverged:
            if self._is_async:  # What the chief sees may be the doing of another's batch.
                time.sleep(_SECONDS_TO_REPORT_A_NAN)
                self._raise_reported_nan()
            raise

    def _train_together(self, hooks: Sequence[tf.train.SessionRunHook]) -> None:
        plan, role, distribution = self._plan, self._context.role, self._distribution
        input_fn = self._setup.train_input_fn(self._start, plan.steps, self._batch_at, distribution)
        hooks = [*hooks, _WaitForPeersHook(role, self._context.rendezvous)]
        model_fn = self._setup.model_fn(hooks, self._history.rate_factors(), distribution)
        if role.peers:  # This process never trains alone again, so the variable can stay.
            job, index = ("chief", 0) if role.is_chief else ("worker", distribution.worker - 1)
            tf_config = {"cluster": _cluster_spec(role), "task": {"type": job, "index": index}}
            os.environ["TF_CONFIG"] = json.dumps(tf_config)
        estimator = estimators.build(
            model_fn, self._model_dir, plan.session_config(), plan.seed, None, distribution
        )
        if role.peers:
            # There is no evaluator task to read the EvalSpec: the chief evaluates as it saves.
            tf.estimator.train_and_evaluate(
                estimator,
                tf.estimator.TrainSpec(input_fn, max_steps=plan.steps),
                tf.estimator.EvalSpec(self._setup.eval_input_fn),
            )
        else:  # `train_and_evaluate` would evaluate under the strategy.
            estimator.train(input_fn, max_steps=plan.steps)

    def _batch_at(self, step: int) -> int:
        if self._is_async:  # Each worker has every n-th batch, and takes them at its own pace.
            worker, workers = self._distribution.worker, self._distribution.workers
            step = self._start + worker + (step - self._start) * workers
        return self._history.batch_at(step)

    def _worker_steps(self) -> List[int]:
        return self._step_counter.counts if self._step_counter else []

    def _record_worker_steps(self, step: int) -> None:
        self._history.add_worker_steps(step, self._start, self._worker_steps())

    def _on_async_count(self) -> None:
        if time.monotonic() > self._next_nan_check:  # A shared disk is not for every step.
            self._next_nan_check = time.monotonic() + _SECONDS_TO_REPORT_A_NAN / 4
            self._raise_reported_nan()
        if sum(self._worker_steps()) != self._steps_shown:
            self._steps_shown = sum(self._worker_steps())
            self._show_progress(self._steps_shown)

    def _raise_reported_nan(self) -> None:
        peek, workers = self._context.rendezvous.peek, self._context.role.workers
        reports = [peek(_DIVERGED, worker) for worker in workers[1:]]
        if any(reports):
            raise nan_guard.Diverged(*dataclasses.astuple(min(filter(None, reports))))

    def _suspect_batches(self, diverged: nan_guard.Diverged) -> Tuple[Sequence[str], int]:
        counts = self._worker_steps()
        if self._is_async and counts:
            return diverged.samples, self._start + len(counts) * (max(counts) + 1)
        if diverged.samples:  # The chief has seen only its share of them.
            return self._setup.sample_names(self._history.batch_at(diverged.step - 1)), 0
        return (), 0

    def _roll_back(self, diverged: nan_guard.Diverged) -> None:
        super()._roll_back(diverged)
        raise RestartStage from None
