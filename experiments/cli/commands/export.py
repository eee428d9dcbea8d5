"""The `export` command: copies a model to a folder of its own, once it matches its checkpoint."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Dict, Optional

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
from naive_student.input_fns.media import tiles
from naive_student.output_folders import OutputFolder

# In the order of writing. The graph comes last, as a server takes a folder that has it for whole.
_OPTIONAL_FILES = onnx_export.FILE, models.MODEL_CARD, training_images.FILE
_FILES = (*_OPTIONAL_FILES, export.METADATA_FILE, export.GRAPH_FILE)


def run(flags: Export, console: Console) -> None:
    """Runs the command."""
    size = _parse_size(flags)
    saved_model, with_onnx = models.locate(flags.model, flags.round), flags.format == "onnx"
    if signature_model.is_export(saved_model):
        _check_output_dir(flags.output_dir, flags.model, signature_model.Metadata.FILE)
        custom_exporting.run(flags, saved_model, console)
        return
    export.Metadata.load(saved_model)
    _check_output_dir(flags.output_dir, flags.model, export.METADATA_FILE)
    if with_onnx:
        onnx_export.check(saved_model)
    predictor = Runtime().load_model(saved_model, precisions.FP32)
    reference = export_check.Reference(saved_model, predictor, console, size)
    if reference.is_checkpoint:
        reference.compare("The SavedModel", predictor.predict)
    with tempfile.TemporaryDirectory() as scratch:
        sources = {name: saved_model / name for name in _FILES}
        sources[onnx_export.FILE] = onnx_file = Path(scratch) / onnx_export.FILE
        run_and_round = models.run_of(saved_model)
        if run_and_round and not sources[models.MODEL_CARD].exists():
            sources[models.MODEL_CARD] = card = Path(scratch) / "card"
            files.write_text(card, model_card.text(*run_and_round, data_terms=None))
        if with_onnx:
            onnx_export.write(saved_model, onnx_file, size)
            reference.compare("The ONNX model", onnx_export.load(onnx_file, Runtime().thread_count))
        _copy(sources, OutputFolder(flags.output_dir))
    written = f"a SavedModel and {onnx_export.FILE}" if with_onnx else "a SavedModel"
    console.say(
        f"Wrote {written} to {flags.output_dir}. Its classes are in {export.METADATA_FILE}."
    )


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


def _check_output_dir(output_dir: Path, model: Path, metadata_file: str) -> None:
    files.check_writable_folder(output_dir, "--output_dir")
    files.check_outside(output_dir, [model], "--output_dir")
    is_export = (output_dir / metadata_file).exists()
    if output_dir.exists() and any(output_dir.iterdir()) and not is_export:
        raise errors.InputError(
            f"--output_dir: {output_dir} holds other things. Choose a new or an empty folder."
        )


def _copy(sources: Dict[str, Path], outputs: OutputFolder) -> None:
    # Checked before anything is written, so that a refusal leaves the old export whole.
    for name in _FILES:
        outputs.make_way(outputs.path / name)
    (outputs.path / "variables").mkdir(parents=True, exist_ok=True)
    for name in _OPTIONAL_FILES:  # They belong to the model that this one replaces.
        outputs.remove(outputs.path / name)
    for name, source in sources.items():
        if source.exists():
            with outputs.replacing(outputs.path / name) as temporary:
                shutil.copyfile(source, temporary)
