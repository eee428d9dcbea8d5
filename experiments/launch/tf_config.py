"""Reads and checks the TF_CONFIG variable: which nodes a cluster has, and which one this is."""

import json
import os
import re
from typing import Any, List, NamedTuple, Optional, Sequence

from naive_student.base import errors
from naive_student.experiments.console import Console
from naive_student.experiments.planning import cluster
from naive_student.experiments.rounds.context import Node

_WORKER_JOBS = "chief", "master", "worker"  # The first task among these is the chief.
_JOBS = (*_WORKER_JOBS, "ps", "evaluator")
_EXAMPLE = (
    '{"cluster": {"chief": ["a:2222"], "worker": ["b:2222"]}, '
    '"task": {"type": "worker", "index": 0}}'
)


class ClusterSpec(NamedTuple):
    """A cluster of machines, as one of its nodes sees it.

    Attributes:
      node: This one's name.
      workers: The chief comes first.
      servers: The parameter servers that the mode uses.
      idle: The tasks that it has no use for. They only wait for the end.
    """

    node: str
    workers: Sequence[Node]
    servers: Sequence[Node] = ()
    idle: Sequence[Node] = ()

    @property
    def chief(self) -> str:
        """The chief's name."""
        return self.workers[0].name

    @property
    def followers(self) -> List[str]:
        """The names of all other nodes."""
        return [node.name for node in (*self.workers[1:], *self.servers, *self.idle)]


def from_environment(mode: Optional[str], workers: int, console: Console) -> Optional[ClusterSpec]:
    """Returns the cluster of several machines that this process belongs to, if any.

    Args:
      mode: `cluster.mode`, without which TF_CONFIG is not used.
      workers: The value of --workers.
      console: For notes on settings that have no effect.
    """
    text = os.environ.get("TF_CONFIG", "").strip()
    if text in ("", "{}"):
        if mode and workers == 1:
            console.say(f"Note: with no --workers and no TF_CONFIG, {mode} has one worker.")
        return None
    if not mode:
        console.warn(
            "TF_CONFIG is set, and is not used. To train on that cluster, add all_reduce.gin, "
            "ps_sync.gin or ps_async.gin after the recipe."
        )
        return None
    if workers > 1:
        raise errors.InputError(
            "--workers starts a cluster on this machine, and TF_CONFIG describes another. Leave "
            "one of them out."
        )
    spec = parse(text, mode)
    if spec.idle:
        console.warn(f"{mode} uses no parameter servers, so those of TF_CONFIG stay idle.")
    return spec if spec.followers else None


def parse(text: str, mode: str) -> ClusterSpec:
    """Returns the cluster that TF_CONFIG's JSON describes, or raises InputError."""
    try:
        config = json.loads(text)
    except ValueError as error:
        raise _malformed(f"it is not JSON ({error})") from error
    if not isinstance(config, dict) or not all(
        isinstance(config.get(key), dict) for key in ("cluster", "task")
    ):
        raise _malformed("it needs a 'cluster' and a 'task'")
    jobs = {job: _nodes(job, addresses) for job, addresses in config["cluster"].items()}
    name = f"{config['task'].get('type')}_{config['task'].get('index', 0)}"
    if name.startswith("evaluator_"):  # By convention, the cluster need not list it.
        raise errors.InputError(
            "TF_CONFIG: the chief evaluates, so there is no work for an evaluator. Remove that "
            "task, or have it run `naive-student evaluate --watch`."
        )
    workers = [node for job in _WORKER_JOBS for node in jobs.get(job, ())]
    servers = jobs.get("ps", [])
    if name not in (node.name for node in workers + servers):
        raise _malformed(f"the cluster has no task {json.dumps(config['task'])}")
    if not workers or len(workers) - len(jobs.get("worker", ())) > 1:
        raise _malformed("the cluster needs one chief, or else a worker to act as it")
    addresses = [node.address for node in workers + servers]
    for address in addresses:
        if addresses.count(address) > 1:
            raise errors.InputError(f"TF_CONFIG: two tasks share {address}. Give each its own.")
    if mode == cluster.ALL_REDUCE:
        return ClusterSpec(name, workers, idle=servers)
    if not servers:
        raise errors.InputError(
            f"TF_CONFIG: {mode}.gin needs a 'ps' job, and the cluster has none. Add one, or use "
            "all_reduce.gin."
        )
    return ClusterSpec(name, workers, servers)


def _malformed(cause: str) -> errors.InputError:
    return errors.InputError(f"TF_CONFIG: {cause}. It should look like {_EXAMPLE}.")


def _nodes(job: str, addresses: Any) -> List[Node]:
    if job not in _JOBS:
        raise errors.InputError(f"TF_CONFIG: there is no job '{job}'. {errors.suggest(job, _JOBS)}")
    if not isinstance(addresses, list):
        raise _malformed(f"'{job}' must be a list of addresses")
    for address in addresses:
        match = isinstance(address, str) and re.fullmatch(r"[^\s/]+:([0-9]{1,5})", address)
        if not match or not 0 < int(match[1]) < 1 << 16:
            raise _malformed(f"{json.dumps(address)} is not host:port")
    return [Node(f"{job}_{index}", address) for index, address in enumerate(addresses)]
