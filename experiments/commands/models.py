"""Finds the SavedModel that --model and --round mean."""

from pathlib import Path
from typing import Optional

from naive_student import errors
from naive_student.estimators import export
from naive_student.estimators.predictor import Predictor
from naive_student.experiments.run_dir import RoundDir, RunDir
from naive_student.experiments.runtime import Runtime


def locate(model: Path, round_name: Optional[str]) -> Path:
    """Takes a run, a round's folder, a SavedModel, or a folder of numbered versions."""
    errors.existing(model, "--model")
    run = RunDir(model)
    if run.marker.exists():
        folder = run.finished_round(round_name, "--model")
        result = folder.result("score")
        if result is None or export.digest(folder.saved_model) != result["digest"]:
            raise errors.InputError(
                f"{folder.saved_model} is damaged or missing. Run `train` again to make it anew."
            )
        return folder.saved_model
    if round_name is not None:
        raise errors.InputError(
            f"--round chooses within a run, and {model} is not one. Leave it out."
        )
    versions = sorted(
        (path for path in model.glob("*") if path.name.isdecimal()),
        key=lambda path: -int(path.name),
    )
    beside = [model.parent] * (model.name == export.GRAPH)
    for candidate in (model, *beside, RoundDir(model).saved_model, *versions):
        if (candidate / export.GRAPH).is_file():
            return candidate
    raise errors.InputError(
        f"--model: {model} is neither a run nor an export. Give the --run_dir of a `train`."
    )


def load(model: Path, round_name: Optional[str]) -> Predictor:
    return Predictor(locate(model, round_name), Runtime().session_config())
