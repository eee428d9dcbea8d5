"""Trains one round with `train_and_evaluate`, from wherever it had got to."""

import dataclasses
from typing import Any, Callable, Dict, Optional

from naive_student import errors, files
from naive_student.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.distribution.base import Distribution
from naive_student.estimators.metrics import metric_values
from naive_student.estimators.training import checkpoints, target_copy, warm_start
from naive_student.estimators.training.history import History
from naive_student.experiments import console
from naive_student.experiments.ipc.job import Again, Context
from naive_student.experiments.stages import distributed_trainer
from naive_student.experiments.workloads.images import train_inputs
from naive_student.hooks import events, nan_guard, progress, saver
from naive_student.input_fns.loading import pipeline


def run(context: Context) -> Dict[str, Any]:
    fed, distribution = train_inputs.Feed(context), distributed_trainer.distribution_of(context)
    if distribution and not context.team.is_chief:
        (start,) = context.team.gather("start", context.team.workers[:1])
        distributed_trainer.Training(context, fed, distribution, start).follow()
    training = _Training(context, fed)
    while True:
        try:
            training.carry_on(distribution)
            return training.finish()
        except nan_guard.Diverged as diverged:
            training.roll_back(diverged)
            if distribution:
                raise Again from None


class _Recorder(tf.estimator.Exporter):
    """Receives each evaluation. Stock exporters lose a best model that comes first."""

    name = "history"

    def __init__(self, record: Callable[[Dict[str, Any]], None]) -> None:
        self._record = record

    def export(
        self,
        estimator: Any,
        export_path: str,
        checkpoint_path: str,
        eval_result: Dict[str, Any],
        is_the_final_export: bool,
    ) -> None:
        self._record(eval_result)


