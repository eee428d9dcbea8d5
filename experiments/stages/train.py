"""Trains one round with `train_and_evaluate`, from wherever it had got to."""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Optional, Tuple

from naive_student import errors, files
from naive_student.compat import tf
from naive_student.estimators import (
    checkpoints,
    encoding,
    metrics,
    model_fn,
    target_copy,
    warm_start,
)
from naive_student.estimators.history import History
from naive_student.estimators.networks import network, pretrained
from naive_student.experiments import console, pseudo_labels, rounds
from naive_student.experiments.stages.job import Context
from naive_student.hooks import events, nan_guard, progress, saver
from naive_student.input_fns import cache, cells, pipeline


def run(context: Context) -> Dict[str, Any]:
    training = _Training(context)
    while True:
        try:
            training.carry_on()
            return training.finish()
        except nan_guard.Diverged as diverged:
            training.roll_back(diverged)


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


@contextlib.contextmanager
def _original_failures(*inputs: pipeline.InputFn) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise next((source.failure for source in inputs if source.failure), error) from None


class _Training:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._plan = plan = context.plan
        self._reporter = context.reporter
        self._dir = context.folder.path
        self._history = History(self._dir, plan.metric)
        data, with_instances = context.data, plan.round.task.USES_INSTANCES
        self._model_fn = model_fn.ModelFn(
            plan.model(data),
            plan.optimizer,
            plan.steps,
            plan.pictures,
            method=plan.method,
            labeled=plan.round.batch_counts[0],
            teachers=[context.run.round(name).saved_model for name in context.job.teachers],
        )
        self._shapes = self._model_fn.model.outline().shapes
        features = self._frozen_features()
        pseudo = data.unlabeled if plan.method.READS_UNLABELED else []
        if plan.round.teacher:
            pseudo = pseudo_labels.as_records(context.folder, data, plan.labeling.keep_share)
        scores = functools.partial(pseudo_labels.read_scores, context.folder)
        self._batches = plan.batches(data, pseudo, features, scores)
        self._val = pipeline.eval_input(
            data, data.val, plan.evaluation.batch_size, with_instances, features
        )
        self._eval_hooks = [progress.CallbackHook(lambda _: self._reporter.beat())]
        if features:
            self._encode_all(features)

    def _frozen_features(self) -> Optional[cells.Features]:
        model = self._model_fn.model
        stride = model.network.backbone.frozen_stride()
        if not stride:
            return None
        latest = checkpoints.recover(self._dir, self._reporter.warn)
        if latest is None and self._context.job.warm_start is None:
            raise errors.InputError(
                f"Round {self._plan.name} has a frozen backbone, and no weights for it. Set "
                "Round.warm_start_from."
            )
        if latest is None:
            prefix, loaded = self._source()
        else:
            prefix, loaded = checkpoints.at_step(self._dir, latest), {n: n for n in self._shapes}
        stored = checkpoints.read(prefix)
        weights = {name: stored[theirs] for name, theirs in loaded.items()}
        encoder = encoding.Encoder(model, weights, self._plan.runtime.session_config())
        return cells.Features(stride, encoding.Store(str(encoding.key(model, weights)), encoder))

    def _encode_all(self, features: cells.Features) -> None:
        """Fills the cache ahead of training, where it can be shown and interrupted."""
        views, upright = list(self._batches.views()), self._context.data.upright
        total = len(views) + self._val.numbers[1]
        for done in range(total):
            self._reporter.beat()
            if done < len(views):
                record, view = views[done]
                image = cache.read_image(Path(record.image), upright)
                features.of(image[:, ::-1] if view.mirrored else image, view.zoom)
            else:
                self._val.make_batch(done - len(views))
            self._reporter.progress(done + 1, total, "encoding")

    def carry_on(self) -> None:
        """Trains from the newest sound checkpoint until the last step or an early stop."""
        plan, steps = self._plan, self._plan.steps
        latest = checkpoints.recover(self._dir, self._reporter.warn)
        start = latest or 0
        self._history.forget_after(-1 if latest is None else latest)
        events.EventFile(self._dir / model_fn.EVAL_FOLDER).forget_after(start)
        if start:
            self._reporter.say(f"{plan.name}: resuming at step {start} of {steps}.")
        hook = saver.SafeSaverHook(
            self._dir,
            plan.saving.every,
            plan.evaluate_every,
            steps,
            self._after_save,
            lambda: self._reporter.interrupted,
        )
        chief_hooks = [
            progress.StepTimeHook(self._reporter.warn),
            progress.CallbackHook(lambda count: self._reporter.progress(start + count, steps)),
            hook,
        ]
        self._estimator = dataclasses.replace(
            self._model_fn, rate_factors=self._history.rate_factors(), chief_hooks=chief_hooks
        ).estimator(
            self._dir,
            plan.runtime.session_config(),
            plan.seed,
            self._warm_start() if latest is None else None,
        )
        train_input = pipeline.train_input(
            self._batches, start, steps, self._history.batch_at, plan.runtime.input_threads
        )
        with _original_failures(train_input, self._val):
            # A kill may have come between this checkpoint's save and its evaluation.
            if latest is not None and (self._after_save(latest) or latest == steps):
                return
            tf.estimator.train_and_evaluate(
                self._estimator,
                tf.estimator.TrainSpec(train_input, max_steps=steps),
                tf.estimator.EvalSpec(
                    self._val,
                    steps=None,
                    name=model_fn.EVAL_NAME,
                    hooks=self._eval_hooks,
                    exporters=_Recorder(self._record),
                    throttle_secs=0,
                ),
            )
        # The Estimator takes an input that runs dry for success.
        if steps not in self._history.evaluations and not self._has_stalled():
            raise errors.RunError(
                f"Round {plan.name} ended before step {steps}. Run the same command again."
            )

    def _source(self) -> Tuple[Path, Dict[str, str]]:
        """Returns the checkpoint to start from, and its name for each variable to load."""
        options, prefix, scope = self._plan.round, Path(str(self._context.job.warm_start)), None
        if options.warm_start_from == rounds.PRETRAINED:
            checkpoints.check_path(files.cache_dir(), "NAIVE_STUDENT_CACHE")
            prefix, scope = (
                pretrained.as_checkpoint(options.network.backbone, prefix),
                network.BACKBONE,
            )
        theirs = {name: tuple(shape) for name, shape in tf.train.list_variables(str(prefix))}
        return prefix, self._plan.warm_start.plan(self._shapes, theirs, str(prefix), scope)

    def _warm_start(self) -> Optional[tf.estimator.WarmStartSettings]:
        if self._context.job.warm_start is None:
            return None
        prefix, loaded = self._source()
        fresh = [name for name in self._shapes if name not in loaded]
        files.write_json(
            self._dir / "warm_start.json", {"format_version": 1, "loaded": loaded, "fresh": fresh}
        )
        return warm_start.estimator_settings(prefix, loaded)

    def _record(self, result: Dict[str, Any]) -> None:
        step, found = int(result[checkpoints.STEP]), model_fn.metrics_of(result)
        if found["loss"] is None:
            checkpoints.set_aside(self._dir, step)
            raise nan_guard.Diverged(step, "the validation loss")
        self._history.add_evaluation(step, found)
        name = self._plan.metric
        value = metrics.flatten(found)[name] or 0.0
        shown = f"{value:.4f}" if name == "loss" else console.percent(value)
        self._reporter.say(f"{self._plan.name}: step {step}, val {name} {shown}")

    def _has_stalled(self) -> bool:
        return self._history.has_stalled(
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
            prefix = str(checkpoints.at_step(self._dir, step))
            self._record(
                self._estimator.evaluate(
                    self._val, None, self._eval_hooks, prefix, model_fn.EVAL_NAME
                )
            )
        saved = checkpoints.steps_in(self._dir)
        newest = saved[-plan.saving.keep :]
        # Falling back to any of the newest must find the best as it was then.
        bests = [self._history.best([other for other in saved if other <= kept]) for kept in newest]
        checkpoints.prune(self._dir, keep=[*newest, *(best for best in bests if best is not None)])
        self._context.save_record()
        return self._has_stalled()

    def roll_back(self, diverged: nan_guard.Diverged) -> None:
        options, earlier = self._plan.rolling_back, self._history.rollbacks
        batch = f", on the samples {', '.join(diverged.samples)}" if diverged.samples else ""
        what = f"{diverged.tensor} was NaN or infinite at step {diverged.step}{batch}"
        if len(earlier) >= options.max_tries or not diverged.step:
            raise errors.RunError(
                f"Round {self._plan.name} diverged, and gave up after {len(earlier)} rollbacks: "
                f"{what}. Check those samples. Then raise rollback.max_tries, or delete "
                f"{self._dir} and lower optimizer.learning_rate or set optimizer.clip_norm."
            )
        saved = checkpoints.steps_in(self._dir)
        if earlier and len(saved) > 1 and earlier[-1].restored == saved[-1]:
            # It has failed twice from there: those weights are finite, but may be past saving.
            checkpoints.set_aside(self._dir, saved[-1])
        restored = checkpoints.recover(self._dir, self._reporter.warn) or 0
        self._history.add_rollback(
            diverged.step, diverged.tensor, diverged.samples, restored, options.rate_factor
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
            best = self._history.best(checkpoints.steps_in(self._dir))
            if best is None:
                raise errors.RunError(
                    f"No evaluated checkpoint in {self._dir} is sound. Run the same command again."
                )
            tensors = checkpoints.read_or_set_aside(self._dir, best, self._reporter.warn)
        suffix = target_copy.SUFFIX * self._plan.optimizer.has_target
        weights = {name: tensors[name + suffix] for name in self._shapes}
        prefix = self._context.folder.weights
        checkpoints.write(prefix, {**weights, checkpoints.STEP: tensors[checkpoints.STEP]})
        if last < self._plan.steps:
            patience = self._plan.evaluation.patience
            self._reporter.say(
                f"{self._plan.name}: stopped early at step {last}, after {patience} evaluations "
                "without a gain."
            )
        return {
            "steps": last,
            "best_step": best,
            "metrics": self._history.evaluations[best],
            "rollbacks": len(self._history.rollbacks),
            "digest": checkpoints.digest(prefix),
        }
