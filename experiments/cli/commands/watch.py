"""`evaluate --watch`: scores each new checkpoint of several runs once, until the runs end."""

import contextlib
import dataclasses
import json
import time
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence, Set, Tuple

import gin

from naive_student import errors, files
from naive_student.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators import model_fn
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Console, percent
from naive_student.experiments.planning import planner
from naive_student.experiments.store.models import stored_plan
from naive_student.experiments.store.run_dir import RunDir
from naive_student.hooks import image_summaries
from naive_student.input_fns import records
from naive_student.input_fns.loading import pipeline

FORMAT_VERSION = 1
_POLL_SECONDS = 0.5
# For a `train` that is started at the same moment, and first checks its data.
_SECONDS_TO_APPEAR = 30


def run(run_dirs: Sequence[Path], split: str, as_json: bool, console: Console) -> None:
    runs = [RunDir(path) for path in run_dirs]
    _wait_for(runs, console)
    watcher = _Watcher(split, console)
    while True:
        # Asked first, so that a run's last checkpoint is not missed.
        any_running = any(found.is_locked() for found in runs)
        scored = [watcher.score_next(found, name) for found in runs for name in found.round_names()]
        if not any(scored):
            if not any_running:
                break
            time.sleep(_POLL_SECONDS)
    console.say(f"The runs have ended. Checkpoints scored: {len(watcher.scores)}.")
    if as_json:
        print(json.dumps({"format_version": FORMAT_VERSION, "scores": watcher.scores}, indent=1))


def _wait_for(runs: Sequence[RunDir], console: Console) -> None:
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    for found in runs:
        checkpoints.check_path(found.path, "--run_dir")
        if not found.marker.exists():
            console.say(f"Waiting for {found.path} to start.")
        while not found.marker.exists() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        if not RunDir(errors.existing_path(found.path, "--run_dir")).marker.exists():
            raise errors.InputError(
                f"--run_dir: {found.path} is not a run. Give the --run_dir of a `train`."
            )


class _Watcher:
    def __init__(self, split: str, console: Console) -> None:
        self.scores: List[Dict[str, Any]] = []
        self._split = split
        self._console = console
        self._unreadable: Set[Tuple[Path, int]] = set()

    def score_next(self, found: RunDir, name: str) -> bool:
        """Scores a round's oldest checkpoint that has no score yet.

        Returns whether there was one.
        """
        folder = found.round(name)
        ledger = folder.path / "watch" / f"{self._split}.json"
        entries = files.read_stored(ledger, FORMAT_VERSION)["scores"] if ledger.exists() else []
        finished = folder.result("train")
        if finished:
            candidates = {finished["best_step"]: folder.weights}
        else:
            candidates = {
                step: checkpoints.prefix_at_step(folder.path, step)
                for step in checkpoints.saved_steps(folder.path)
                if step
            }
        for step, prefix in candidates.items():
            try:
                version = prefix, Path(f"{prefix}.index").stat().st_mtime_ns
            except FileNotFoundError:
                continue
            if any(entry["step"] == step for entry in entries) or version in self._unreadable:
                continue
            plan, data = stored_plan(found, name)
            result = self._evaluate(found, plan, data, prefix)
            if result is None:
                self._unreadable.add(version)
                continue
            entry = {"step": step, "metrics": result}
            files.write_json(
                ledger, {"format_version": FORMAT_VERSION, "scores": [*entries, entry]}
            )
            self.scores.append({"run": str(found.path), "round": name, **entry})
            shown = ", ".join(
                f"{key} {percent(result[key])}" for key in plan.round.task.MAIN_METRICS
            )
            self._console.say(f"{found.path} {name}: step {step}, {self._split} {shown}")
            return True
        return False

    def _evaluate(
        self, found: RunDir, plan: planner.Plan, data: records.Data, prefix: Path
    ) -> Optional[Dict[str, Any]]:
        """Returns None if the checkpoint is half written, or is cleaned up before it is loaded."""
        scored = getattr(data, self._split)
        if not scored:
            raise errors.InputError(
                f"--split: {found.path} has no {self._split} images. Leave the flag out."
            )
        optimizer = plan.optimizer
        if prefix == found.round(plan.name).weights:  # It holds any target copy under plain names.
            optimizer = dataclasses.replace(optimizer, average_decay=None, copy_every=None)
        no_pictures = image_summaries.Choice((), 0, None)
        function = model_fn.ModelFn(plan.model(data), optimizer, plan.steps, no_pictures)
        estimator = estimators.build(
            function, prefix.parent / "watch", plan.runtime.session_config()
        )
        source = pipeline.eval_input(
            data, scored, plan.evaluation.batch_size, plan.round.task.USES_INSTANCES
        )
        with gin.config_scope(plan.scope), contextlib.suppress(checkpoints.DamagedCheckpoint):
            try:
                result = estimator.evaluate(source, checkpoint_path=str(prefix), name=self._split)
            except (tf.errors.OpError, ValueError) as error:
                checkpoints.read(prefix)
                raise source.failure or error from None
            return estimators.metrics_of(result)
        return None
