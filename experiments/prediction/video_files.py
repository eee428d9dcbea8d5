"""Predicts on a video file in pieces, so that an interrupted one goes on from where it stopped.

A hidden folder holds the overlay's pieces, and a line for each with its rows and the tracker's
state. It is removed when the video is done.
"""

import contextlib
import dataclasses
import itertools
import json
from pathlib import Path
from typing import Callable, Iterator, List

from naive_student.base import errors, files, serialization
from naive_student.base.output_folders import OutputFolder
from naive_student.estimators.inference import loaded_model, steady
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.console import Console, counted
from naive_student.experiments.prediction import clips, journal, tables
from naive_student.experiments.prediction.output_layout import PredictedFrame
from naive_student.input_fns.media import encoding, frames, video
from naive_student.input_fns.writers.base import Row

UNFINISHED = ".naive-student-unfinished"
FRAMES_PER_PIECE = 100

# Writes a frame's own files, by its number.
Take = Callable[[PredictedFrame, int], None]


@dataclasses.dataclass
class Written:
    """The names of an input's pictures, and its rows, so far. They outlast a failure."""

    pictures: List[str] = dataclasses.field(default_factory=list)
    rows: List[Row] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Piece(Written, serialization.StoredRecord):
    """What some frames have added, and the state after them."""

    FORMAT = "video_piece"

    end: int = 0
    overlay_bytes: int = 0
    state: clips.State = dataclasses.field(default_factory=clips.State)


@dataclasses.dataclass
class VideoJob:
    """One video's work, which adds to `written`."""

    predictor: Predictor
    options: clips.Options
    outputs: OutputFolder
    console: Console
    written: Written

    def run(self, path: Path, title: str, record: journal.Input, take: Take) -> None:
        """Predicts on the frames that are not done, and writes the overlay.

        Args:
          path: The file.
          title: Names it in the tables.
          record: Has its `fingerprint`, and any `overlay`.
          take: Is given each frame, and adds to `written` too.

        Raises:
          InputError: If the file breaks off, or the overlay has been edited.
        """
        options, written = self.options, self.written
        info, folder = video.probe(path), self.outputs.path / UNFINISHED / record.fingerprint
        fps = min(options.fps or info.fps, info.fps)
        log, pieces = folder / "pieces.jsonl", folder / "overlay.ts"
        overlay = self.outputs.path / record.overlay if record.overlay else None
        done = self._resume(log, pieces)
        if done.end:
            self.console.say(f"{path.name}: going on after frame {done.end}.")
        clip = clips.Clip(title, self.predictor, options, done.state)
        count, expected_count, failure = done.end, round(info.seconds * fps), None
        warm_up = min(count, steady.MEMORY * options.steady)
        numbers = itertools.islice(self._frame_numbers(info), count, None)
        decoded = frames.read_ahead(path, options.fps, count - warm_up)
        predicted = loaded_model.predict_frames(
            self.predictor, decoded, options.steady, is_live=False
        )
        try:
            for _, group in itertools.groupby(
                itertools.islice(predicted, warm_up, None),
                lambda pair: (pair[0].number or 0) // FRAMES_PER_PIECE,
            ):
                first_picture, first_row = len(written.pictures), len(written.rows)
                with encoding.Appender(pieces, fps, encoding.PIECE) as appender:
                    for frame, prediction in group:
                        seconds = frame.seconds or 0
                        tracked = clip.follow(prediction, frame.pixels.shape, count, seconds)
                        take(PredictedFrame(frame, prediction), next(numbers))
                        written.rows += tracked
                        if overlay:  # A video that starts late holds its first frame.
                            drawing = clip.drawing(frame.pixels, prediction)
                            appender.add(drawing, seconds if count else 0)
                        count += 1
                        self.console.progress(path.name, count, max(expected_count, count + 1))
                pictures, rows = written.pictures[first_picture:], written.rows[first_row:]
                piece = Piece(pictures, rows, count, pieces.stat().st_size, clip.state)
                journal.append(log, piece)
        except errors.InputError as error:  # The frames so far are good, and are kept.
            failure = error
        finally:
            decoded.close()
        written.rows += clip.end(count - 1) + clip.counts() if count else []
        written.rows.sort(key=_order_of)
        if overlay and count:
            with self.outputs.replacing(overlay, False) as temporary:
                encoding.finish(pieces, temporary, sound_of=info)
        files.remove(folder)
        with contextlib.suppress(OSError):
            folder.parent.rmdir()
        if failure and count:
            so_many = counted(count, "frame")
            kept = (
                f"The overlay of {so_many} is in {overlay}."
                if overlay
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
                    is_next = 0 < piece.end - done.end <= FRAMES_PER_PIECE
                    if is_next and piece.overlay_bytes <= overlay.tell():
                        done = piece
                        self.written.pictures += piece.pictures
                        self.written.rows += piece.rows
            overlay.truncate(done.overlay_bytes)
        return done

    def _frame_numbers(self, info: video.Info) -> Iterator[int]:
        """In a data set, frames are numbered among all, also those that --fps passes over."""
        if not (self.options.fps and self.options.format):
            yield from itertools.count()
        clock, clock_of_all = video.Clock(info, self.options.fps), video.Clock(info, None)
        number = 0
        for seconds in map(clock, itertools.count()):
            # A clock may stand still, as after its last frame.
            while clock_of_all(number) < min(seconds - 1e-4, clock_of_all(number + 100)):
                number += 1
            yield number
            number += 1


def _order_of(row: Row) -> list:
    """Sorts the tracks by frame and id, as a track's first rows come only once it has its id."""
    return row[tables.CELLS][1:4] if row.get(tables.TABLE) == tables.TRACKS else []
