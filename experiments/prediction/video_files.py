"""Predicts on a video file in pieces, so that an interrupted one goes on from where it stopped.

A hidden folder holds the overlay's pieces, and a line for each with its rows and the tracker's
state. It is removed when the video is done.
"""

import contextlib
import dataclasses
import itertools
import json
from pathlib import Path
from typing import Callable, Iterator, List, Optional, Tuple

from naive_student.base import errors, files, serialization
from naive_student.base.output_folders import OutputFolder
from naive_student.estimators.inference import loaded_model, steady
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.experiments.console import Console, counted
from naive_student.experiments.prediction import clips, tables
from naive_student.input_fns.media import encoding, frames, video
from naive_student.input_fns.writers.base import Row

UNFINISHED = ".naive-student-unfinished"
FRAMES_PER_PIECE = 100

# Takes a frame, its prediction and its number. Returns the names of its pictures, and its rows.
Take = Callable[[frames.Frame, Prediction, int], Tuple[List[str], List[Row]]]


@dataclasses.dataclass
class Piece(serialization.StoredRecord):
    """What some frames have added, and the state after them."""

    FORMAT = "video_piece"

    end: int = 0
    overlay_bytes: int = 0
    state: clips.State = dataclasses.field(default_factory=clips.State)
    pictures: List[str] = dataclasses.field(default_factory=list)
    rows: List[Row] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class VideoJob:
    """One video's work.

    Attributes:
      path: The file.
      title: Names it in the tables.
      fingerprint: Of all that its outputs depend on.
      overlay: Where in `outputs` its overlay goes, if it is to have one.
      counts_all_frames: Whether frames are numbered among all, also those that --fps passes over.
      pictures: The names of those that have been written, like `rows` also before a failure.
    """

    path: Path
    title: str
    fingerprint: str
    overlay: Optional[str]
    counts_all_frames: bool
    predictor: Predictor
    options: clips.Options
    outputs: OutputFolder
    console: Console
    pictures: List[str] = dataclasses.field(default_factory=list)
    rows: List[Row] = dataclasses.field(default_factory=list)

    def run(self, take: Take) -> None:
        """Raises InputError if the file breaks off, or the overlay has been edited."""
        info, folder = video.probe(self.path), self.outputs.path / UNFINISHED / self.fingerprint
        fps = min(self.options.fps or info.fps, info.fps)
        log, pieces = folder / "pieces.jsonl", folder / "overlay.ts"
        done = self._resume(log, pieces)
        clip = clips.Clip(self.title, self.predictor, self.options, done.state)
        count, failure = done.end, None
        warm_up = min(count, steady.MEMORY * self.options.steady)
        numbers = itertools.islice(self._frame_numbers(info), count, None)
        with contextlib.closing(
            frames.read_ahead(self.path, self.options.fps, count - warm_up)
        ) as decoded:
            predicted = loaded_model.predict_frames(
                self.predictor, decoded, self.options.steady, is_live=False
            )
            try:
                for _, group in itertools.groupby(
                    itertools.islice(predicted, warm_up, None),
                    lambda pair: (pair[0].number or 0) // FRAMES_PER_PIECE,
                ):
                    first_picture, first_row = len(self.pictures), len(self.rows)
                    with encoding.Appender(pieces, fps, encoding.PIECE) as appender:
                        for frame, prediction in group:
                            pictures, rows = take(frame, prediction, next(numbers))
                            seconds = frame.seconds or 0
                            self.pictures += pictures
                            self.rows += rows + clip.follow(
                                prediction, frame.pixels.shape, count, seconds
                            )
                            if self.overlay:  # A video that starts late holds its first frame.
                                appender.add(
                                    clip.drawing(frame.pixels, prediction), seconds if count else 0
                                )
                            count += 1
                            self.console.progress(
                                self.path.name, count, max(round(info.seconds * fps), count + 1)
                            )
                    size = pieces.stat().st_size if self.overlay else 0
                    piece = Piece(
                        count,
                        size,
                        clip.state,
                        self.pictures[first_picture:],
                        self.rows[first_row:],
                    )
                    with open(log, "a") as stream:
                        stream.write(f"\n{json.dumps(serialization.as_json_value(piece))}")
            except errors.InputError as error:  # The frames so far are good, and are kept.
                failure = error
        self.rows += clip.end(count - 1) + clip.counts() if count else []
        if clip.is_tracking:  # A track's first rows come only once it has its id.
            self.rows.sort(
                key=lambda row: (
                    row[tables.CELLS][1:4] if row.get(tables.TABLE) == tables.TRACKS else []
                )
            )
        if self.overlay and count:
            with self.outputs.replacing(self.outputs.path / self.overlay, False) as temporary:
                encoding.finish(pieces, temporary, sound_of=info)
        files.remove(folder)
        with contextlib.suppress(OSError):
            folder.parent.rmdir()
        if failure and count:
            so_many = counted(count, "frame")
            kept = (
                f"The overlay of {so_many} is in {self.outputs.path / self.overlay}."
                if self.overlay
                else f"{so_many} are written."
            )
            raise errors.InputError(f"{failure.text} {kept}")
        if failure:
            raise failure

    def _resume(self, log: Path, pieces: Path) -> Piece:
        """Takes in the pieces that are done, and returns the last."""
        done = Piece()
        log.parent.mkdir(parents=True, exist_ok=True)
        with open(log, "a+", errors="replace") as stream, open(pieces, "ab") as overlay:
            stream.seek(0)
            for line in stream:
                with contextlib.suppress(ValueError, LookupError, TypeError):  # It may be torn.
                    piece = serialization.converter.structure(json.loads(line), Piece)
                    if (
                        0 < piece.end - done.end <= FRAMES_PER_PIECE
                        and piece.overlay_bytes <= overlay.tell()
                    ):
                        done = piece
                        self.pictures += piece.pictures
                        self.rows += piece.rows
            overlay.truncate(done.overlay_bytes)
        if done.end:
            self.console.say(f"{self.path.name}: going on after frame {done.end}.")
        return done

    def _frame_numbers(self, info: video.Info) -> Iterator[int]:
        if not (self.options.fps and self.counts_all_frames):
            yield from itertools.count()
        clock, clock_of_all = (
            video.frame_clock(self.path, info, fps) for fps in (self.options.fps, None)
        )
        number = 0
        for seconds in map(clock, itertools.count()):
            # A clock may stand still, as after its last frame.
            while clock_of_all(number) < min(seconds - 1e-4, clock_of_all(number + 100)):
                number += 1
            yield number
            number += 1
