"""The processes of one attempt at a stage, which leave notes for each other in a shared folder."""

import json
import time
from pathlib import Path
from typing import Any, Callable, Iterable, List, NamedTuple, Optional, Sequence, TypeVar

from naive_student import files

_POLL_SECONDS = 0.02

Item = TypeVar("Item")


class Node(NamedTuple):
    """A task of the cluster, by a name such as 'worker_1', and its 'host:port'."""

    name: str
    address: str


class Team:
    """One process's view. Alone, it is the chief of a team of one.

    Attributes:
      workers: The chief comes first.
      servers: The parameter servers.
      worker: This process's place among the workers, or None for a server.
    """

    def __init__(
        self,
        name: str,
        workers: Sequence[Sequence[str]],
        servers: Sequence[Sequence[str]],
        folder: Path,
        while_waiting: Callable[[], None],
    ) -> None:
        self.name = name
        self.workers = [Node(*node) for node in workers] or [Node(name, "")]
        self.servers = [Node(*node) for node in servers]
        names = [node.name for node in self.workers]
        self.worker = names.index(name) if name in names else None
        self._folder = folder
        self._while_waiting = while_waiting

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    @property
    def others(self) -> List[Node]:
        return [node for node in (*self.workers, *self.servers) if node.name != self.name]

    def shard(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.worker :: len(self.workers)]

    def post(self, topic: str, value: Any = True) -> None:
        if self.others:
            files.write_json(self._folder / f"{topic}.{self.name}.json", value, durable=False)

    def peek(self, topic: str, node: Node) -> Optional[Any]:
        text = files.read_shared(self._folder / f"{topic}.{node.name}.json")
        return text and json.loads(text)

    def gather(self, topic: str, nodes: Iterable[Node]) -> List[Any]:
        """Waits without a sign of life, so that the watchdog ends a wait that nobody answers."""
        found = []
        for node in nodes:
            value = self.peek(topic, node)
            while value is None:
                self._while_waiting()
                time.sleep(_POLL_SECONDS)
                value = self.peek(topic, node)
            found.append(value)
        return found

    def from_chief(self, topic: str, find: Callable[[], Any]) -> Any:
        """Returns what `find` gives on the chief, which must be plain values."""
        if not self.is_chief:
            return self.gather(topic, self.workers[:1])[0]
        value = find()
        self.post(topic, value)
        return value
