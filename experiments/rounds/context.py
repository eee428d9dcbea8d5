"""What one call of a stage works with: its plan, its folder, and its place among the workers.

Workers pass values to one another through files in a shared folder.
"""

import dataclasses
import io
import os
import time
from pathlib import Path
from typing import Any, Dict, Generic, List, Mapping, Optional, Sequence, Type, TypeVar

import numpy as np

from naive_student.base import errors, files, serialization
from naive_student.experiments.console import Reporter
from naive_student.experiments.planning import gin_internals, unused_bindings
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.experiments.store.stage_records import StageRecord

_POLL_SECONDS = 0.02

_Value = TypeVar("_Value")


@dataclasses.dataclass(frozen=True)
class Node:
    """A task of the cluster, by a name such as 'worker_1', and its 'host:port'."""

    name: str = ""
    address: str = ""


@dataclasses.dataclass(frozen=True)
class Role:
    """One process's place in the cluster. By default it is the chief, and alone.

    Attributes:
      node: The name of the node that it runs for.
      workers: The chief comes first.
      servers: The parameter servers.
      mode: How they train: one of `cluster.MODES`.
      rendezvous_dir: New for each attempt at a stage.
    """

    node: str = ""
    workers: Sequence[Node] = (Node(),)
    servers: Sequence[Node] = ()
    mode: str = ""
    rendezvous_dir: Path = Path()

    @property
    def worker_index(self) -> Optional[int]:
        """Its place among the workers, or None for a parameter server."""
        names = [worker.name for worker in self.workers]
        return names.index(self.node) if self.node in names else None

    @property
    def is_chief(self) -> bool:
        """Whether it is the worker that saves, evaluates and decides."""
        return self.worker_index == 0

    @property
    def is_server(self) -> bool:
        """Whether it is a parameter server."""
        return self.worker_index is None

    @property
    def peers(self) -> List[Node]:
        """All the other workers and servers."""
        return [peer for peer in (*self.workers, *self.servers) if peer.name != self.node]

    def shard(self, items: Sequence[_Value]) -> Sequence[_Value]:
        """Returns this worker's share of some work."""
        return items[self.worker_index :: len(self.workers)]


ALONE = Role()


@dataclasses.dataclass(frozen=True)
class Topic(Generic[_Value]):
    """Something that each process may post once, and the type of its value."""

    name: str
    value_type: Any


class Rendezvous:
    """One process's access to the shared folder."""

    def __init__(self, role: Role, reporter: Reporter) -> None:
        self._role = role
        self._reporter = reporter

    def post(self, topic: Topic[_Value], value: _Value) -> None:
        """Leaves a value for the peers, if there are any."""
        if self._role.peers:
            text = serialization.encode(value, topic.value_type)
            files.write_text(self._path(topic, self._role.node), text, durable=False)

    def peek(self, topic: Topic[_Value], node: Node) -> Optional[_Value]:
        """Returns what a node has posted, or None if it has not yet."""
        text = files.read_shared(self._path(topic, node.name))
        return serialization.decode(text, topic.value_type) if text else None

    def gather(self, topic: Topic[_Value], nodes: Sequence[Node]) -> List[_Value]:
        """Waits for each node's value. It sends no heartbeat, so the watchdog ends a vain wait."""
        values = []
        for node in nodes:
            value = self.peek(topic, node)
            while value is None:
                self._wait()
                value = self.peek(topic, node)
            values.append(value)
        return values

    def from_chief(self, topic: Topic[_Value]) -> _Value:
        """Waits for the chief's value."""
        return self.gather(topic, self._role.workers[:1])[0]

    def post_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Leaves arrays for one peer to take, under a name that nothing else has."""
        with files.replacing(self._role.rendezvous_dir / f"{name}.npz", durable=False) as temporary:
            stream = io.BytesIO()
            np.savez(stream, **arrays)
            temporary.write_bytes(stream.getvalue())

    def take_arrays(self, name: str) -> Dict[str, np.ndarray]:
        """Waits for the arrays of that name, as `gather` does, and deletes their file."""
        path = self._role.rendezvous_dir / f"{name}.npz"
        while path.name not in os.listdir(path.parent):  # Listing gets past NFS's cache.
            self._wait()
        with np.load(path) as stored:
            arrays = dict(stored)
        files.remove(path)
        return arrays

    def _wait(self) -> None:
        if self._reporter.interrupted:
            raise errors.Interrupted
        time.sleep(_POLL_SECONDS)

    def _path(self, topic: Topic, node_name: str) -> Path:
        return self._role.rendezvous_dir / f"{topic.name}.{node_name}.json"


class Relay(Reporter):
    """Passes all but progress on to another reporter, and is interrupted when that one is."""

    def __init__(self, listener: Reporter) -> None:
        self._listener = listener

    @property
    def interrupted(self) -> bool:  # type: ignore[override]
        return self._listener.interrupted

    def say(self, text: str) -> None:
        self._listener.say(text)

    def warn(self, text: str) -> None:
        self._listener.warn(text)

    def heartbeat(self) -> None:
        self._listener.heartbeat()


@dataclasses.dataclass
class Context:
    """The arguments of `label`, `fit` or `score`, with the type of that stage's record."""

    record_type: Type[StageRecord]
    plan: Plan
    folder: RoundDir
    teachers: Sequence[RoundDir]
    reporter: Reporter
    role: Role
    warm_start: Optional[Path] = None

    def __post_init__(self) -> None:
        self.folder.path.mkdir(parents=True, exist_ok=True)
        for name in self.plan.READ_ONLY_BY_USERS_CODE:
            gin_internals.forget_calls(name)
        self.rendezvous = Rendezvous(self.role, self.reporter)
        # A run writes one first, with what the stage depends on and the time of earlier attempts.
        self.record = record = self.folder.read_record(self.record_type) or self.record_type({})
        self._clock_zero = time.monotonic() - record.seconds
        self._cpu_zero = time.process_time() - record.cpu_seconds

    def progress(self, activity: str, done: int, total: int) -> None:
        """Reports how far one of the round's activities is."""
        self.reporter.progress(f"{self.plan.name}: {activity}", done, total)

    def save_record(self, result: Any = None) -> None:
        """Notes the time spent so far. With a result, this marks the stage as done."""
        if not self.role.is_chief:
            return
        if result is not None:
            operative_config = self.folder.path / f"operative_{self.record.STAGE}.gin"
            files.write_text(operative_config, unused_bindings.operative_config(self.plan))
        seconds, cpu = time.monotonic() - self._clock_zero, time.process_time() - self._cpu_zero
        self.folder.write_record(
            dataclasses.replace(self.record, result=result, seconds=seconds, cpu_seconds=cpu)
        )
