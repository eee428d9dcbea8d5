"""How the machines of a cluster talk: each writes one status file in the shared run directory.

That needs no port and no clock in common. The chief's file holds its current order, and each
follower's says how far that order has got.
"""

import contextlib
import dataclasses
import os
import time
import uuid
from pathlib import Path
from typing import Dict, Generic, Iterator, Optional, Sequence, TypeVar

import naive_student
from naive_student.base import files, serialization
from naive_student.base.compat import tf
from naive_student.experiments.launch.messages import Event, Failure, Job
from naive_student.experiments.store.run_dir import RunDir

TICK_SECONDS = 0.1
SOFTWARE = f"naive-student {naive_student.__version__} on TensorFlow {tf.__version__}"
_HEARTBEAT_SECONDS = 1.0

_VARIABLE = "NAIVE_STUDENT_CACHE"


@dataclasses.dataclass(frozen=True)
class Order:
    """What the followers are to do. Each order replaces the last, and ends what that started.

    Attributes:
      id: New for each order.
      jobs: By the token of the follower that is to run each.
      wants_stacks: Whether the processes should dump their stacks, as the stage has stalled.
      is_last: Whether the run is over.
      failure: Why, if it has not ended well.
    """

    id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    jobs: Dict[str, Job] = dataclasses.field(default_factory=dict)
    wants_stacks: bool = False
    is_last: bool = False
    failure: Optional[Failure] = None


@dataclasses.dataclass(frozen=True)
class Status:
    """The fields that the outbox fills in.

    Attributes:
      token: New for each process, which tells its file from one that an earlier run has left.
      software: The versions that it runs.
      heartbeat: Rises for as long as it lives.
      event_count: Rises for as long as its stage makes progress.
    """

    token: str = ""
    software: str = ""
    heartbeat: int = 0
    event_count: int = 0


@dataclasses.dataclass(frozen=True)
class ChiefStatus(Status):
    """The current order, and the tokens of the followers whose files the chief has read."""

    known_tokens: Sequence[str] = ()
    order: Optional[Order] = None


@dataclasses.dataclass(frozen=True)
class FollowerStatus(Status):
    """A follower's answer.

    Attributes:
      order_id: That of the order which it has taken up.
      events: The messages and the failure of that order's process.
      exit_status: That process's, once it has ended.
      is_leaving: Whether the node has been asked to stop.
      is_idle: Whether it has no process.
    """

    order_id: Optional[str] = None
    events: Sequence[Event] = ()
    exit_status: Optional[int] = None
    is_leaving: bool = False
    is_idle: bool = True


_Status = TypeVar("_Status", bound=Status)


class Outbox:
    """This node's file."""

    def __init__(self, folder: Path, node: str) -> None:
        self.token = uuid.uuid4().hex
        self._path = folder / f"{node}.json"
        self._written: Optional[Status] = None

    def write(self, status: Status, event_count: int = 0) -> None:
        """Writes if `status` has changed or a heartbeat is due. A new count alone can wait."""
        heartbeat = int(time.monotonic() / _HEARTBEAT_SECONDS)
        status = dataclasses.replace(
            status, token=self.token, software=SOFTWARE, heartbeat=heartbeat
        )
        if status != self._written:
            text = serialization.encode(dataclasses.replace(status, event_count=event_count))
            files.write_text(self._path, text, durable=False)
            self._written = status


class Inbox(Generic[_Status]):
    """Another node's file.

    Attributes:
      status: As last read. It may be left over from an earlier run.
      silence: Seconds since it changed. They are counted in reads, one a tick, so that a machine
        or a disk that stands still for all is not taken for a loss.
    """

    def __init__(self, folder: Path, node: str, initial_status: _Status) -> None:
        self.status = initial_status
        self.silence = 0.0
        self._path = folder / f"{node}.json"

    def read(self) -> _Status:
        """Returns the node's newest status."""
        status = self.status
        # The file may be absent, torn by a power cut, or left by another release.
        with contextlib.suppress(ValueError, KeyError, TypeError):
            status = serialization.decode(files.read_shared(self._path) or "", type(status))
        self.silence = self.silence + TICK_SECONDS if status == self.status else 0.0
        self.status = status
        return status


@contextlib.contextmanager
def cache_in_run_dir(run: RunDir) -> Iterator[None]:
    """Keeps the cache in the run directory during the block, unless the user has placed it."""
    run.cluster.mkdir(parents=True, exist_ok=True)
    if os.environ.get(_VARIABLE):
        yield
        return
    os.environ[_VARIABLE] = str(run.cache.absolute())
    try:
        yield
    finally:
        del os.environ[_VARIABLE]
