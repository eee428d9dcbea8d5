"""Runs `train` commands side by side, each on its own cores or GPU."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, List, Sequence, Tuple

from naive_student.experiments.launch import resources

# The parent's module path is passed on whole, as it is to a stage.
_BOOTSTRAP = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop(1)); "
    "from naive_student.experiments.stages import process; process.end_with_parent(); "
    "from naive_student.experiments.cli import main; main.run()"
)


class Slots:
    """The commands end with this process."""

    def __init__(self, count: int) -> None:
        self._free = resources.divide(count, "--parallel")
        self._busy: List[Tuple[subprocess.Popen, resources.Share, Any]] = []

    @property
    def has_room(self) -> bool:
        return bool(self._free)

    @property
    def is_idle(self) -> bool:
        return not self._busy

    def start(self, words: Sequence[str], log: Path, tag: Any) -> None:
        slot = self._free.pop(0)
        with open(log, "ab") as output:
            child = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOTSTRAP, json.dumps(sys.path), *words],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **slot.environment, "TF_CONFIG": ""},
                # So that Ctrl-C reaches only us, and a stop is never taken for a crash.
                start_new_session=True,
            )
        slot.confine(child.pid)
        self._busy.append((child, slot, tag))

    def wait(self) -> Tuple[Any, int]:
        """Returns the tag and the exit status of the next command to end."""
        while True:
            for entry in self._busy:
                child, slot, tag = entry
                if child.poll() is not None:
                    child.communicate()
                    self._busy.remove(entry)
                    self._free.append(slot)
                    return tag, child.returncode
            time.sleep(0.1)

    def stop(self) -> None:
        """Has each command save, and waits for that."""
        for child, _, _ in self._busy:
            child.terminate()
        while self._busy:
            self.wait()
