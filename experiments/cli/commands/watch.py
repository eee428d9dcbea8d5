"""`evaluate --watch`: a continuous evaluator, which follows `train` commands until they end.

It scores each new checkpoint in their run directories once.
"""

import contextlib
import dataclasses
import json
import time
from pathlib import Path
from typing import Dict, List, Optional, Sequence, Set, Tuple

import gin

from naive_student import errors, serialization
from naive_student.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.metrics.metric_values import Metrics, Objective
from naive_student.estimators.model_fn import ModelFn
from naive_student.estimators.networks import network
from naive_student.estimators.training import checkpoints, target_copy
from naive_student.estimators.training.history import StepMetrics
from naive_student.experiments.cli.arguments.flags import Watch
from naive_student.experiments.cli.commands.custom import evaluation as custom_evaluation
from naive_student.experiments.console import Console
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RoundDir, RunDir, round_of, twin_name
from naive_student.hooks import image_summaries
from naive_student.input_fns import records
from naive_student.input_fns.loading import pipeline

_FOLDER = "watch"
_WHOLE = "whole.ckpt"
_POLL_SECONDS = 0.5
# For a `train` that is started at the same moment, and first checks its data.
_SECONDS_TO_APPEAR = 30


@dataclasses.dataclass(frozen=True)
class WatchScores(serialization.StoredRecord):
    """watch/<split>.json in a round's folder: the checkpoints that have been scored."""

    FORMAT = "watch"

    scores: Sequence[StepMetrics]


@dataclasses.dataclass(frozen=True)
class _NewScore:
    run: Path
    round: str
    step: int
    metrics: Metrics


def run(flags: Watch, console: Console) -> None:
    """Runs the command."""
    runs = [RunDir(path) for path in flags.run_dir]
    _wait_for_runs(runs, console)
    watcher = _Watcher(flags.split, console)
    while True:
        # Asked first, so that a run's last checkpoint is not missed.
        any_running = any(run_dir.is_locked() for run_dir in runs)
        scored = [
            watcher.score_next(run_dir, name)
            for run_dir in runs
            for name in _models_to_score(run_dir, flags.split)
        ]
        if not any(scored):
            if not any_running:
                break
            time.sleep(_POLL_SECONDS)
    console.say(f"The runs have ended. Checkpoints scored: {len(watcher.new_scores)}.")
    if flags.json:
        scores = serialization.converter.unstructure(watcher.new_scores)
        print(json.dumps({"format_version": 1, "scores": scores}, indent=1))


def _wait_for_runs(runs: Sequence[RunDir], console: Console) -> None:
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    for run_dir in runs:
        checkpoints.check_path(run_dir.path, "--run_dir")
        if not run_dir.marker.exists():
            console.say(f"Waiting for {run_dir.path} to start.")
        while not run_dir.marker.exists() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        errors.existing_path(run_dir.path, "--run_dir")
        if not run_dir.marker.exists():
            raise errors.InputError(
                f"--run_dir: {run_dir.path} is not a run. Give the --run_dir of a `train`."
            )


def _models_to_score(run_dir: RunDir, split: str) -> List[str]:
    """Lists a run's rounds. Where those train on every label, 'val' is scored by their twins."""
    names = run_dir.round_names()
    if split != "val" or not names or not run_dir.data.exists():
        return names
    fold_count = len(serialization.read(run_dir.data, records.Data).folds)
    twins = [twin_name(name, fold) for name in names for fold in range(fold_count)]
    return twins or names


def _checkpoints_by_step(folder: RoundDir) -> Dict[int, Path]:
    result = folder.train_result()
    if result:
        return {result.best_step: folder.weights}
    steps = checkpoints.saved_steps(folder.path)
    return {step: checkpoints.prefix_at_step(folder.path, step) for step in steps if step}


