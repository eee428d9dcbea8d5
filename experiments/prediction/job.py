"""Goes through the inputs of `predict`, and skips those that the journal shows to be done."""

import contextlib
from pathlib import Path
from typing import List, Set

from naive_student import errors, files
from naive_student.estimators.tasks.prediction_writers import Row
from naive_student.experiments.prediction import input_files
from naive_student.experiments.prediction.file_predictor import FilePredictor
from naive_student.experiments.prediction.input_files import InputFile
from naive_student.experiments.prediction.journal import Entry, Journal
from naive_student.output_folders import OutputFolder

_VERSION = 2  # Of the outputs and the rows. Inputs that were done under another are done again.


class Job:
    """One `predict` command's work.

    Attributes:
      predicted: How many files it has predicted on.
      skipped: How many it has found done.
    """

    def __init__(
        self, predictor: FilePredictor, model_digest: str, outputs: OutputFolder, journal: Journal
    ) -> None:
        self.predicted = self.skipped = 0
        self._predictor, self._model_digest = predictor, model_digest
        self._outputs, self._journal = outputs, journal
        self._rows: List[Row] = []
        self._current_outputs: Set[str] = set()

    def process(self, file: InputFile) -> None:
        """Makes sure that a file has its outputs, or raises InputError."""
        fingerprint = self._fingerprint(file)
        earlier = self._journal.entry_of(file.relative_path)
        rows: List[Row] = []
        try:
            if earlier and earlier.fingerprint == fingerprint:
                rows += earlier.rows  # An edited output does not drop its input from the tables.
                if self._outputs.are_intact(earlier.outputs):
                    self._current_outputs.update(earlier.outputs)
                    self.skipped += 1
                    return
                rows.clear()
            with self._outputs.recording() as written:
                self._predictor.predict(file, rows)
        finally:
            self._rows += rows
        self._current_outputs.update(written)
        # Frames' labels stay where none were asked for this time.
        if earlier and (self._predictor.frame_labels or not input_files.is_video(file.path)):
            self._remove_outdated(earlier)
        self._journal.add(Entry(file.relative_path, fingerprint, written, rows))
        self.predicted += 1

    def finish(self) -> None:
        """Writes the files that cover all inputs, the skipped ones too."""
        self._predictor.write_tables(self._rows)

    def _fingerprint(self, file: InputFile) -> str:
        video_flags = self._predictor.fps, self._predictor.frame_labels
        flags = video_flags if input_files.is_video(file.path) else ()
        return files.digest_of(self._model_digest, _digest(file.path), file.name, flags, _VERSION)[
            :32
        ]

    def _remove_outdated(self, earlier: Entry) -> None:
        """Deletes what an input gave before and gives no more, such as frames past its new end."""
        for name in set(earlier.outputs) - self._current_outputs:
            with contextlib.suppress(errors.InputError):  # An edited file stays.
                self._outputs.remove(self._outputs.path / name)


def _digest(path: Path) -> str:
    try:
        path.stat()
        if not path.is_file():  # Reading a pipe might never end.
            raise errors.InputError(f"{path} is not a regular file. Replace or remove it.")
        with contextlib.suppress(OSError):  # It uses the cache, which `predict` can do without.
            return files.digest_input(path)
        return files.digest_files([path])
    except OSError as error:
        raise errors.InputError(
            f"{path} cannot be read ({error.strerror}). Replace or remove it."
        ) from error
