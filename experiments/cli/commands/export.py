"""The `export` command: copies a model to a folder of its own, once it matches its checkpoint."""

import re
import tempfile
from pathlib import Path
from typing import Optional

from naive_student import errors, files
from naive_student.estimators.custom import signature_model
from naive_student.estimators.inference import export, onnx_export, precisions
from naive_student.experiments.cli.arguments.flags import Export
from naive_student.experiments.cli.commands.custom import exporting as custom_exporting
from naive_student.experiments.console import Console
from naive_student.experiments.evaluation import export_check
from naive_student.experiments.planning.runtime import Runtime
from naive_student.experiments.store import model_card, models, training_images
from naive_student.input_fns import spec
from naive_student.input_fns.formats import file_tree
from naive_student.input_fns.media import tiles
from naive_student.output_folders import Files, OutputFolder, copy_of

# In the order of writing. The graph comes last, as a server takes a folder that has it for whole.
_FILES = models.MODEL_CARD, training_images.FILE, export.METADATA_FILE, export.GRAPH_FILE


def run(flags: Export, console: Console) -> None:
    """Runs the command."""
    size, saved_model = _parse_size(flags), models.locate(flags.model, flags.round)
    files.check_writable_folder(flags.output_dir, "--output_dir")
    files.check_outside(flags.output_dir, [flags.model], "--output_dir")
    outputs = OutputFolder(flags.output_dir)
    with outputs.locked(console.say):
        if signature_model.is_export(saved_model):
            _check_holds_no_other(outputs, signature_model.Metadata.FILE)
            custom_exporting.run(flags, saved_model, outputs, console)
        else:
            export.Metadata.load(saved_model)
            _check_holds_no_other(outputs, export.METADATA_FILE)
            _export(saved_model, flags.format == "onnx", size, outputs, console)


def _export(
    saved_model: Path,
    with_onnx: bool,
    size: Optional[spec.Size],
    outputs: OutputFolder,
    console: Console,
) -> None:
    """A folder that has an ONNX model keeps one, and it is always the SavedModel's equal."""
    earlier_onnx = outputs.path / onnx_export.FILE
    if with_onnx:
        onnx_export.check(saved_model)
    elif earlier_onnx.exists() and export.digest(outputs.path) != export.digest(saved_model):
        outputs.check([onnx_export.FILE])
        with errors.prefixed(f"{earlier_onnx} is another model's, so delete it first"):
            onnx_export.check(saved_model)
        with_onnx, size = True, onnx_export.fixed_size(earlier_onnx)
    predictor = Runtime().load_model(saved_model, precisions.FP32)
    reference = export_check.Reference(saved_model, predictor, console, size)
    if reference.is_checkpoint:
        reference.compare("The SavedModel", predictor.predict)
    contents: Files = {
        name: copy_of(saved_model / name) if (saved_model / name).exists() else None
        for name in _FILES
    }
    run_and_round = models.run_of(saved_model)
    if run_and_round and not contents[models.MODEL_CARD]:
        contents[models.MODEL_CARD] = model_card.text(*run_and_round, data_terms=None)
    with tempfile.TemporaryDirectory() as scratch:
        if with_onnx:
            onnx_file = Path(scratch) / onnx_export.FILE
            onnx_export.write(saved_model, onnx_file, size)
            reference.compare("The ONNX model", onnx_export.load(onnx_file, Runtime().thread_count))
            contents = {onnx_export.FILE: copy_of(onnx_file), **contents}
        (outputs.path / "variables").mkdir(exist_ok=True)
        files.remove_partial_files(outputs.path, "**")
        outputs.write(contents)
    written = f"a SavedModel and {onnx_export.FILE}" if with_onnx else "a SavedModel"
    console.say(f"Wrote {written} to {outputs.path}. Its classes are in {export.METADATA_FILE}.")
    if earlier_onnx.exists() and not with_onnx:
        console.say(f"{earlier_onnx} is of the same model, and stays.")


def _parse_size(flags: Export) -> Optional[spec.Size]:
    if flags.size is None:
        return None
    if flags.format != "onnx":
        raise errors.InputError("--size is for the ONNX model. Add --format=onnx, or leave it out.")
    sides = re.fullmatch(r"([1-9][0-9]{0,4})[xX×]([1-9][0-9]{0,4})", flags.size.strip())
    if not sides or int(sides[1]) * int(sides[2]) > tiles.MAX_PIXELS:
        raise errors.InputError(
            f"--size cannot be '{flags.size}'. Give the height and the width, such as 360x480, "
            f"with up to {tiles.MAX_PIXELS:,} pixels in all."
        )
    return int(sides[1]), int(sides[2])


def _check_holds_no_other(outputs: OutputFolder, metadata_file: str) -> None:
    """Accepts an empty folder, or an export of the same kind, even a half-written one."""
    is_export = (outputs.path / metadata_file).exists() or outputs.has_written(metadata_file)
    if not is_export and any(file_tree.entries(outputs.path)):
        raise errors.InputError(
            f"--output_dir: {outputs.path} holds other things. Choose a new or an empty folder."
        )
