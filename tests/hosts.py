"""Hosts made of network namespaces, joined by a switch that leads nowhere else."""

import contextlib
import json
import os
import subprocess
import uuid

from helpers import COMMAND, finish

JOBS = {"all_reduce": ["chief", "worker"]}
JOBS["ps_sync"] = JOBS["ps_async"] = ["chief", "worker", "ps"]


def _ip(*words):
    subprocess.run(["ip", *words], check=True)


class Hosts:
    """One for each job. They share files, as over NFS, but each has a cache folder of its own."""

    def __init__(self, home):
        self._home = home
        self._prefix = f"ns{uuid.uuid4().hex[:8]}"
        self._stack = contextlib.ExitStack()
        self.addresses = {job: f"192.0.2.{n}" for n, job in enumerate(JOBS["ps_sync"], 1)}

    def __enter__(self):
        switch = self._add("switch")
        _ip("-n", switch, "link", "add", "hub", "up", "type", "bridge")
        for job, address in self.addresses.items():
            host = self._add(job)
            peer = "peer", "name", "wire", "netns", host
            _ip("-n", switch, "link", "add", f"to_{job}", "type", "veth", *peer)
            _ip("-n", switch, "link", "set", f"to_{job}", "master", "hub", "up")
            _ip("-n", host, "address", "add", f"{address}/24", "dev", "wire")
            for link in ("lo", "wire"):
                _ip("-n", host, "link", "set", link, "up")
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _add(self, name):
        _ip("netns", "add", f"{self._prefix}{name}")
        self._stack.callback(_ip, "netns", "delete", f"{self._prefix}{name}")
        return f"{self._prefix}{name}"

    def unplug(self, job):
        _ip("-n", f"{self._prefix}switch", "link", "set", f"to_{job}", "down")

    def processes(self):
        return [
            pid
            for job in self.addresses
            for pid in subprocess.check_output(["ip", "netns", "pids", self._prefix + job]).split()
        ]

    def start(self, job, mode, words):
        cluster = {other: [f"{self.addresses[other]}:2222"] for other in JOBS[mode]}
        environment = {k: v for k, v in os.environ.items() if k != "NAIVE_STUDENT_CACHE"}
        environment["XDG_CACHE_HOME"] = str(self._home / job)
        environment["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": job}})
        process = subprocess.Popen(
            ["ip", "netns", "exec", self._prefix + job, *COMMAND, *words, f"--gin_file={mode}.gin"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
        )
        self._stack.callback(process.kill)
        return process

    def start_all(self, mode, words):
        return {job: self.start(job, mode, words) for job in JOBS[mode]}


def finish_all(nodes):
    """The chief's end is the end: the others get 15 seconds more."""
    ends = {"chief": finish(nodes["chief"])}
    for job, process in nodes.items():
        process.wait(15)
        ends[job] = ends.get(job) or finish(process)
    return ends
