"""Reads TF_CONFIG: which nodes there are, and which one this is."""

import json
import re
from typing import Any, List, NamedTuple, Sequence

from naive_student import errors
from naive_student.experiments.ipc.rendezvous import Node
from naive_student.experiments.planning import cluster

_WORKERS = "chief", "master", "worker"  # The first task among these is the chief.
_JOBS = (*_WORKERS, "ps", "evaluator")
_EXAMPLE = (
    '{"cluster": {"chief": ["a:2222"], "worker": ["b:2222"]}, '
    '"task": {"type": "worker", "index": 0}}'
)


class Layout(NamedTuple):
    """A cluster, as one of its nodes is told of it.

    Attributes:
      name: This node's.
      workers: The chief comes first.
      servers: The parameter servers that the mode uses.
      idle: The tasks that it has no use for. They only wait for the end.
    """

    name: str
    workers: Sequence[Node]
    servers: Sequence[Node] = ()
    idle: Sequence[Node] = ()

    @property
    def chief(self) -> str:
        return self.workers[0].name

    @property
    def followers(self) -> List[str]:
        return [node.name for node in (*self.workers[1:], *self.servers, *self.idle)]


def _refusal(cause: str) -> errors.InputError:
    return errors.InputError(f"TF_CONFIG: {cause}. It should look like {_EXAMPLE}.")


def _nodes(job: str, addresses: Any) -> List[Node]:
    if job not in _JOBS:
        raise errors.InputError(f"TF_CONFIG: there is no job '{job}'. {errors.suggest(job, _JOBS)}")
    if not isinstance(addresses, list):
        raise _refusal(f"'{job}' must be a list of addresses")
    for address in addresses:
        found = isinstance(address, str) and re.fullmatch(r"[^\s/]+:([0-9]{1,5})", address)
        if not found or not 0 < int(found[1]) < 1 << 16:
            raise _refusal(f"{json.dumps(address)} is not host:port")
    return [Node(f"{job}_{index}", address) for index, address in enumerate(addresses)]


def parse(text: str, mode: str) -> Layout:
    try:
        given = json.loads(text)
    except ValueError as error:
        raise _refusal(f"it is not JSON ({error})") from error
    if not isinstance(given, dict) or not all(
        isinstance(given.get(key), dict) for key in ("cluster", "task")
    ):
        raise _refusal("it needs a 'cluster' and a 'task'")
    jobs = {job: _nodes(job, addresses) for job, addresses in given["cluster"].items()}
    name = f"{given['task'].get('type')}_{given['task'].get('index', 0)}"
    if name.startswith("evaluator_"):  # By convention, the cluster need not list it.
        raise errors.InputError(
            "TF_CONFIG: the chief evaluates, so there is no work for an evaluator. Remove that "
            "task, or have it run `naive-student evaluate --watch`."
        )
    jobs.pop("evaluator", None)
    nodes = [node for listed in jobs.values() for node in listed]
    workers, servers = [node for job in _WORKERS for node in jobs.get(job, ())], jobs.get("ps", [])
    if name not in (node.name for node in nodes):
        raise _refusal(f"the cluster has no task {json.dumps(given['task'])}")
    if not workers or len(workers) - len(jobs.get("worker", ())) > 1:
        raise _refusal("the cluster needs one chief, or else a worker to act as it")
    addresses = [node.address for node in nodes]
    for address in addresses:
        if addresses.count(address) > 1:
            raise errors.InputError(f"TF_CONFIG: two tasks share {address}. Give each its own.")
    if mode == cluster.ALL_REDUCE:
        return Layout(name, workers, idle=servers)
    if not servers:
        raise errors.InputError(
            f"TF_CONFIG: {mode}.gin needs a 'ps' job, and the cluster has none. Add one, or use "
            "all_reduce.gin."
        )
    return Layout(name, workers, servers)
