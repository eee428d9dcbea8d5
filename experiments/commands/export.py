"""`export`: writes a model to a folder of its own, once it answers as its checkpoint does."""

import shutil
import tempfile
from pathlib import Path
from typing import Optional

from naive_student import errors, files
from naive_student.estimators import export, onnx_export
from naive_student.estimators.predictor import Predictor
from naive_student.experiments import agreement, model_card, runtime
from naive_student.experiments.commands import models
from naive_student.experiments.console import Console
from naive_student.output_folders import OutputFolder


def run(
    model: Path, round_name: Optional[str], output_dir: Path, with_onnx: bool, console: Console
) -> None:
    source = models.locate(model, round_name)
    export.Card.load(source)
    _check_output(model, output_dir)
    if with_onnx:
        onnx_export.check(source)
    options = runtime.Runtime()
    served = Predictor(source, options.session_config())
    reference = agreement.Reference(source, served, console)
    if reference.is_checkpoint:
        reference.compare("The SavedModel", served.predict)
    with tempfile.TemporaryDirectory() as scratch:
        # The graph comes last, as a server takes a folder that has it for a whole one.
        parts = {name: source / name for name in (model_card.PATH, export.CARD, export.GRAPH)}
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
        for name in (onnx_export.FILE, model_card.PATH, export.CARD, export.GRAPH):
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
        f"are in {export.CARD}."
    )


def _check_output(model: Path, output_dir: Path) -> None:
    files.check_folder(output_dir, "--output_dir")
    files.check_outside(output_dir, [model], "--output_dir")
    if (
        output_dir.exists()
        and any(output_dir.iterdir())
        and not (output_dir / export.CARD).exists()
    ):
        raise errors.InputError(
            f"--output_dir: {output_dir} holds other things. Choose a new or an empty folder."
        )
