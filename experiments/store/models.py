"""Finds the SavedModel that --model and --round mean."""

from pathlib import Path
from typing import Optional, Tuple

from naive_student import errors, serialization
from naive_student.estimators.inference import export
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.planning import config, controls, planner
from naive_student.experiments.planning.runtime import Runtime
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.input_fns import records


def locate(model: Path, round_name: Optional[str]) -> Path:
    """Takes a run, a round's folder, a SavedModel, or a folder of numbered versions."""
    errors.existing_path(model, "--model")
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
    beside = [model.parent] * (model.name == export.GRAPH_FILE)
    for candidate in (model, *beside, RoundDir(model).saved_model, *versions):
        if (candidate / export.GRAPH_FILE).is_file():
            return candidate
    raise errors.InputError(
        f"--model: {model} is neither a run nor an export. Give the --run_dir of a `train`."
    )


def stored_plan(run: RunDir, name: str) -> Tuple[planner.Plan, records.Data]:
    """Applies a run's own configuration, and returns a round's plan and the data as recorded."""
    config.load([str(run.config)], import_paths=run.import_paths())
    data = serialization.read(run.data, records.Data)
    return controls.plan_named(name, planner.DatasetSize.of(data)), data


def run_of(saved_model: Path) -> Optional[Tuple[RunDir, str]]:
    """Returns the run and the round that a SavedModel lies in, if it still does."""
    folder = saved_model.absolute().parent
    run = RunDir(folder.parent.parent)
    return (run, folder.name) if run.marker.exists() and folder.parent.name == "rounds" else None


def load(model: Path, round_name: Optional[str]) -> Predictor:
    return Runtime().load_model(locate(model, round_name))
