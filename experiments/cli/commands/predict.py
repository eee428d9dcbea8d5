"""The `predict` command: writes labels and overlays, or a data set, for images and videos."""

import math
from pathlib import Path

from naive_student import errors, files
from naive_student.estimators.inference import export, feature_cache
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.cli.arguments.flags import Predict
from naive_student.experiments.console import Console
from naive_student.experiments.planning import runtime
from naive_student.experiments.prediction import input_files, output_layout, prelabel_folder
from naive_student.experiments.prediction.file_predictor import FilePredictor
from naive_student.experiments.prediction.job import Job
from naive_student.experiments.store import models
from naive_student.input_fns.findings import Findings
from naive_student.output_folders import Conflict, OutputFolder


def run(flags: Predict, console: Console) -> None:
    """Runs the command. A file that cannot be read does not stop the others."""
    if flags.fps is not None and not 0 < flags.fps < math.inf:
        raise errors.InputError(f"--fps must be above 0, not {flags.fps:g}.")
    source = errors.existing_path(flags.input, "--input")
    files.check_writable_folder(flags.output_dir, "--output_dir")
    if flags.format:  # Its images would later be read with the source's.
        files.check_outside(flags.output_dir, [source], "--output_dir")
    saved_model = models.locate(flags.model, flags.round)
    runtime.keep_freed_memory()
    predictor, findings = models.load(saved_model, None, flags.precision, console.say), Findings()
    has_masks = predictor.output_type.HAS_MASK
    if flags.format and not has_masks:
        raise errors.InputError(
            f"--format is for masks and polygons, and {flags.model} gives one class for each "
            "image. Leave it out, and read predictions.csv."
        )

    outputs = OutputFolder(flags.output_dir)
    with outputs.locked(console.say):
        layout = _layout(outputs, flags, predictor)
        file_predictor = FilePredictor(predictor, layout, flags.fps, flags.frame_labels, console)
        job = Job(file_predictor, _model_digest(saved_model, predictor), layout, console)
        try:
            names_frames = file_predictor.frame_labels or not has_masks
            inputs = input_files.find(source, flags.output_dir, names_frames, findings)
            if flags.format:
                prelabel_folder.check_holds_none(flags.output_dir, (each.path for each in inputs))
            job.plan(inputs, findings)
        finally:
            for note in findings.notes:
                console.say(f"Note: {note}")
            for warning in findings.warnings:
                console.warn(warning)
        job.run(findings)
    console.end_progress()
    console.say(
        f"Predicted {job.predicted + job.skipped} of {len(inputs)} files into {flags.output_dir}."
    )
    if job.skipped:
        console.say(f"Already done, and so skipped: {job.skipped}.")
    kept = sorted({name for names in job.catalog.kept.values() for name in names})
    if isinstance(layout, prelabel_folder.PrelabelFolder):
        if kept:
            console.say(f"Corrected, and so kept: {len(kept)} ({errors.short_list(kept)}).")
        console.say(f"{layout.how_to_open} Once corrected, they are a --data_dir for `train`.")
    else:  # Whoever reads these files would take them for the model's answer.
        findings.problems += [Conflict(flags.output_dir / name).text for name in kept]
    findings.raise_problems()


def _layout(outputs: OutputFolder, flags: Predict, predictor: Predictor) -> output_layout.Layout:
    """Refuses a folder that holds something else."""
    metadata = predictor.metadata
    if not flags.format:
        return output_layout.PlainLayout(outputs, metadata.classes, predictor.output_type)
    prelabel_folder.check_usable(outputs.path, flags.format)
    return prelabel_folder.PrelabelFolder(
        outputs, flags.format, metadata.classes, metadata.decoding
    )


def _model_digest(saved_model: Path, predictor: Predictor) -> str:
    """Covers the precision too, so that another one makes the outputs again."""
    digest, arithmetic = export.digest(saved_model), predictor.engine.arithmetic
    return digest if arithmetic == feature_cache.TENSORFLOW else files.digest_of(digest, arithmetic)