class _Training:
    """The chief's side, or all there is."""

    def __init__(self, context: Context, fed: train_inputs.Feed) -> None:
        self._context = context
        self._feed = fed
        self._plan = context.plan
        self._reporter = context.reporter
        self._dir = context.folder.path
        self._history = History(self._dir, context.plan.metric)
        self._eval_hooks = [progress.CallbackHook(lambda _: self._reporter.beat())]
        self._together: Optional[distributed_trainer.Training] = None

    def carry_on(self, distribution: Optional[Distribution]) -> None:
        """Trains from the newest sound checkpoint until the last step or an early stop."""
        plan, steps = self._plan, self._plan.steps
        latest = checkpoints.recover(self._dir, self._reporter.warn)
        start = self._start = latest or 0
        self._history.discard_after(-1 if latest is None else latest)
        events.EventFile(self._dir / estimators.EVAL_FOLDER).discard_after(start)
        if start:
            self._reporter.say(f"{plan.name}: resuming at step {start} of {steps}.")
        hooks = [
            progress.StepTimeHook(self._reporter.warn),
            progress.CallbackHook(lambda count: self._reporter.progress(start + count, steps)),
            self._saver(),
        ]
        function = dataclasses.replace(
            self._feed.model_fn, rate_factors=self._history.rate_factors(), hooks=hooks
        )
        self._estimator = estimators.build(
            function,
            self._dir,
            plan.runtime.session_config(),
            plan.seed,
            self._warm_start() if latest is None else None,
        )
        train_input = pipeline.train_input(
            self._feed.batches,
            start,
            start if distribution else steps,
            self._history.batch_at,
            plan.runtime.input_threads,
        )
        with train_inputs.original_failures(train_input, self._feed.val):
            # A kill may have come between this checkpoint's save and its evaluation.
            if latest is not None and (self._after_save(latest) or latest == steps):
                return
            if distribution:
                if latest is None:  # With no input, this only warm-starts and saves step 0.
                    self._estimator.train(train_input)
                self._context.team.post("start", start)
                self._together = distributed_trainer.Training(
                    self._context, self._feed, distribution, start
                )
                self._together.lead(self._saver())
            else:
                self._train_alone(train_input)
        # The Estimator takes an input that runs dry for success.
        if steps not in self._history.evaluations and not self._has_stalled():
            raise errors.RunError(
                f"Round {plan.name} ended before step {steps}. Run the same command again."
            )

    def _train_alone(self, train_input: pipeline.InputFn) -> None:
        tf.estimator.train_and_evaluate(
            self._estimator,
            tf.estimator.TrainSpec(train_input, max_steps=self._plan.steps),
            tf.estimator.EvalSpec(
                self._feed.val,
                steps=None,
                name=estimators.EVAL_NAME,
                hooks=self._eval_hooks,
                exporters=_Recorder(self._record),
                throttle_secs=0,
            ),
        )

    def _saver(self) -> saver.SafeSaverHook:
        def note_workers(step: int) -> None:
            if self._together:
                self._history.add_worker_steps(step, self._start, self._together.counts)

        return saver.SafeSaverHook(
            self._dir,
            self._plan.saving.every,
            self._plan.evaluate_every,
            self._plan.steps,
            self._after_save,
            lambda: self._reporter.interrupted,
            note_workers,
        )

    def _warm_start(self) -> Optional[tf.estimator.WarmStartSettings]:
        if self._context.job.warm_start is None:
            return None
        prefix, loaded = self._feed.source()
        fresh = [name for name in self._feed.shapes if name not in loaded]
        files.write_json(
            self._dir / "warm_start.json", {"format_version": 1, "loaded": loaded, "fresh": fresh}
        )
        return warm_start.estimator_settings(prefix, loaded)

    def _record(self, result: Dict[str, Any]) -> None:
        step, found = int(result[checkpoints.GLOBAL_STEP]), estimators.metrics_of(result)
        if found["loss"] is None:
            checkpoints.set_aside(self._dir, step)
            raise nan_guard.Diverged(step, "the validation loss")
        self._history.add_evaluation(step, found)
        name = self._plan.metric
        value = metric_values.flatten(found)[name] or 0.0
        shown = f"{value:.4f}" if name == "loss" else console.percent(value)
        self._reporter.say(f"{self._plan.name}: step {step}, val {name} {shown}")

    def _has_stalled(self) -> bool:
        return self._history.should_stop_early(
            self._plan.evaluation.patience, self._plan.evaluation.min_delta
        )

    def _after_save(self, step: int) -> bool:
        """Catches up on an evaluation that is due, prunes, and returns whether to stop."""
        plan = self._plan
        due = (
            step % plan.evaluate_every == 0 or step == plan.steps
            if step
            else plan.evaluation.at_start
        )
        if due and step not in self._history.evaluations:
            prefix = str(checkpoints.prefix_at_step(self._dir, step))
            self._record(
                self._estimator.evaluate(
                    self._feed.val, None, self._eval_hooks, prefix, estimators.EVAL_NAME
                )
            )
        saved = checkpoints.saved_steps(self._dir)
        newest = saved[-plan.saving.keep :]
        # Falling back to any of the newest must find the best as it was then.
        bests = [self._history.best([other for other in saved if other <= kept]) for kept in newest]
        checkpoints.prune(self._dir, keep=[*newest, *(best for best in bests if best is not None)])
        self._context.save_record()
        return self._has_stalled()

    def roll_back(self, diverged: nan_guard.Diverged) -> None:
        options, earlier = self._plan.rolling_back, self._history.rollbacks
        samples, drawn = diverged.samples, 0
        if self._together:
            drawn = self._together.steps_drawn
            if samples and not drawn:  # The chief has seen only its share.
                whole = self._feed.batches(self._history.batch_at(diverged.step - 1))
                samples = [name.decode() for name in whole["name"]]
        batch = f", on the samples {', '.join(samples)}" if samples else ""
        what = f"{diverged.tensor} was NaN or infinite at step {diverged.step}{batch}"
        if len(earlier) >= options.max_tries or not diverged.step:
            raise errors.RunError(
                f"Round {self._plan.name} diverged, and gave up after {len(earlier)} rollbacks: "
                f"{what}. Check those samples. Then raise rollback.max_tries, or delete "
                f"{self._dir} and lower optimizer.learning_rate or set optimizer.clip_norm."
            )
        saved = checkpoints.saved_steps(self._dir)
        if earlier and len(saved) > 1 and earlier[-1].restored == saved[-1]:
            # It has failed twice from there: those weights are finite, but may be past saving.
            checkpoints.set_aside(self._dir, saved[-1])
        restored = checkpoints.recover(self._dir, self._reporter.warn) or 0
        self._history.add_rollback(
            diverged.step, diverged.tensor, samples, restored, options.rate_factor, drawn
        )
        self._reporter.warn(
            f"{self._plan.name}: {what}. Rolling back to step {restored} and skipping those "
            f"batches, at {earlier[-1].rate_factor:g} times the learning rate (try {len(earlier)} "
            f"of {options.max_tries})."
        )

    def finish(self) -> Dict[str, Any]:
        """Keeps the best weights under their plain names, without the optimizer's state."""
        last, tensors = max(self._history.evaluations), None
        while tensors is None:
            best = self._history.best(checkpoints.saved_steps(self._dir))
            if best is None:
                raise errors.RunError(
                    f"No evaluated checkpoint in {self._dir} is sound. Run the same command again."
                )
            tensors = checkpoints.read_or_set_aside(self._dir, best, self._reporter.warn)
        suffix = target_copy.SUFFIX * self._plan.optimizer.has_target
        weights = {name: tensors[name + suffix] for name in self._feed.shapes}
        prefix = self._context.folder.weights
        checkpoints.write(
            prefix, {**weights, checkpoints.GLOBAL_STEP: tensors[checkpoints.GLOBAL_STEP]}
        )
        if last < self._plan.steps:
            patience = self._plan.evaluation.patience
            self._reporter.say(
                f"{self._plan.name}: stopped early at step {last}, after {patience} evaluations "
                "without a gain."
            )
        return {
            "steps": last,
            "worker_steps": self._history.worker_steps(last),
            "best_step": best,
            "metrics": self._history.evaluations[best],
            "rollbacks": len(self._history.rollbacks),
            "digest": checkpoints.digest(prefix),
        }
