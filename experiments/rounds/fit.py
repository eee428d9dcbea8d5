"""`fit` trains one round: one Estimator, warm-started, under `train_and_evaluate`.

It resumes, evaluates as it saves, and rolls back from a NaN. Among several workers, only the chief
decides. When it is done, or has recorded a rollback, the supervisor ends the other processes,
wherever they stand. So no worker has to agree on when to stop, and no server outlives the variables
that it holds.
"""

import contextlib
import dataclasses
import json
import os
import socket
import threading
import time
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NoReturn, Optional, Sequence, Tuple

import gin

from naive_student.base import cores, errors, serialization
from naive_student.base.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.distribution import base, mirrored, parameter_servers
from naive_student.estimators.training import checkpoints, target_copy, warm_start
from naive_student.estimators.training.history import History
from naive_student.experiments.console import Reporter
from naive_student.experiments.planning import cluster
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds.base import Attempt, TrainingSetup, Workload
from naive_student.experiments.rounds.context import ALONE, Context, Rendezvous, Role, Topic
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.experiments.store.stage_records import TrainRecord, TrainResult
from naive_student.hooks import events, nan_guard, progress, saver, step_counter

_DISTRIBUTIONS = {
    cluster.ALL_REDUCE: mirrored.AllReduce,
    cluster.PS_SYNC: parameter_servers.Synchronous,
    cluster.PS_ASYNC: parameter_servers.Asynchronous,
}
TRAINING = "training"  # The activity whose progress is in steps.
_CONNECT_SECONDS = 20
_SECONDS_TO_REPORT_A_NAN = 1.0
_START_STEP: Topic[int] = Topic("start_step", int)
_LISTENING: Topic[bool] = Topic("listening", bool)
_RESTORED: Topic[bool] = Topic("restored", bool)
# The arguments of a `Diverged`.
_DIVERGED: Topic[Tuple[int, str, List[str]]] = Topic("diverged", Tuple[int, str, List[str]])


def fit(
    workload: Workload,
    plan: Plan,
    folder: RoundDir,
    teachers: Sequence[RoundDir],
    reporter: Reporter,
    role: Role = ALONE,
    warm_start: Optional[Path] = None,
) -> None:
    """Trains or resumes a round, and keeps its best weights.

    `warm_start` is the checkpoint or the pretrained file to start from, or None for random weights.
    `stages` explains the other arguments.
    """
    context = Context(TrainRecord, plan, folder, teachers, reporter, role, warm_start)
    batch_size, devices = plan.round.batch_size, workload.devices(plan)
    with gin.config_scope(plan.scope):
        setup = workload.training_setup(context)
        distribution: Optional[base.Distribution] = None
        if role.peers:
            sizes = role.worker_index or 0, len(role.workers), len(role.servers)
            distribution = _DISTRIBUTIONS[role.mode](batch_size, *sizes)
        elif len(devices) > 1:
            distribution = mirrored.Devices(batch_size, names=devices)
        if distribution:
            context.save_record(DistributedTrainer(context, setup, distribution).run())
        else:
            context.save_record(Trainer(context, setup).run())


@dataclasses.dataclass(frozen=True)
class WarmStartRecord(serialization.StoredRecord):
    """warm_start.json: the source's name for each variable that was loaded, and the others."""

    FORMAT = "warm_start"

    loaded: Dict[str, str]
    fresh: List[str]


class _EvaluationListener(tf.estimator.Exporter):
    """Receives each evaluation. Stock exporters lose a best model that comes first."""

    name = "history"

    def __init__(self, on_evaluation: Callable[[Dict[str, Any]], None]) -> None:
        self._on_evaluation = on_evaluation

    def export(self, eval_result: Dict[str, Any], **_: Any) -> None:
        self._on_evaluation(eval_result)


