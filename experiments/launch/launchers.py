"""Who runs a stage: one process, or a cluster of them on this machine."""

import contextlib
import socket
import uuid
from pathlib import Path
from typing import ContextManager, Iterator, List, Optional, Sequence

from naive_student import files
from naive_student.experiments.console import Console
from naive_student.experiments.ipc.job import Job
from naive_student.experiments.ipc.rendezvous import Node
from naive_student.experiments.launch import resources
from naive_student.experiments.launch.processes import Child, Member
from naive_student.experiments.planning import cluster, runtime
from naive_student.experiments.stages import network_namespace
from naive_student.experiments.store.run_dir import RunDir

MEETINGS = "meetings"


class Crew:
    """One process.

    Attributes:
      workers: How many compute.
      servers: How many parameter servers they have.
      mode: How they train.
      lock: The descriptor of the run's lock, once it is held.
    """

    workers, servers, mode = 1, 0, ""
    lock: Optional[int] = None

    @property
    def sharing(self) -> int:
        """How many workers share one batch."""
        return 1 if self.mode == cluster.PS_ASYNC else self.workers

    def describe(self) -> str:
        servers = f" and {self.servers} parameter server{'s' * (self.servers > 1)}"
        return f"{self.mode}, {self.workers} worker{'s' * (self.workers > 1)}" + (
            servers if self.servers else ""
        )

    def assemble(self) -> None:
        """Returns when all are ready for a stage."""

    def started(self, job: Job) -> ContextManager[Sequence[Member]]:
        """Yields the stage's processes, the chief's first. They all end with the block."""
        return self._alone(job) if job.stage == "score" else self._together(job)

    @contextlib.contextmanager
    def _alone(self, job: Job) -> Iterator[Sequence[Member]]:
        with contextlib.closing(Child(job, resources.Share(), self.lock)) as child:
            yield [child]

    def _together(self, job: Job) -> ContextManager[Sequence[Member]]:
        return self._alone(job)

    def _jobs(self, job: Job, workers: Sequence[Node], servers: Sequence[Node]) -> List[Job]:
        servers = servers if job.stage == "train" else ()
        meeting = RunDir(Path(job.run_dir)).cluster / MEETINGS / uuid.uuid4().hex
        job = job._replace(workers=workers, servers=servers, mode=self.mode, meeting=str(meeting))
        return [job._replace(node=node.name) for node in (*workers, *servers)]


class Local(Crew):
    """What `--workers` starts. Each has a GPU, or a set of cores."""

    def __init__(self, workers: int, settings: cluster.Cluster, console: Console) -> None:
        self.workers, self.mode = workers, settings.mode or cluster.ALL_REDUCE
        self.servers = 0 if self.mode == cluster.ALL_REDUCE else settings.servers
        self._shares = resources.divide(workers, "--workers", may_share_cores=True)
        if workers > runtime.available_cores():
            console.warn(
                f"{workers} workers must share {runtime.available_cores()} of this machine's "
                "cores, which is slower than having fewer."
            )
        with network_namespace.made() as descriptors:
            if not descriptors:
                console.warn(
                    "This system allows no private network for the workers. TensorFlow's servers "
                    "will listen on every interface, and run whatever they are sent. Use a "
                    "firewall, a container without published ports, or no --workers."
                )

    @contextlib.contextmanager
    def _together(self, job: Job) -> Iterator[Sequence[Member]]:
        with contextlib.ExitStack() as stack:
            names = ["chief_0", *(f"worker_{n}" for n in range(self.workers - 1))]
            names += [f"ps_{n}" for n in range(self.servers)]
            nodes = [Node(*pair) for pair in zip(names, _free_addresses(len(names)))]
            jobs = self._jobs(job, nodes[: self.workers], nodes[self.workers :])
            stack.callback(files.remove, RunDir(Path(job.run_dir)).cluster)
            private = stack.enter_context(network_namespace.made()) if job.stage == "train" else []
            yield [
                stack.enter_context(contextlib.closing(Child(own, share, self.lock, private)))
                for own, share in zip(
                    jobs, [*self._shares, *[resources.WITHOUT_GPU] * self.servers]
                )
            ]


def _free_addresses(count: int) -> List[str]:
    addresses = []
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            bound = stack.enter_context(socket.socket())
            bound.bind(("127.0.0.1", 0))
            addresses.append(f"127.0.0.1:{bound.getsockname()[1]}")
    return addresses
