"""The nodes' files in the run directory. Each node writes its own, and reads those of others.

They need no port and no clock in common. Every file has its writer's `token`, which is new for
each process, and a `beat` that rises for as long as it lives.
"""

import json
import time
import uuid
from pathlib import Path
from typing import Any, Dict

import naive_student
from naive_student import files
from naive_student.compat import tf

TICK_SECONDS = 0.1
_BEAT_SECONDS = 1.0

State = Dict[str, Any]


class Outbox:
    def __init__(self, folder: Path, name: str) -> None:
        self.token = uuid.uuid4().hex
        self.software = f"naive-student {naive_student.__version__} on TensorFlow {tf.__version__}"
        self._path = folder / f"{name}.json"
        self._written: Any = None

    def write(self, news: State, **details: Any) -> None:
        """Writes when the `news` have changed or a beat is due. The `details` go along."""
        latest = int(time.monotonic() / _BEAT_SECONDS), json.dumps(news)
        if latest != self._written:
            header = {"token": self.token, "software": self.software, "beat": latest[0]}
            files.write_json(self._path, {**header, **news, **details}, durable=False)
            self._written = latest


class Inbox:
    """Another node's file.

    Attributes:
      state: As last read. It may be left over from an earlier run.
      silence: Seconds since it changed. They are counted in reads, one a tick, so that a machine
        or a disk that stands still for all is not taken for a loss.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self.state: State = {}
        self.silence = 0.0
        self._path = folder / f"{name}.json"

    def read(self) -> State:
        try:
            state = json.loads(files.read_shared(self._path) or "")
        except ValueError:  # Absent, or torn by a power cut.
            state = self.state
        self.silence = self.silence + TICK_SECONDS if state == self.state else 0.0
        self.state = state
        return state
