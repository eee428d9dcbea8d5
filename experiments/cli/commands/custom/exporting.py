"""For `export`: copies the SavedModel of a user's own Estimator, once it has proved to load."""

from pathlib import Path

from naive_student import errors, files
from naive_student.estimators.inference import export
from naive_student.experiments.cli.arguments.flags import Export
from naive_student.experiments.console import Console
from naive_student.experiments.store import models
from naive_student.output_folders import Files, OutputFolder, copy_of

# In the order of writing. The graph comes last, as a server takes a folder that has it for whole.
_PARTS = "assets.extra", "assets", "variables", export.GRAPH_FILE


def run(flags: Export, saved_model: Path, outputs: OutputFolder, console: Console) -> None:
    """Runs the command, for an --output_dir that is new, empty or an earlier export."""
    if flags.format == "onnx":
        raise errors.InputError(
            "--format=onnx is for the image tasks. Export the SavedModel, and convert it with "
            "`python -m tf2onnx.convert --saved-model DIR --output model.onnx`."
        )
    model = models.load_signatures(saved_model)
    source = OutputFolder(saved_model)
    contents: Files = {}
    for part in _PARTS:
        contents.update(dict.fromkeys(outputs.names_below(part)))
        contents.update({name: copy_of(saved_model / name) for name in source.names_below(part)})
    files.remove_partial_files(outputs.path, "**")
    outputs.write(contents)
    console.say(
        f"Wrote a SavedModel to {flags.output_dir}, with the signatures "
        f"{', '.join(sorted(model.signatures))}."
    )