class Trainer:
    """One round's training in one process, on one device."""

    def __init__(self, context: Context, setup: TrainingSetup) -> None:
        self._context = context
        self._setup = setup
        self._plan = context.plan
        self._reporter = context.reporter
        self._model_dir = context.folder.path
        self._history = self._read_history()
        self._eval_hooks = [progress.CallbackHook(lambda _: self._reporter.safe_point())]
        self._start = 0  # The step that the present attempt has started from.

    def run(self) -> TrainResult:
        """Trains until the last step or an early stop, and writes the best weights."""
        while True:
            try:
                with self._errors_explained():
                    self._resume()
                    return self._keep_best_weights()
            except nan_guard.Diverged as diverged:
                self._roll_back(diverged)

    def _read_history(self) -> History:
        objective = self._plan.objective
        return History(self._model_dir, objective.metric, objective.higher_is_better)

    @contextlib.contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            raise self._setup.explain(error) from None

    def _resume(self) -> None:
        """Makes one attempt, from the newest sound checkpoint or else from the warm start."""
        plan, history = self._plan, self._history
        latest = checkpoints.recover(self._model_dir, self._reporter.warn)
        self._start = latest or 0
        history.discard_after(-1 if latest is None else latest)
        events.discard_after(self._model_dir / f"eval_{plan.evaluated_split}", self._start)
        if self._start:
            self._reporter.say(f"{plan.name}: resuming at step {self._start} of {plan.steps}.")
        hooks = [
            progress.StepTimeHook(self._reporter.warn),
            progress.CallbackHook(self._show_progress),
            self._saver_hook(),
        ]
        self._estimator = estimators.build(
            self._setup.model_fn(self._attempt()._replace(hooks=hooks)),
            self._model_dir,
            plan.session_config(),
            plan.seed,
            warm_start_from=self._warm_start_settings() if latest is None else None,
        )
        # A kill may have come between this checkpoint's save and its evaluation.
        if latest is not None and (self._after_save(latest) or latest == plan.steps):
            return
        self._train(has_checkpoint=latest is not None)
        if plan.steps in history.evaluations or self._should_stop_early():
            return
        # The Estimator takes an input that runs dry for success.
        if not self._setup.was_stopped_by_hook():
            raise self._early_end_error()
        self._evaluate_once(checkpoints.saved_steps(self._model_dir)[-1])

    def _attempt(self) -> Attempt:
        history = self._history
        return Attempt(self._start, self._plan.steps, history.batch_at, history.rate_factors())

    def _early_end_error(self) -> errors.RunError:
        plan, advice = self._plan, self._setup.early_end_advice()
        return errors.RunError(f"Round {plan.name} ended before step {plan.steps}. {advice}")

    def _train(self, has_checkpoint: bool) -> None:
        input_fn = self._setup.train_input_fn(self._attempt())
        tf.estimator.train_and_evaluate(
            self._estimator,
            tf.estimator.TrainSpec(input_fn, max_steps=self._plan.steps),
            tf.estimator.EvalSpec(
                self._setup.eval_input_fn,
                steps=None,
                name=self._plan.evaluated_split,
                hooks=self._eval_hooks,
                exporters=_EvaluationListener(self._record_evaluation),
                throttle_secs=0,
            ),
        )

    def _show_progress(self, steps_since_start: int) -> None:
        self._context.progress(TRAINING, self._start + steps_since_start, self._plan.steps)

    def _saver_hook(
        self, before_save: Callable[[int], None] = lambda step: None
    ) -> saver.SafeSaverHook:
        return saver.SafeSaverHook(
            self._model_dir,
            self._plan.checkpoints.every,
            self._plan.evaluate_every,
            self._plan.steps,
            self._after_save,
            lambda: self._reporter.interrupted,
            before_save,
        )

    def _warm_start_settings(self) -> Optional[tf.estimator.WarmStartSettings]:
        if self._context.warm_start is None:
            return None
        prefix, loaded = self._setup.warm_start_source()
        fresh = [name for name in self._setup.shapes if name not in loaded]
        serialization.write(self._model_dir / "warm_start.json", WarmStartRecord(loaded, fresh))
        in_graph = {name: loaded[name] for name in loaded if name in self._setup.shapes}
        return warm_start.estimator_settings(prefix, in_graph) if in_graph else None

    def _record_evaluation(self, eval_result: Dict[str, Any]) -> None:
        step = int(eval_result[checkpoints.GLOBAL_STEP])
        metrics = self._setup.metrics_of(eval_result)
        if metrics["loss"] is None:
            checkpoints.set_aside(self._model_dir, step)
            raise nan_guard.Diverged(step, "the validation loss")
        self._history.add_evaluation(step, metrics)
        summary = self._setup.describe_evaluation(self._plan, metrics)
        self._reporter.say(f"{self._plan.name}: step {step}, {summary}")

    def _should_stop_early(self) -> bool:
        evaluation = self._plan.evaluation
        return self._history.should_stop_early(evaluation.patience, evaluation.min_delta)

    def _evaluate_once(self, step: int) -> None:
        if step not in self._history.evaluations:
            eval_result = self._estimator.evaluate(
                self._setup.eval_input_fn,
                hooks=self._eval_hooks,
                checkpoint_path=str(checkpoints.prefix_at_step(self._model_dir, step)),
                name=self._plan.evaluated_split,
            )
            self._record_evaluation(eval_result)

    def _after_save(self, step: int) -> bool:
        """Catches up on an evaluation that is due, prunes, and returns whether to stop."""
        plan = self._plan
        is_due = step % plan.evaluate_every == 0 or step == plan.steps
        if is_due if step else plan.evaluation.at_start:
            self._evaluate_once(step)
        saved = checkpoints.saved_steps(self._model_dir)
        newest = saved[-plan.checkpoints.keep :]
        # Falling back to any of the newest must find the best as it was then.
        bests = [self._history.best([other for other in saved if other <= last]) for last in newest]
        keep = [*newest, *(best for best in bests if best is not None)]
        checkpoints.prune(self._model_dir, keep=keep)
        self._context.save_record()
        return self._should_stop_early()

    def _suspect_batches(self, diverged: nan_guard.Diverged) -> Tuple[Sequence[str], int]:
        """Returns the samples to name, and any later step up to which batches may be at fault."""
        return diverged.samples, 0

    def _roll_back(self, diverged: nan_guard.Diverged) -> None:
        """Records where the next attempt starts, or raises RunError if there are no tries left."""
        options, rollbacks = self._plan.rollback, self._history.rollbacks
        samples, last_drawn = self._suspect_batches(diverged)
        on_samples = f", on the samples {', '.join(samples)}" if samples else ""
        symptom = f"{diverged.tensor} was NaN or infinite at step {diverged.step}{on_samples}"
        if len(rollbacks) >= options.max_tries or not diverged.step:
            raise errors.RunError(
                f"Round {self._plan.name} diverged, and gave up after {len(rollbacks)} rollbacks: "
                f"{symptom}. {self._setup.divergence_advice(self._model_dir)}"
            )
        saved = checkpoints.saved_steps(self._model_dir)
        if rollbacks and len(saved) > 1 and rollbacks[-1].restored == saved[-1]:
            # It has failed twice from there: those weights are finite, but may be past saving.
            checkpoints.set_aside(self._model_dir, saved[-1])
        restored = checkpoints.recover(self._model_dir, self._reporter.warn) or 0
        self._history.add_rollback(
            diverged.step, diverged.tensor, samples, restored, options.rate_factor, last_drawn
        )
        rate = f", at {rollbacks[-1].rate_factor:g} times the learning rate"
        self._reporter.warn(
            f"{self._plan.name}: {symptom}. Rolling back to step {restored} and skipping those "
            f"batches{rate if self._setup.lowers_rate() else ''} (try {len(rollbacks)} of "
            f"{options.max_tries})."
        )

    def _keep_best_weights(self) -> TrainResult:
        """Keeps those, and the last checkpoint for the case that the round is made longer."""
        plan, history = self._plan, self._history
        folder, best_step = self._context.folder, None
        while best_step is None:
            best_step = self._write_best_weights()
        last_step = max(history.evaluations)
        if not plan.is_fold_model:
            last = checkpoints.prefix_at_step(self._model_dir, last_step)
            checkpoints.copy(last, folder.last_checkpoint)
        if last_step < plan.steps:
            cause = f"after {plan.evaluation.patience} evaluations without a gain"
            cause = cause if self._should_stop_early() else "as one of its hooks has asked"
            self._reporter.say(f"{plan.name}: stopped early at step {last_step}, {cause}.")
        return TrainResult(
            steps=last_step,
            worker_steps=history.worker_steps(last_step),
            best_step=best_step,
            metrics=history.evaluations[best_step],
            rollbacks=len(history.rollbacks),
            digest=checkpoints.digest(folder.weights),
        )

    def _write_best_weights(self) -> Optional[int]:
        """Writes them, or else their whole checkpoint. Returns its step, or None if damaged."""
        plan, prefix = self._plan, self._context.folder.weights
        saved = checkpoints.saved_steps(self._model_dir)
        candidates, record = set(saved), self._context.record
        earlier = record.earlier if isinstance(record, TrainRecord) else None
        if earlier and earlier.digest == checkpoints.digest(prefix):
            candidates.add(earlier.best_step)
        step = self._history.best({plan.steps} & candidates if plan.keeps_last_step else candidates)
        if step is None:
            raise errors.RunError(
                f"No evaluated checkpoint in {self._model_dir} is sound. Run the same command "
                "again."
            )
        if step not in saved:  # The weights from before the round was made longer stay.
            return step
        tensors = checkpoints.read_or_set_aside(self._model_dir, step, self._reporter.warn)
        if tensors is None:
            return None
        if self._setup.KEEPS_WHOLE_CHECKPOINT:
            checkpoints.copy(checkpoints.prefix_at_step(self._model_dir, step), prefix)
        else:
            suffix = target_copy.SUFFIX if plan.optimizer.has_target else ""
            weights = {name: tensors[name + suffix] for name in self._setup.shapes}
            weights.update(self._setup.frozen_weights())
            weights[checkpoints.GLOBAL_STEP] = tensors[checkpoints.GLOBAL_STEP]
            checkpoints.write(prefix, weights)
        return step


