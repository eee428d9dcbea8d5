"""Launchers start a stage's processes: a single one, or a cluster of them on this machine."""

import contextlib
import dataclasses
import socket
import uuid
from typing import ContextManager, Iterator, List, Optional, Sequence

from naive_student.base import cores, errors, files
from naive_student.experiments.console import Console, counted
from naive_student.experiments.launch import network_namespace, resources
from naive_student.experiments.launch.messages import Job
from naive_student.experiments.launch.stage_process import LocalProcess, StageProcess
from naive_student.experiments.planning import cluster
from naive_student.experiments.rounds.context import Node, Role
from naive_student.experiments.store import stage_records
from naive_student.experiments.store.run_dir import RunDir

RENDEZVOUS_DIRS = "rendezvous"  # Within the run's cluster folder.


class Launcher:
    """Runs each stage in one process.

    Attributes:
      workers: How many processes compute.
      servers: How many parameter servers they have.
      mode: How they train, or '' without a cluster.
      lock: The descriptor of the run's lock, once it is held.
    """

    workers, servers, mode = 1, 0, ""
    lock: Optional[int] = None

    def describe(self) -> str:
        """Names the mode, and counts the processes."""
        servers = f" and {counted(self.servers, 'parameter server')}" if self.servers else ""
        return f"{self.mode}, {counted(self.workers, 'worker')}{servers}"

    def wait_for_nodes(self) -> None:
        """Returns when every node is ready for a stage."""

    def launch(self, job: Job) -> ContextManager[Sequence[StageProcess]]:
        """Yields the stage's processes, the chief's first. They all end with the block."""
        return self._launch_all(job) if job.is_shared else self._launch_one(job)

    @contextlib.contextmanager
    def _launch_one(self, job: Job) -> Iterator[Sequence[StageProcess]]:
        with contextlib.closing(LocalProcess(job, resources.Allocation(), self.lock)) as process:
            yield [process]

    def _launch_all(self, job: Job) -> ContextManager[Sequence[StageProcess]]:
        return self._launch_one(job)

    def _job_for_each(
        self, job: Job, workers: Sequence[Node], servers: Sequence[Node]
    ) -> List[Job]:
        servers = servers if job.stage == stage_records.TRAIN else ()
        folder = RunDir(job.run_dir).cluster / RENDEZVOUS_DIRS / uuid.uuid4().hex
        roles = [
            Role(node.name, workers, servers, self.mode, folder) for node in (*workers, *servers)
        ]
        return [dataclasses.replace(job, role=role) for role in roles]


class LocalCluster(Launcher):
    """The cluster that `--workers` starts. Each worker has a GPU, or a set of cores."""

    def __init__(self, workers: int, options: cluster.Cluster, console: Console) -> None:
        self.workers, self.mode = workers, options.mode or cluster.ALL_REDUCE
        self.servers = 0 if self.mode == cluster.ALL_REDUCE else options.servers
        self._allocations = resources.divide(workers, "--workers", may_share_cores=True)
        self._allocations += [resources.WITHOUT_GPU] * self.servers
        if workers > cores.available():
            console.warn(
                f"{workers} workers must share {cores.available()} of this machine's "
                "cores, which is slower than having fewer."
            )
        self._trusts_network = options.trusted_network
        with self._private_network():  # So that a refusal comes before any work.
            pass

    @contextlib.contextmanager
    def _private_network(self) -> Iterator[List[int]]:
        """Yields a namespace's descriptors, or none where the servers may do without one."""
        with network_namespace.created() as descriptors:
            is_offline = all(name in ("lo", "lo0") for _, name in socket.if_nameindex())
            if not (descriptors or is_offline or self._trusts_network):
                raise errors.InputError(
                    "--workers: this system allows no network namespace, and TensorFlow's servers "
                    "listen on every interface, so whoever can reach this machine could run code "
                    "as you. Leave out --workers, or if only people whom you trust can reach it, "
                    "set cluster.trusted_network = True."
                )
            yield descriptors

    @contextlib.contextmanager
    def _launch_all(self, job: Job) -> Iterator[Sequence[StageProcess]]:
        names = ["chief_0", *(f"worker_{n}" for n in range(self.workers - 1))]
        names += [f"ps_{n}" for n in range(self.servers)]
        nodes = list(map(Node, names, _free_addresses(len(names))))
        jobs = self._job_for_each(job, nodes[: self.workers], nodes[self.workers :])
        with contextlib.ExitStack() as stack:
            stack.callback(files.remove, RunDir(job.run_dir).cluster)
            opens_ports = job.stage == stage_records.TRAIN
            namespaces = stack.enter_context(self._private_network()) if opens_ports else []
            processes = (
                LocalProcess(node_job, allocation, self.lock, namespaces)
                for node_job, allocation in zip(jobs, self._allocations)
            )
            yield [stack.enter_context(contextlib.closing(process)) for process in processes]


def _free_addresses(count: int) -> List[str]:
    addresses = []
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            listener = stack.enter_context(socket.socket())
            listener.bind(("127.0.0.1", 0))
            addresses.append(f"127.0.0.1:{listener.getsockname()[1]}")
    return addresses
