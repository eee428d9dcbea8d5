"""The label page's live model against a random forest like ilastik's, on simulated strokes.

The painter visits 8 training images in turn, five strokes at a time, through the page's own routes.
Scores are on other images: up to 100 of --split, evenly spread. The last line is JSON.
"""

import argparse
import functools
import gzip
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import List

import accuracy
import cv2
import launch
import numpy as np
import painter
import werkzeug.test
from sklearn.ensemble import RandomForestClassifier

from naive_student.estimators.metrics import semantic_metrics
from naive_student.experiments.console import Console
from naive_student.experiments.label_page import app
from naive_student.experiments.label_page.folder import Folder
from naive_student.experiments.label_page.session import Session
from naive_student.input_fns import records
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import labeled_images

FRAMES, STROKES_PER_VISIT, TIMED_UPDATES = 8, 5, 20


class Page:
    """Sends what the browser would."""

    def __init__(self, session: Session) -> None:
        self._client = werkzeug.test.Client(app.App(session))
        self._headers = {app.HEADER: session.folder.marker.key}
        self._last_class = painter.VOID

    def paint(self, frame: str, key: str, class_id: int, pixels: np.ndarray) -> None:
        runs = [value for pixel in pixels.tolist() for value in (class_id, pixel, 1)]
        body = {"frame": frame, "kind": "paint", "key": key, "runs": runs}
        reply = self._client.post("/edit", data=json.dumps(body), headers=self._headers)
        assert reply.status_code == 200, reply.text
        self._last_class = class_id

    def guess(self, frame: str, size: tuple) -> np.ndarray:
        reply = self._client.get("/guess", query_string={"frame": frame}, headers=self._headers)
        shape = json.loads(reply.headers["X-Planes"])["size"]
        if not shape:  # With one class there is no guess, and the painter turns to another.
            return np.full(size, self._last_class, np.uint8)
        planes = np.frombuffer(gzip.decompress(reply.data), np.uint8).reshape(2, *shape)
        return images.resize_labels(planes[0], size)


class Forest:
    """30 trees on the same filter responses, at half size."""

    def __init__(self, views: list, painted: List[np.ndarray], threads: int) -> None:
        inputs, targets = [], []
        for view, labels in zip(views, painted):
            rows, columns = np.nonzero(labels != painter.VOID)
            height, width = view.filters.shape[:2]
            inputs.append(
                view.filters[rows * height // len(labels), columns * width // labels.shape[1]]
            )
            targets.append(labels[rows, columns])
        self._trees = RandomForestClassifier(30, random_state=0, n_jobs=threads)
        self._trees.fit(np.concatenate(inputs), np.concatenate(targets))

    def guess(self, view: object) -> np.ndarray:
        height, width, count = view.filters.shape
        return self._trees.predict(view.filters.reshape(-1, count)).reshape(height, width)


def labels_by(model: object, view: object) -> np.ndarray:
    return model.guess(view).labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="A data set with a test split.")
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--images", type=int, default=100, help="The most to score on.")
    parser.add_argument("--strokes", type=int, default=200, help="More only time the updates.")
    parser.add_argument("--quick", action="store_true", help="Also trains on the 200 strokes.")
    options = parser.parse_args()
    labeled = labeled_images.read(options.data, DatasetOptions(), Findings())
    train, scored = (
        records.spread([item.record for item in labeled.splits[split]], count)
        for split, count in (("train", FRAMES), (options.split, options.images))
    )
    with tempfile.TemporaryDirectory() as scratch:
        footage, folder = Path(scratch) / "footage", Folder(Path(scratch) / "labels")
        footage.mkdir()
        for number, record in enumerate(train):
            shutil.copy(record.image, footage / f"{'abcdefgh'[number]}{Path(record.image).suffix}")
        with folder.opened():
            folder.ids_for(labeled.classes)
            session = Session([footage], folder, [], None, [], Console(sys.stderr))
            session.footage.list_all(Findings())
            figures = paint(session, train, scored, options, Path(scratch))
    print(json.dumps(figures))


def paint(
    session: Session, train: list, scored: list, options: argparse.Namespace, scratch: Path
) -> dict:
    page, learner, names = Page(session), session.learner, session.footage.names()
    truths = [images.read_labels(Path(record.label)) for record in train]
    painted = [np.full_like(truth, painter.VOID) for truth in truths]
    weights, seconds, models, figures = painter.class_weights(truths), [], {}, {}
    views = [learner.view(name) for name in names]
    for number in range(max(options.strokes, 200)):
        at = number // STROKES_PER_VISIT % len(train)
        if number % STROKES_PER_VISIT == 0:
            guess = page.guess(names[at], truths[at].shape)
        stroke = painter.next_stroke(truths[at], guess, painted[at], weights)
        if stroke:
            class_id, pixels = stroke
            painted[at].ravel()[pixels] = class_id
            started = time.perf_counter()
            page.paint(names[at], str(number), class_id, pixels)
            if not 200 <= number < options.strokes - TIMED_UPDATES:  # Between, a guess a visit.
                guess = page.guess(names[at], truths[at].shape)
                seconds.append(time.perf_counter() - started)
        update_ms = round(1000 * statistics.median(seconds[-TIMED_UPDATES:]), 1)
        if number + 1 in (50, 200):
            models[f"miou_{number + 1}"] = functools.partial(labels_by, learner.model())
        if number + 1 == 200:
            forest_seconds = []
            for threads in (1, -1) * 3:
                started = time.perf_counter()
                forest = Forest(views, painted, threads)
                forest.guess(views[at])
                forest_seconds.append(time.perf_counter() - started)
            models["forest_miou_200"] = forest.guess
            figures.update(
                update_ms=update_ms,
                forest_update_ms=round(1000 * min(forest_seconds), 1),
            )
            shutil.copytree(session.folder.path, scratch / "200")
    if options.strokes > 200:
        figures[f"update_ms_{options.strokes}"] = update_ms
    count = len(session.folder.classes())
    confusions = dict.fromkeys(models, 0)
    for record in scored:
        image, truth = images.read(Path(record.image)), images.read_labels(Path(record.label))
        view = learner.view_of(
            images.resize(image, images.working_shape(image.shape, learner.side))
        )
        for name, guess_of in models.items():
            labels = cv2.resize(
                guess_of(view), truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT
            )
            confusions[name] += semantic_metrics.confusion(labels, truth, count)
    for name, confusion in confusions.items():
        figures[name] = round(
            100 * semantic_metrics.from_confusion(confusion, list(range(count)))["miou"], 1
        )
    if options.quick:
        flags = f"--data_dir={scratch}/200", f"--run_dir={scratch}/run", "--gin_file=quick.gin"
        subprocess.run(
            [*launch.COMMAND, "train", *flags, accuracy.WITHOUT_FOLDS],
            check=True,
            stdout=sys.stderr,
        )
        figures["quick_miou_200"] = accuracy.score(scratch / "run", "quick", scored)["miou"]
    return figures


if __name__ == "__main__":
    main()
