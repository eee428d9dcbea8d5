"""Records which inputs are done, so that the same `predict` command resumes.

The journal is a hidden file in --output_dir. It gains a line once all of an input's outputs are in
place, so a kill costs only the input that was in hand.
"""

import contextlib
import dataclasses
import fcntl
from pathlib import Path
from typing import IO, Dict, Iterator, List, Optional

from naive_student import files, serialization
from naive_student.estimators.tasks.prediction_writers import Row
from naive_student.experiments.prediction import output_layout
from naive_student.input_fns.formats import prelabel_manifest

FILE = ".naive-student-done"


@dataclasses.dataclass(frozen=True)
class Entry:
    """One input that is done.

    Attributes:
      source: Its path within --input.
      fingerprint: A digest of the model, the input's content and name, and the flags that matter.
      outputs: The digest of each file that it gave, by its path within --output_dir.
      rows: Its part of the files that cover all inputs, such as predictions.csv.
    """

    source: str
    fingerprint: str
    outputs: Dict[str, str]
    rows: List[Row]


class Journal:
    """The latest entry of each input."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self._entries: Dict[str, Entry] = {}
        stream.seek(0)
        for line in stream:
            # A torn line only means that its input is predicted again.
            with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
                entry = serialization.decode(line, Entry)
                self._entries[entry.source] = entry

    def entry_of(self, source: str) -> Optional[Entry]:
        """Returns what an earlier command did with the input at that path, if anything."""
        return self._entries.get(source)

    def add(self, entry: Entry) -> None:
        """Appends an entry."""
        self._stream.write(f"\n{serialization.encode(entry)}")  # The break ends any torn line.
        self._stream.flush()


@contextlib.contextmanager
def opened(output_dir: Path) -> Iterator[Journal]:
    """Yields a folder's journal, having deleted the half-written files that a kill left there."""
    with open(output_dir / FILE, "a+", encoding="utf-8", errors="replace") as stream:
        # While another `predict` holds the lock, the half-written files may be its own.
        with contextlib.suppress(OSError):
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for name in (*output_layout.OUTPUT_NAMES, prelabel_manifest.IMAGES, "instances"):
                files.remove_partial_files(output_dir / name, "**")
        with contextlib.suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(stream, fcntl.LOCK_SH)
        yield Journal(stream)
