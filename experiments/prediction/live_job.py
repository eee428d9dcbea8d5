"""`predict` on a live input. Rows and the overlay reach the disk frame by frame.

Each command is one more video in the folder, named by its source and its start, and only appends.
"""

import contextlib
import re
import time
from pathlib import Path
from typing import IO, Any, Dict, Sequence

from naive_student.base import errors, files
from naive_student.base.output_folders import Conflict, OutputFolder
from naive_student.estimators.inference import loaded_model
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.console import Console, counted
from naive_student.experiments.prediction import clips, input_files, journal, output_layout, tables
from naive_student.experiments.prediction.output_layout import PredictedFrame
from naive_student.input_fns.media import encoding, images, live
from naive_student.input_fns.writers import predictions
from naive_student.input_fns.writers.base import Row

_REPORT_SECONDS = 15
_USUAL_FPS = 25


def predict(
    predictor: Predictor,
    source: live.Source,
    output_dir: Path,
    options: clips.Options,
    console: Console,
) -> Dict[str, Any]:
    """Does what `api.predict` does, until the input or --seconds ends, or until Ctrl-C."""
    if options.format:
        raise errors.InputError("--format is for files. Record the input first, or leave it out.")
    outputs, reader, count = OutputFolder(output_dir), live.Reader(source, console.warn), 0
    with outputs.locked(console.say), contextlib.ExitStack() as stack:
        recorder = _Recorder(predictor, outputs, source, options, stack)
        arriving = reader.frames(options.fps, options.seconds)
        stack.callback(arriving.close)
        predicted = loaded_model.predict_frames(predictor, arriving, options.steady, is_live=True)
        reported_at = time.monotonic()
        with contextlib.suppress(KeyboardInterrupt):  # It is how a live input is ended.
            for frame, prediction in predicted:
                if not count:
                    console.say(f"Predicting on {source.name} into {output_dir}. Ctrl-C ends it.")
                recorder.add(PredictedFrame(frame, prediction), count)
                count += 1
                if time.monotonic() > reported_at + _REPORT_SECONDS:
                    reported_at = time.monotonic()
                    so_far = counted(count, "frame")
                    console.say(f"{frame.seconds:.0f} s: {so_far}, {reader.dropped} dropped.")
                    recorder.write_chart()
    console.say(
        f"Predicted {counted(count, 'frame')} into {output_dir}, and dropped {reader.dropped} to "
        "keep up."
    )
    return {"output_dir": str(output_dir), "predicted": count, "dropped": reader.dropped}


