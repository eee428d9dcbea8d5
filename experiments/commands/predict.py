"""`predict`: labels and overlays for images, folders and videos."""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Dict, Optional

from naive_student import errors, files
from naive_student.estimators.predictor import Predictor
from naive_student.experiments.commands import models
from naive_student.experiments.console import Console
from naive_student.input_fns import folders, images, video
from naive_student.input_fns.findings import Findings

_MARKER = "predictions.json"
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
    found = _inputs(errors.existing(source, "--input"), output_dir)
    _check_output(output_dir)
    predictor = models.load(model, round_name)
    classes = [entry._asdict() for entry in predictor.card.classes]
    files.write_json(output_dir / _MARKER, {"format_version": 1, "classes": classes})
    writer, findings = _Writer(predictor, output_dir, console), Findings()
    for done, (name, path) in enumerate(found.items(), 1):
        with findings.collecting():
            if path.suffix.lower() in video.SUFFIXES:
                writer.video(name, path, fps, frame_labels)
            else:
                writer.image(name, path)
                console.progress("Predicting", done, len(found))
    console.end_progress()
    console.say(
        f"Predicted {len(found) - len(findings.problems)} of {len(found)} files into {output_dir}."
    )
    findings.raise_problems()


def _inputs(source: Path, output_dir: Path) -> Dict[str, Path]:
    """Returns the files by the name that their outputs will have."""
    folder = source if source.is_dir() else source.parent
    ours = {(output_dir / name).resolve() for name in ("labels", "overlays")}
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
    files.check_folder(output_dir, "--output_dir")
    for name in ("labels", "overlays"):
        if os.path.lexists(output_dir / name) and not (output_dir / _MARKER).exists():
            raise errors.InputError(
                f"--output_dir: {output_dir / name} was not written by `predict`, and could be "
                "overwritten. Choose another folder."
            )


@dataclasses.dataclass(frozen=True)
class _Writer:
    predictor: Predictor
    output_dir: Path
    console: Console

    def image(self, name: str, path: Path) -> None:
        card = self.predictor.card
        image = images.read(path, card.upright)
        labels = self.predictor.labels(image)
        images.write_labels(self.output_dir / "labels" / f"{name}.png", labels, card.classes)
        overlay = images.overlay(image, labels, card.classes)
        images.write(self.output_dir / "overlays" / f"{name}.png", overlay, "PNG", compress_level=1)

    def video(self, name: str, path: Path, fps: Optional[float], frame_labels: bool) -> None:
        classes, info = self.predictor.card.classes, video.probe(path)
        rate = min(fps or info.fps, info.fps)
        with contextlib.ExitStack() as stack:
            add_frame = None
            for number, frame in enumerate(video.frames(path, info, fps)):
                target = self.output_dir / "overlays" / f"{name}.mp4"
                add_frame = add_frame or stack.enter_context(
                    video.writing(target, frame.shape[:2], rate)
                )
                labels = self.predictor.labels(frame)
                add_frame(images.overlay(frame, labels, classes))
                if frame_labels:
                    images.write_labels(
                        self.output_dir / "labels" / name / f"{number:06d}.png", labels, classes
                    )
                self.console.progress(
                    path.name, number + 1, max(round(info.seconds * rate), number + 2)
                )