def _with_frozen_weights(prefix: Path, folder: RoundDir, of_round: RoundDir) -> Path:
    """Returns a copy of a checkpoint with the frozen backbone that training has left out of it.

    Args:
      prefix: The checkpoint.
      folder: Its round's or its twin's, which gets the copy.
      of_round: The round's, which keeps the backbone.
    """
    tensors = checkpoints.read(prefix)
    source = of_round.weights if of_round.train_result() else of_round.frozen_weights
    if checkpoints.files_of(source):
        for name, value in checkpoints.read(source).items():
            if name.startswith(f"{network.BACKBONE}/"):
                tensors[name] = tensors[name + target_copy.SUFFIX] = value
    (folder.path / _FOLDER).mkdir(exist_ok=True)
    checkpoints.write(folder.path / _FOLDER / _WHOLE, tensors)
    return folder.path / _FOLDER / _WHOLE


class _Watcher:
    def __init__(self, split: str, console: Console) -> None:
        self.new_scores: List[_NewScore] = []
        self._split = split
        self._console = console
        self._unreadable: Set[Tuple[Path, int]] = set()  # A prefix, and when it was written.

    def score_next(self, run_dir: RunDir, round_name: str) -> bool:
        """Scores a round's oldest checkpoint that has no score, and returns whether it has one."""
        folder = run_dir.round(round_name)
        path = folder.path / _FOLDER / f"{self._split}.json"
        scores = serialization.read(path, WatchScores).scores if path.exists() else []
        for step, prefix in _checkpoints_by_step(folder).items():
            try:
                version = prefix, Path(f"{prefix}.index").stat().st_mtime_ns
            except FileNotFoundError:
                continue
            if any(score.step == step for score in scores) or version in self._unreadable:
                continue
            if run_dir.workload.exists():
                objective, metrics = custom_evaluation.watch(
                    run_dir, round_name, prefix, self._split, path.parent, self._console
                )
                shown = [objective]
            else:
                plan, data = models.stored_plan(run_dir, round_of(round_name))
                if round_name != plan.name:
                    data = data.of_twin(int(folder.path.name))
                metrics = self._evaluate(run_dir, folder, plan, data, prefix)
                shown = list(map(Objective.of_task, plan.round.task.MAIN_METRICS))
            if metrics is None:
                self._unreadable.add(version)
                continue
            serialization.write(path, WatchScores([*scores, StepMetrics(step, metrics)]))
            self.new_scores.append(_NewScore(run_dir.path, round_name, step, metrics))
            main = ", ".join(f"{one.metric} {one.formatted(metrics[one.metric])}" for one in shown)
            self._console.say(f"{run_dir.path} {round_name}: step {step}, {self._split} {main}")
            return True
        return False

    def _evaluate(
        self, run_dir: RunDir, folder: RoundDir, plan: Plan, data: records.Data, prefix: Path
    ) -> Optional[Metrics]:
        """Returns None if the checkpoint is half written, or is pruned before it is loaded."""
        split = getattr(data, self._split)
        if not split:
            raise errors.InputError(
                f"--split: {run_dir.path} has no {self._split} images. Leave the flag out."
            )
        optimizer, of_round = plan.optimizer, run_dir.round(plan.name)
        if prefix == folder.weights:  # It holds any target copy under plain names.
            optimizer = dataclasses.replace(optimizer, average_decay=None, copy_every=None)
        no_summaries = image_summaries.Choice((), 0, None)
        model_fn = ModelFn(plan.model(data), optimizer, plan.steps, no_summaries)
        estimator = estimators.build(model_fn, prefix.parent / _FOLDER, plan.session_config())
        input_fn = pipeline.eval_input(
            data, split, plan.evaluation.batch_size, plan.round.task.USES_INSTANCES
        )
        with gin.config_scope(plan.scope), contextlib.suppress(checkpoints.DamagedCheckpoint):
            if prefix != of_round.weights and plan.model(data).network.backbone.frozen_stride():
                prefix = _with_frozen_weights(prefix, folder, of_round)
            try:
                result = estimator.evaluate(input_fn, checkpoint_path=str(prefix), name=self._split)
            except (tf.errors.OpError, ValueError) as error:
                checkpoints.read(prefix)
                raise input_fn.failure or error from None
            finally:
                checkpoints.remove(folder.path / _FOLDER / _WHOLE)
            return estimators.metrics_of(result)
        return None
