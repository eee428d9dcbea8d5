"""`predict`: labels and overlays for images, folders and videos."""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Dict, List, Optional, Sequence

import numpy as np

from naive_student import csv_tables, errors, files
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.console import Console
from naive_student.experiments.store import models
from naive_student.input_fns.datasets.coco_writer import CocoWriter
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders
from naive_student.input_fns.media import images, video
from naive_student.output_folders import OutputFolder

_MARKER = "predictions.json"
_TABLE = "predictions.csv"
_FOLDERS = ("labels", "overlays", "coco", _TABLE)
_SUFFIXES = (*images.SUFFIXES, *video.SUFFIXES)


def run(
    model: Path,
    round_name: Optional[str],
    source: Path,
    output_dir: Path,
    fps: Optional[float],
    frame_labels: bool,
    console: Console,
) -> None:
    found = _inputs(errors.existing_path(source, "--input"), output_dir)
    _check_output(output_dir)
    predictor = models.load(model, round_name)
    classes = [entry._asdict() for entry in predictor.metadata.classes]
    outputs = OutputFolder(output_dir)
    with outputs.replacing(output_dir / _MARKER) as temporary:
        files.write_json(temporary, {"format_version": 1, "classes": classes})
    coco = CocoWriter(outputs, predictor.metadata.classes)
    writer, findings = _Writer(predictor, outputs, console, coco), Findings()
    for done, (name, path) in enumerate(found.items(), 1):
        with findings.collecting():
            if path.suffix.lower() in video.SUFFIXES:
                writer.video(name, path, fps, frame_labels)
            else:
                writer.image(name, path)
                console.progress("Predicting", done, len(found))
    coco.close()
    if not predictor.output_type.HAS_MASK:
        table = csv_tables.as_csv(["name", "class", "confidence"], writer.rows)
        outputs.write_text(output_dir / _TABLE, table)
    console.end_progress()
    console.say(
        f"Predicted {len(found) - len(findings.problems)} of {len(found)} files into {output_dir}."
    )
    findings.raise_problems()


def _inputs(source: Path, output_dir: Path) -> Dict[str, Path]:
    """Returns the files by the name that their outputs will have."""
    folder = source if source.is_dir() else source.parent
    ours = {(output_dir / name).resolve() for name in _FOLDERS}
    paths = [
        path
        for path in (folders.walk(source) if source.is_dir() else [source])
        if path.suffix.lower() in _SUFFIXES and not ours.intersection(path.resolve().parents)
    ]
    if not paths:
        raise errors.InputError(
            f"--input: {source} has no image or video ({', '.join(_SUFFIXES)}). Check the path."
        )
    findings = Findings()
    named = folders.by_name(paths, folder, findings)
    findings.raise_problems()
    return named


def _check_output(output_dir: Path) -> None:
    files.check_writable_folder(output_dir, "--output_dir")
    for name in _FOLDERS:
        if os.path.lexists(output_dir / name) and not (output_dir / _MARKER).exists():
            raise errors.InputError(
                f"--output_dir: {output_dir / name} was not written by `predict`, and could be "
                "overwritten. Choose another folder."
            )


@dataclasses.dataclass(frozen=True)
class _Writer:
    predictor: Predictor
    outputs: OutputFolder
    console: Console
    coco: CocoWriter
    rows: List[Sequence] = dataclasses.field(default_factory=list)

    def _predict(
        self, name: str, image: np.ndarray, source: Optional[Path], keep_labels: bool
    ) -> np.ndarray:
        """Returns the overlay."""
        classes, found = (
            self.predictor.metadata.classes,
            self.predictor.predict(image, labels_only=True),
        )
        if not self.predictor.output_type.HAS_MASK:
            self.rows.append(
                [name, classes[found["labels"]].name, round(float(found["confidence"]), 4)]
            )
        elif keep_labels:
            path = self.outputs.path / "labels" / f"{name}.png"
            with self.outputs.replacing(path, durable=False) as temporary:
                images.write_labels(temporary, found["labels"], classes)
            if "instances" in found:
                self.coco.add(name, source or image, found)
        return self.predictor.output_type.overlay(image, found, classes)

    def image(self, name: str, path: Path) -> None:
        overlay = self._predict(
            name, images.read(path, self.predictor.metadata.upright), path, keep_labels=True
        )
        target = self.outputs.path / "overlays" / f"{name}.png"
        with self.outputs.replacing(target, durable=False) as temporary:
            images.write(temporary, overlay, "PNG", compress_level=1)

    def video(self, name: str, path: Path, fps: Optional[float], frame_labels: bool) -> None:
        info = video.probe(path)
        rate = min(fps or info.fps, info.fps)
        with contextlib.ExitStack() as stack:
            add_frame = None
            target = self.outputs.path / "overlays" / f"{name}.mp4"
            temporary = stack.enter_context(self.outputs.replacing(target, durable=False))
            for number, frame in enumerate(video.frames(path, info, fps)):
                overlay = self._predict(f"{name}/{number:06d}", frame, None, frame_labels)
                add_frame = add_frame or stack.enter_context(
                    video.writing(temporary, overlay.shape[:2], rate)
                )
                add_frame(overlay)
                self.console.progress(
                    path.name, number + 1, max(round(info.seconds * rate), number + 2)
                )
