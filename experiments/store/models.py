"""Finds the SavedModel that --model and --round name, and the run and the plan behind it."""

import logging
from pathlib import Path
from typing import Callable, List, NamedTuple, Optional, Sequence, Tuple

from naive_student.base import errors, serialization
from naive_student.base.output_folders import OutputFolder
from naive_student.estimators.inference import export, precisions
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.tasks.base import Task
from naive_student.experiments.console import Reporter
from naive_student.experiments.planning import code_digests, config, planner
from naive_student.experiments.planning.runtime import Runtime
from naive_student.experiments.store import changes
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.input_fns import records
from naive_student.input_fns.labels import file_tree

MODEL_CARD = "assets.extra/model_card.md"  # Within a SavedModel's folder.


class Choice(NamedTuple):
    """The values of --model, --round and --precision."""

    path: Path
    round: Optional[str] = None
    precision: str = precisions.AUTO

    def saved_model(self) -> Path:
        """Returns what `locate` finds."""
        return locate(self.path, self.round)


def locate(model: Path, round_name: Optional[str] = None) -> Path:
    """Returns a SavedModel's folder.

    Args:
      model: A run, a round's folder, a SavedModel, or a folder of numbered versions.
      round_name: For a run, another round than the one that it exports.
    """
    errors.existing_path(model, "--model")
    run = RunDir(model)
    if run.marker.exists():
        folder = run.finished_round(round_name, "--model")
        if export.digest(folder.saved_model) != folder.export_digest():
            raise errors.InputError(
                f"{folder.saved_model} is damaged or missing. Run `train` again to make it anew."
            )
        if not (folder.saved_model / export.GRAPH_FILE).exists():
            raise errors.InputError(
                f"--model: {folder.path} has no export. Give its model_fn a PREDICT mode, bind "
                "Workload.serving_input_receiver_fn, and run `train` again."
            )
        return folder.saved_model
    if round_name is not None:
        raise errors.InputError(
            f"--round chooses within a run, and {model} is not one. Leave it out."
        )
    folder_itself = model.parent if model.name == export.GRAPH_FILE and model.is_file() else model
    for candidate in (folder_itself, RoundDir(model).saved_model, *versions_in(model)):
        if (candidate / export.GRAPH_FILE).is_file():
            export.check_seal(candidate)
            return candidate
    raise errors.InputError(
        f"--model: {model} is neither a run nor an export. Give the --run_dir of a `train`."
    )


def versions_in(folder: Path) -> List[Path]:
    """Lists the numbered folders in one, highest first."""
    numbered = (path for path in folder.glob("*") if path.name.isdecimal() and path.is_dir())
    return sorted(numbered, key=lambda path: -int(path.name))


def load(saved_model: Path, precision: str, reporter: Reporter) -> Predictor:
    """Loads the export of an image task, in one of `precisions.CHOICES`."""
    return Runtime().load_model(saved_model, precision, reporter.say)


def check_holds_no_other(outputs: OutputFolder, metadata_file: str) -> None:
    """Accepts an empty folder, or an export of the same kind, even a half-written one."""
    is_export = (outputs.path / metadata_file).exists() or outputs.has_written(metadata_file)
    if not is_export and any(file_tree.entries(outputs.path)):
        raise errors.InputError(
            f"--output_dir: {outputs.path} holds other things. Choose a new or an empty folder."
        )


def run_of(saved_model: Path) -> Optional[Tuple[RunDir, str]]:
    """Returns the run and the name of the round that a SavedModel lies in, if it still does."""
    folder = saved_model.absolute().parent
    run = RunDir(folder.parent.parent)
    return (run, folder.name) if run.marker.exists() and folder.parent.name == "rounds" else None


def apply_stored_config(run: RunDir, bindings: Sequence[str] = ()) -> config.Config:
    """Applies a run's own config.gin with its plug-ins, and then some values of --gin_param."""
    plug_ins = config.Config(import_paths=run.read_marker().import_paths, script=run.read_script())
    return config.load([str(run.config)], bindings, plug_ins)


def check_code(
    run: RunDir, loaded: config.Config, warn: Callable[[str], None] = logging.warning
) -> None:
    """Raises InputError unless this process has the code that the run was trained with."""
    recorded = run.code_digests()
    imported = code_digests.of_modules(code_digests.modules_in(recorded), as_imported=True)
    changed = code_digests.changed(recorded, {**loaded.code, **imported})
    if changed and not code_digests.changed(recorded, loaded.code) + changes.in_modules(recorded):
        raise errors.InputError(
            f"This process has imported another version of {errors.short_list(changed)} than "
            f"{run.path} was trained with. Restart it."
        )
    changes.check(run.path, changed, loaded.accepts_changes, warn)


def stored_plan(run: RunDir, name: str) -> Tuple[planner.Plan, records.Data]:
    """Applies a run's own config.gin, and returns a round's plan and the data as recorded."""
    check_code(run, apply_stored_config(run))
    data = serialization.read(run.data, records.Data)
    return planner.plan_named(name, planner.DatasetFacts.of(data)), data


def stored_task(
    run: RunDir, name: str, bindings: Sequence[str], warn: Callable[[str], None]
) -> Optional[Task]:
    """Returns a round's task to score its export with, or None if the run's plug-ins have gone.

    The export has its own network, so an edit matters only if the task is the user's.

    Args:
      run: The run.
      name: The round's.
      bindings: Values of --gin_param, of which only `experiment.accept_changes` counts.
      warn: Hears of an accepted change.
    """
    try:
        loaded = apply_stored_config(run, [one for one in bindings if config.ACCEPT_CHANGES in one])
        facts = planner.DatasetFacts.of(serialization.read(run.data, records.Data))
        task = planner.plan_named(name, facts).round.task
    except errors.InputError:
        return None
    if planner.is_plug_in(task):
        check_code(run, loaded, warn)
    return task
