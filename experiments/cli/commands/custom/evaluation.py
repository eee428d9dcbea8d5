"""For `evaluate` and its --watch: scores a checkpoint with the user's own code."""

import contextlib
import dataclasses
import sys
import tempfile
from pathlib import Path
from typing import Any, Dict, Optional, Sequence, Tuple

import gin

from naive_student import errors
from naive_student.estimators.custom import signature_model
from naive_student.estimators.metrics.metric_values import Metrics, Objective
from naive_student.estimators.training import checkpoints
from naive_student.experiments.cli.arguments.flags import Evaluate
from naive_student.experiments.console import Console
from naive_student.experiments.planning import controls
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.workloads.custom.round_code import TEST, VAL, RoundCode
from naive_student.experiments.workloads.custom.workload import CustomWorkload


def run_and_round(model: Path, round_name: Optional[str]) -> Optional[Tuple[RunDir, str]]:
    """Returns what --model and --round name, or None if that is the model of an image task."""
    run = RunDir(model)
    if not run.workload.exists():
        saved_model = models.locate(model, round_name)
        if not signature_model.is_export(saved_model):
            return None
        run = RunDir(saved_model.absolute().parent.parent)
        run = run if run.workload.exists() else RunDir(run.path.parent)
        if not run.workload.exists():
            raise errors.InputError(
                f"--model: {model} is an export, which holds neither the model_fn nor the inputs. "
                "Give its run."
            )
        round_name = signature_model.read_metadata(saved_model).round
    return run, run.finished_round(round_name, "--model").path.name


def evaluate(flags: Evaluate, run: RunDir, round_name: str, console: Console) -> Dict[str, Any]:
    """Does what `evaluate` does, and returns its JSON."""
    models.check_own_precision(flags.precision)
    workload = CustomWorkload.of_run(run)
    if flags.data_dir:
        data_dir = str(errors.existing_path(flags.data_dir, "--data_dir").absolute())
        workload = CustomWorkload(dataclasses.replace(workload.record, data_dir=data_dir))
    weights = run.round(round_name).weights
    trained = run.round(round_name).train_result()
    if trained is None or trained.digest != checkpoints.digest(weights):
        raise errors.InputError(f"{weights} is damaged or missing. Run `train` again.")
    code = _stored_code(run, round_name, workload, console, flags.gin_param)
    split = flags.split or (TEST if TEST in code.input_fns else VAL)
    with tempfile.TemporaryDirectory() as scratch:
        metrics = _score(code, workload, weights, split, Path(scratch), console)
    if not flags.json:
        rows = [
            [name, code.plan.objective.formatted(value)]
            for name, value in metrics.items()
            if not isinstance(value, list)
        ]
        console.say(f"{round_name}, on {split}:")
        console.table(["metric", "value"], rows)
    return {**metrics, "format_version": 1, "split": split}


def watch(
    run: RunDir, round_name: str, prefix: Path, split: str, model_dir: Path, console: Console
) -> Tuple[Objective, Optional[Metrics]]:
    """Scores a checkpoint, or gives None if it is half written or is pruned before it is loaded."""
    workload = CustomWorkload.of_run(run)
    code = _stored_code(run, round_name, workload, console)
    with contextlib.suppress(checkpoints.DamagedCheckpoint):
        try:
            return code.plan.objective, _score(code, workload, prefix, split, model_dir, console)
        except errors.InputError:
            checkpoints.read(prefix)
            raise
    return code.plan.objective, None


def _stored_code(
    run: RunDir,
    round_name: str,
    workload: CustomWorkload,
    console: Console,
    bindings: Sequence[str] = (),
) -> RoundCode:
    with contextlib.redirect_stdout(sys.stderr):
        models.check_code(run, models.apply_stored_config(run, bindings), console.warn)
        return workload.round_code(run, controls.plan_named(round_name, workload.facts()))


def _score(
    code: RoundCode,
    workload: CustomWorkload,
    prefix: Path,
    split: str,
    model_dir: Path,
    console: Console,
) -> Metrics:
    code.check_split(split)
    recorded = workload.record.rounds[code.plan.name].eval_steps
    max_batches = code.options.eval_steps or recorded.get(split, recorded[VAL])
    # What the user's code prints must not mix with --json.
    with gin.config_scope(code.plan.scope), contextlib.redirect_stdout(sys.stderr):
        return code.evaluate(prefix, split, max_batches, model_dir, console.warn)
