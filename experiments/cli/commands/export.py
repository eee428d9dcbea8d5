"""`export`: writes a model to a folder of its own, once it answers as its checkpoint does."""

import shutil
import tempfile
from pathlib import Path
from typing import Optional

from naive_student import errors, files
from naive_student.estimators.inference import export, onnx_export
from naive_student.experiments.console import Console
from naive_student.experiments.evaluation import export_check
from naive_student.experiments.planning import runtime
from naive_student.experiments.store import model_card, models
from naive_student.output_folders import OutputFolder


def run(
    model: Path, round_name: Optional[str], output_dir: Path, with_onnx: bool, console: Console
) -> None:
    source = models.locate(model, round_name)
    export.Metadata.load(source)
    _check_output(model, output_dir)
    if with_onnx:
        onnx_export.check(source)
    options = runtime.Runtime()
    served = options.load_model(source)
    reference = export_check.Reference(source, served, console)
    if reference.is_checkpoint:
        reference.compare("The SavedModel", served.predict)
    with tempfile.TemporaryDirectory() as scratch:
        # The graph comes last, as a server takes a folder that has it for a whole one.
        parts = {
            name: source / name
            for name in (model_card.PATH, export.METADATA_FILE, export.GRAPH_FILE)
        }
        within = models.run_of(source)
        if within and not parts[model_card.PATH].exists():
            parts[model_card.PATH] = Path(scratch) / "card"
            files.write_text(parts[model_card.PATH], model_card.text(*within, data_terms=None))
        if with_onnx:
            converted = Path(scratch) / onnx_export.FILE
            onnx_export.write(source, converted)
            reference.compare("The ONNX model", onnx_export.load(converted, options.thread_count))
            parts = {onnx_export.FILE: converted, **parts}
        outputs = OutputFolder(output_dir)
        # Checked before anything is written, so that a refusal leaves the old export whole.
        for name in (onnx_export.FILE, model_card.PATH, export.METADATA_FILE, export.GRAPH_FILE):
            outputs.make_way(output_dir / name)
        (output_dir / "variables").mkdir(parents=True, exist_ok=True)
        for name in (onnx_export.FILE, model_card.PATH):  # Of a model that this one replaces.
            outputs.remove(output_dir / name)
        for name, path in parts.items():
            if path.exists():
                with outputs.replacing(output_dir / name) as temporary:
                    shutil.copyfile(path, temporary)
    console.say(
        f"Wrote a SavedModel{f' and {onnx_export.FILE}' * with_onnx} to {output_dir}. Its classes "
        f"are in {export.METADATA_FILE}."
    )


def _check_output(model: Path, output_dir: Path) -> None:
    files.check_writable_folder(output_dir, "--output_dir")
    files.check_outside(output_dir, [model], "--output_dir")
    if (
        output_dir.exists()
        and any(output_dir.iterdir())
        and not (output_dir / export.METADATA_FILE).exists()
    ):
        raise errors.InputError(
            f"--output_dir: {output_dir} holds other things. Choose a new or an empty folder."
        )
