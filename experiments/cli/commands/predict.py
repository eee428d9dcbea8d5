"""The `predict` command: writes labels and overlays for images, folders and videos."""

import contextlib
import dataclasses
import math
import os
from pathlib import Path
from typing import Dict, Sequence

import numpy as np

from naive_student import errors, files, serialization
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.tasks import prediction_writers
from naive_student.experiments.cli.arguments.flags import Predict
from naive_student.experiments.console import Console
from naive_student.experiments.store import models
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders
from naive_student.input_fns.media import images, video
from naive_student.output_folders import OutputFolder

_MARKER = "predictions.json"
_OVERLAYS = "overlays"
_OUTPUT_NAMES = (*prediction_writers.OUTPUT_NAMES, _OVERLAYS)
_SUFFIXES = (*images.SUFFIXES, *video.SUFFIXES)


@dataclasses.dataclass(frozen=True)
class PredictionsMarker(serialization.StoredRecord):
    """predictions.json, which says what the ids in the labels mean."""

    FORMAT = "predictions"

    classes: Sequence[spec.Class]


def run(flags: Predict, console: Console) -> None:
    """Runs the command. A file that cannot be read does not stop the others."""
    if flags.fps is not None and not 0 < flags.fps < math.inf:
        raise errors.InputError(f"--fps must be above 0, not {flags.fps:g}.")
    paths = _input_files(errors.existing_path(flags.input, "--input"), flags.output_dir)
    _check_output_dir(flags.output_dir)
    predictor, outputs = models.load(flags.model, flags.round), OutputFolder(flags.output_dir)
    with outputs.replacing(flags.output_dir / _MARKER) as temporary:
        serialization.write(temporary, PredictionsMarker(predictor.metadata.classes))
    files_predictor, findings = _FilePredictor(predictor, outputs), Findings()
    for done, (name, path) in enumerate(paths.items(), 1):
        with findings.collecting():
            if path.suffix.lower() in video.SUFFIXES:
                files_predictor.predict_video(name, path, flags, console)
            else:
                files_predictor.predict_image(name, path)
                console.progress("Predicting", done, len(paths))
    files_predictor.writer.close()
    console.end_progress()
    succeeded = len(paths) - len(findings.problems)
    console.say(f"Predicted {succeeded} of {len(paths)} files into {flags.output_dir}.")
    findings.raise_problems()


def _input_files(source: Path, output_dir: Path) -> Dict[str, Path]:
    """Returns the files by the name that their outputs will have. Earlier outputs are no input."""
    output_paths = {(output_dir / name).resolve() for name in _OUTPUT_NAMES}
    paths = [
        path
        for path in (folders.walk(source) if source.is_dir() else [source])
        if path.suffix.lower() in _SUFFIXES
        and not output_paths.intersection(path.resolve().parents)
    ]
    if not paths:
        raise errors.InputError(
            f"--input: {source} has no image or video ({', '.join(_SUFFIXES)}). Check the path."
        )
    findings = Findings()
    paths_by_name = folders.by_name(paths, source if source.is_dir() else source.parent, findings)
    findings.raise_problems()
    return paths_by_name


def _check_output_dir(output_dir: Path) -> None:
    files.check_writable_folder(output_dir, "--output_dir")
    for name in _OUTPUT_NAMES:
        if os.path.lexists(output_dir / name) and not (output_dir / _MARKER).exists():
            raise errors.InputError(
                f"--output_dir: {output_dir / name} was not written by `predict`, and could be "
                "overwritten. Choose another folder."
            )


class _FilePredictor:
    """Predicts on one file at a time, and writes its labels and its overlay."""

    def __init__(self, predictor: Predictor, outputs: OutputFolder) -> None:
        self._predictor = predictor
        self._outputs = outputs
        self.writer = predictor.output_type.WRITER(outputs, predictor.metadata.classes)

    def predict_image(self, name: str, path: Path) -> None:
        image = images.read(path, self._predictor.metadata.decoding)
        overlay = self._predict(name, image, path, with_masks=True)
        overlay_path = self._outputs.path / _OVERLAYS / f"{name}.png"
        with self._outputs.replacing(overlay_path, durable=False) as temporary:
            images.write(temporary, overlay, "PNG", compress_level=1)

    def predict_video(self, name: str, path: Path, flags: Predict, console: Console) -> None:
        info = video.probe(path)
        fps = min(flags.fps or info.fps, info.fps)
        overlay_path = self._outputs.path / _OVERLAYS / f"{name}.mp4"
        with contextlib.ExitStack() as stack:
            temporary = stack.enter_context(self._outputs.replacing(overlay_path, durable=False))
            add_frame = None
            for number, frame in enumerate(video.frames(path, info, flags.fps)):
                overlay = self._predict(f"{name}/{number:06d}", frame, frame, flags.frame_labels)
                if add_frame is None:
                    add_frame = stack.enter_context(
                        video.writing(temporary, overlay.shape[:2], fps)
                    )
                add_frame(overlay)
                console.progress(path.name, number + 1, max(round(info.seconds * fps), number + 2))

    def _predict(
        self, name: str, image: np.ndarray, source: prediction_writers.Source, with_masks: bool
    ) -> np.ndarray:
        """Returns the overlay."""
        predictor = self._predictor
        prediction = predictor.predict(image, labels_only=True)
        self.writer.add(name, source, prediction, with_masks)
        return predictor.output_type.overlay(image, prediction, predictor.metadata.classes)
