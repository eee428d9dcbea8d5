"""For `export`: copies the SavedModel of a user's own Estimator, once it has proved to load."""

import shutil
from pathlib import Path

from naive_student import errors, files
from naive_student.estimators.inference import export
from naive_student.experiments.cli.arguments.flags import Export
from naive_student.experiments.console import Console
from naive_student.experiments.store import models
from naive_student.output_folders import OutputFolder

_PARTS = export.GRAPH_FILE, "variables", "assets", "assets.extra"


def run(flags: Export, saved_model: Path, console: Console) -> None:
    """Runs the command, for an --output_dir that is new, empty or an earlier export."""
    if flags.format == "onnx":
        raise errors.InputError(
            "--format=onnx is for the image tasks. Export the SavedModel, and convert it with "
            "`python -m tf2onnx.convert --saved-model DIR --output model.onnx`."
        )
    model = models.load_signatures(saved_model)
    outputs = OutputFolder(flags.output_dir)
    # Checked before anything is written, so that a refusal leaves the old export whole.
    for name in _PARTS:
        outputs.make_way(outputs.path / name)
    for name in _PARTS:
        files.remove(outputs.path / name)
    # The graph comes last, as a server takes a folder that has it for whole.
    for name in reversed(_PARTS):
        for source in filter(Path.is_file, [saved_model / name, *(saved_model / name).rglob("*")]):
            with outputs.replacing(outputs.path / source.relative_to(saved_model)) as temporary:
                shutil.copyfile(source, temporary)
    console.say(
        f"Wrote a SavedModel to {flags.output_dir}, with the signatures "
        f"{', '.join(sorted(model.signatures))}."
    )