class _Recorder:
    """Writes one command's outputs. It writes nothing before the first frame."""

    def __init__(
        self,
        predictor: Predictor,
        outputs: OutputFolder,
        source: live.Source,
        options: clips.Options,
        stack: contextlib.ExitStack,
    ) -> None:
        """Refuses a folder that holds anything but the same model's live outputs."""
        self._outputs, self._options, self._stack = outputs, options, stack
        self._classes = predictor.metadata.classes
        self._layout = output_layout.PlainLayout(outputs, predictor, options)
        has_other_classes = self._layout.has_other_classes()
        if has_other_classes or (outputs.path / journal.FILE).exists():
            whose = "a model with other classes" if has_other_classes else "files"
            raise errors.InputError(
                f"--output_dir: {outputs.path} holds the predictions of {whose}. Choose another."
            )
        name = re.sub(r"[^\w.-]+", "_", source.name.rpartition("/")[2])
        stem = name + time.strftime("_%Y-%m-%d_%H-%M-%S")
        while (outputs.path / output_layout.LIVE_MARKER / stem).exists():
            stem += "_"
        self._stem, self._has_masks = stem, predictor.output_type.HAS_MASK
        self._clip = clips.Clip(stem, predictor, options, clips.State())
        self._timeline = tables.Timeline(stem, self._classes)
        self._streams: Dict[str, IO[str]] = {}
        self._earlier_counts = b""
        self._number = 0

    def add(self, frame: PredictedFrame, number: int) -> None:
        """Takes the next frame."""
        seconds, self._number = frame.seconds or 0, number
        name = input_files.frame_name(self._stem, number)
        rows = self._clip.follow(frame.prediction, frame.pixels.shape, number, seconds)
        if not number:
            self._start()
        if self._has_masks:
            areas = output_layout.measure_areas(name, frame, self._classes)
            self._append(output_layout.AREAS, output_layout.areas_as_csv([areas], self._classes))
            self._timeline.add_areas(seconds, areas[output_layout.AREAS_KEY])
        else:
            index = self._layout.index(self._layout.summary(name, frame))
            self._append(predictions.TABLE, str(index[predictions.TABLE]))
        if self._options.frame_labels and self._has_masks:
            label = self._outputs.path / "labels" / f"{name}.png"
            images.write_labels(label, frame.prediction["labels"], self._classes)
        self._add_rows(rows)
        if self._options.overlay:
            self._overlay.add(self._clip.drawing(frame.pixels, frame.prediction), seconds)

    def write_chart(self) -> None:
        """Draws the time so far, unless the user has edited the chart."""
        if self._has_masks:
            chart = tables.as_chart([self._timeline])
            with contextlib.suppress(Conflict):
                self._outputs.write({tables.CHART: chart}, durable=False)

    def _start(self) -> None:
        folder = self._outputs.path
        self._layout.start()
        files.write_text(folder / output_layout.LIVE_MARKER / self._stem, "", durable=False)
        if self._options.overlay:
            path = folder / output_layout.OVERLAYS / f"{self._stem}.mp4"
            path.parent.mkdir(exist_ok=True)
            appender = encoding.Appender(path, self._options.fps or _USUAL_FPS, encoding.GROWING)
            self._overlay = self._stack.enter_context(appender)
        if self._clip.is_tracking:
            self._append(tables.TRACKS, tables.as_csv([], tables.TRACKS))
            path = folder / tables.MOT / f"{self._stem}.txt"
            path.parent.mkdir(exist_ok=True)
            self._mot = self._stack.enter_context(path.open("x"))
        if self._options.line:
            self._append(tables.CROSSINGS, tables.as_csv([], tables.CROSSINGS))
            counts = folder / tables.COUNTS
            self._earlier_counts = counts.read_bytes() if counts.exists() else b""
            self._write_counts()
        self._stack.callback(self._end)

    def _end(self) -> None:
        self._add_rows(self._clip.end(self._number))
        self.write_chart()
        for stream in self._streams.values():
            stream.close()

    def _add_rows(self, rows: Sequence[Row]) -> None:
        if tables.cells_of(rows, tables.TRACKS):
            self._append(tables.TRACKS, tables.as_csv(rows, tables.TRACKS))
            self._mot.write(tables.as_mot(rows))
            self._mot.flush()
        if tables.cells_of(rows, tables.CROSSINGS):
            self._append(tables.CROSSINGS, tables.as_csv(rows, tables.CROSSINGS))
            self._timeline.add_crossings(rows)
            self._write_counts()

    def _write_counts(self) -> None:
        table = tables.as_csv(self._clip.counts(), tables.COUNTS)
        header, _, body = table.encode().partition(b"\n")
        with files.replacing(self._outputs.path / tables.COUNTS, durable=False) as temporary:
            temporary.write_bytes((self._earlier_counts.rstrip(b"\n") or header) + b"\n" + body)

    def _append(self, name: str, table: str) -> None:
        """Appends a table's rows to a file in one write, and its header if the file is new."""
        if name not in self._streams:
            path = self._outputs.path / name
            self._streams[name] = path.open(
                "a", encoding="utf-8", errors="backslashreplace", newline=""
            )
        stream = self._streams[name]
        stream.write(table.partition("\n")[2] if stream.tell() else table)
        stream.flush()
