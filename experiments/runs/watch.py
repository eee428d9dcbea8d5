"""`evaluate --watch`: a continuous evaluator, which follows `train` commands until they end.

It scores each new checkpoint in their run directories once.
"""

import dataclasses
import time
from pathlib import Path
from typing import Dict, List, Sequence, Set, Tuple

from naive_student.base import errors, serialization
from naive_student.base.migrations import JsonObject
from naive_student.estimators.training import checkpoints
from naive_student.estimators.training.history import StepMetrics
from naive_student.experiments.console import Console
from naive_student.experiments.rounds import kinds
from naive_student.experiments.rounds.base import Workload
from naive_student.experiments.store.run_dir import RoundDir, RunDir

_POLL_SECONDS = 0.5
# For a `train` that is started at the same moment, and first checks its data.
_SECONDS_TO_APPEAR = 30


@dataclasses.dataclass(frozen=True)
class WatchScores(serialization.StoredRecord):
    """watch/<split>.json in a round's folder: the checkpoints that have been scored."""

    FORMAT = "watch"

    scores: Sequence[StepMetrics]


def watch(runs: Sequence[RunDir], split: str, console: Console) -> JsonObject:
    """Does what `api.watch` does."""
    _wait_for_runs(runs, console)
    watcher = _Watcher(split, console)
    while True:
        # Asked first, so that a run's last checkpoint is not missed.
        any_running = any(run_dir.is_locked() for run_dir in runs)
        scored = [watcher.score_next(run_dir) for run_dir in runs]
        if not any(scored):
            if not any_running:
                break
            time.sleep(_POLL_SECONDS)
    console.say(f"The runs have ended. Checkpoints scored: {len(watcher.new_scores)}.")
    return {"format_version": 1, "scores": watcher.new_scores}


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


def _checkpoints_by_step(folder: RoundDir) -> Dict[int, Path]:
    result = folder.train_result()
    if result:
        return {result.best_step: folder.weights}
    steps = checkpoints.saved_steps(folder.path)
    return {step: checkpoints.prefix_at_step(folder.path, step) for step in steps if step}


class _Watcher:
    def __init__(self, split: str, console: Console) -> None:
        self.new_scores: List[JsonObject] = []
        self._split = split
        self._console = console
        self._unreadable: Set[Tuple[Path, int]] = set()  # A prefix, and when it was written.

    def score_next(self, run: RunDir) -> bool:
        """Scores one more checkpoint of each of a run's models, and says if there was any."""
        folders = [run.round(name) for name in run.round_names()]
        if not folders:
            return False
        workload = kinds.of_run(run).stored_in(run)
        # Where the rounds train on every label, 'val' is scored by their fold models.
        folds = range(workload.facts().folds if self._split == "val" else 0)
        folders = [folder.fold_model(fold) for folder in folders for fold in folds] or folders
        return sum(self._score_oldest(run, workload, folder) for folder in folders) > 0

    def _score_oldest(self, run: RunDir, workload: Workload, folder: RoundDir) -> bool:
        path = folder.watch / f"{self._split}.json"
        scores = serialization.read(path, WatchScores).scores if path.exists() else []
        for step, prefix in _checkpoints_by_step(folder).items():
            try:
                version = prefix, Path(f"{prefix}.index").stat().st_mtime_ns
            except FileNotFoundError:
                continue
            if any(score.step == step for score in scores) or version in self._unreadable:
                continue
            try:
                metrics, shown = workload.score_checkpoint(
                    run, folder, prefix, self._split, self._console
                )
            except checkpoints.DamagedCheckpoint:
                self._unreadable.add(version)
                continue
            serialization.write(path, WatchScores([*scores, StepMetrics(step, metrics)]))
            name = folder.path.relative_to(folder.of_round.path.parent).as_posix()
            self.new_scores.append(
                {"run": str(run.path), "round": name, "step": step, "metrics": metrics}
            )
            main = ", ".join(f"{one.metric} {one.formatted(metrics[one.metric])}" for one in shown)
            self._console.say(f"{run.path} {name}: step {step}, {self._split} {main}")
            return True
        return False
