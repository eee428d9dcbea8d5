"""The `predict` command: writes labels and overlays, or a data set, for images and videos."""

import math
from pathlib import Path
from typing import Optional

from naive_student import errors, files, serialization
from naive_student.estimators.inference import export, feature_cache
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.cli.arguments.flags import Predict
from naive_student.experiments.console import Console
from naive_student.experiments.planning import runtime
from naive_student.experiments.prediction import (
    input_files,
    journal,
    output_layout,
    prelabel_folder,
)
from naive_student.experiments.prediction.file_predictor import FilePredictor
from naive_student.experiments.prediction.job import Job
from naive_student.experiments.store import models
from naive_student.input_fns.findings import Findings
from naive_student.output_folders import OutputFolder


def run(flags: Predict, console: Console) -> None:
    """Runs the command. A file that cannot be read does not stop the others."""
    if flags.fps is not None and not 0 < flags.fps < math.inf:
        raise errors.InputError(f"--fps must be above 0, not {flags.fps:g}.")
    source = errors.existing_path(flags.input, "--input")
    if flags.format:
        prelabel_folder.check_usable(flags.output_dir, flags.format, [source], journal.FILE)
    else:
        output_layout.check_usable(flags.output_dir)
    saved_model = models.locate(flags.model, flags.round)
    runtime.keep_freed_memory()
    predictor, findings = models.load(saved_model, None, flags.precision, console.say), Findings()
    if flags.format and not predictor.output_type.HAS_MASK:
        raise errors.InputError(
            f"--format is for masks and polygons, and {flags.model} gives one class for each "
            "image. Leave it out, and read predictions.csv."
        )
    names_frames = flags.frame_labels or bool(flags.format) or not predictor.output_type.HAS_MASK
    try:
        inputs = input_files.find(source, flags.output_dir, names_frames, findings)
    finally:
        for note in findings.notes:
            console.say(f"Note: {note}")
        for warning in findings.warnings:
            console.warn(warning)
    total = len(inputs) + len(findings.problems)

    outputs = OutputFolder(flags.output_dir)
    dataset = _start_folder(outputs, flags.format, predictor.metadata)
    file_predictor = FilePredictor(
        predictor, outputs, flags.fps, flags.frame_labels, console, dataset
    )
    with journal.opened(flags.output_dir) as done_so_far:
        job = Job(file_predictor, _model_digest(saved_model, predictor), outputs, done_so_far)
        for done, file in enumerate(inputs, 1):
            skipped_before = job.skipped
            with findings.collecting():
                job.process(file)
            # Apart, so that the time left is not estimated from files that took none.
            activity = "Predicting" if job.skipped == skipped_before else "Checking what is done"
            console.progress(activity, done, len(inputs))
        with findings.collecting():
            job.finish()
    console.end_progress()
    console.say(
        f"Predicted {job.predicted + job.skipped} of {total} files into {flags.output_dir}."
    )
    if job.skipped:
        console.say(f"Already done, and so skipped: {job.skipped}.")
    if dataset:
        console.say(f"{dataset.how_to_open} Once corrected, they are a --data_dir for `train`.")
    findings.raise_problems()


def _start_folder(
    outputs: OutputFolder, data_format: Optional[str], metadata: export.Metadata
) -> Optional[prelabel_folder.PrelabelFolder]:
    """Marks the output folder as what it is, and returns it if it is to be a data set."""
    if data_format:
        outputs.path.mkdir(parents=True, exist_ok=True)
        (outputs.path / journal.FILE).touch()  # It tells the folder from one of `suggest`.
        return prelabel_folder.PrelabelFolder(
            outputs, data_format, metadata.classes, metadata.working_size, metadata.decoding
        )
    with outputs.replacing(outputs.path / output_layout.MARKER) as temporary:
        serialization.write(temporary, output_layout.PredictionsMarker(metadata.classes))
    return None


def _model_digest(saved_model: Path, predictor: Predictor) -> str:
    """Covers the precision too, so that another one makes the outputs again."""
    digest, arithmetic = export.digest(saved_model), predictor.engine.arithmetic
    return digest if arithmetic == feature_cache.TENSORFLOW else files.digest_of(digest, arithmetic)