class RestartStage(Exception):
    """The chief has recorded a rollback, and the stage needs fresh processes to go on."""


def wait_to_be_ended() -> NoReturn:
    """Idles until the supervisor ends this process."""
    while True:
        threading.Event().wait()


def run_parameter_server(role: Role) -> NoReturn:
    """Holds the workers' variables until the supervisor ends this process."""
    config = tf.ConfigProto(
        intra_op_parallelism_threads=cores.available(),
        inter_op_parallelism_threads=base.INTER_OP_THREADS,
    )
    index = [server.name for server in role.servers].index(role.node)
    server = tf.train.Server(_cluster_spec(role), "ps", index, config=config)
    Rendezvous(role, Reporter()).post(_LISTENING, True)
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
        self._step_counter: Optional[step_counter.WorkerStepsHook] = None
        self._steps_shown, self._next_nan_check = 0, 0.0

    def run(self) -> TrainResult:
        if not self._context.role.is_chief:
            self._follow_the_chief()
        return super().run()

    def _follow_the_chief(self) -> NoReturn:
        self._start = self._context.rendezvous.from_chief(_START_STEP)
        self._history = self._read_history()  # As the chief has left it.
        hooks = [progress.CallbackHook(lambda _: self._reporter.heartbeat())]
        if self._is_async:
            distribution = self._distribution
            hooks.append(step_counter.AsyncStepHook(distribution.worker, distribution.workers))
        try:
            with self._errors_explained():
                self._train_together(hooks)
            if self._setup.was_stopped_by_hook() is False:  # The chief would wait for its step.
                raise self._early_end_error()
        except nan_guard.Diverged as diverged:
            report = diverged.step, diverged.tensor, diverged.samples
            self._context.rendezvous.post(_DIVERGED, report)
        wait_to_be_ended()

    def _train(self, has_checkpoint: bool) -> None:
        if not has_checkpoint:  # With no input, this only warm-starts and saves step 0.
            self._estimator.train(self._setup.train_input_fn(self._attempt()._replace(stop=0)))
        self._context.rendezvous.post(_START_STEP, self._start)
        workers = self._distribution.workers
        saver_hook = self._saver_hook(self._record_worker_steps)
        hooks: List[tf.train.SessionRunHook] = [progress.StepTimeHook(self._reporter.warn)]
        if self._is_async:
            self._step_counter = step_counter.AsyncChiefHook(
                workers, saver_hook, self._on_async_count
            )
            hooks.append(self._step_counter)
        else:
            self._step_counter = step_counter.SyncStepCounterHook(workers)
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
        hooks = [*hooks, _WaitForPeersHook(role, self._context.rendezvous)]
        attempt = self._attempt()._replace(
            batch_at=self._batch_at, hooks=hooks, distribution=distribution
        )
        input_fn, model_fn = self._setup.train_input_fn(attempt), self._setup.model_fn(attempt)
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
            raise nan_guard.Diverged(*min(filter(None, reports)))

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
