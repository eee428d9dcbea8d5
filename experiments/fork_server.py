"""Starts fresh processes at once, by forking them from one that has imported TensorFlow.

That import takes seconds, and a run has many stages. The server only imports: it opens no session,
touches no GPU and loads none of the user's code. So each of its children starts as a new
interpreter would, and gives all of its memory back when it ends.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from multiprocessing import reduction
from pathlib import Path
from typing import Callable, Dict, Iterator, List, Mapping, NoReturn, Optional, Sequence

import naive_student

# The parent's module path is passed on whole, or files in the current folder could shadow modules.
# The package is loaded from the parent's own files, as a plug-in's folder may hold another copy.
_IMPORT_PACKAGE = """
import importlib.util, json, sys
package_file, sys.path[:] = json.loads(sys.argv.pop(1))
spec = importlib.util.spec_from_file_location("naive_student", package_file)
sys.modules["naive_student"] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
from naive_student.experiments import fork_server
"""
_PRELOADED = "naive_student.experiments.launch.stage_process"
_DEFAULT_ENVIRONMENT = {
    # glibc would otherwise hand every large tensor back to the kernel, and fault it in again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MALLOC_ARENA_MAX": "1",
    # Also for a session that a user's own code opens without our config.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}
# The order of a set must not change the graph from one process to the next.
_FIXED_ENVIRONMENT = {"PYTHONHASHSEED": "0", "TF_CPP_MIN_LOG_LEVEL": "0"}
# They may be sent to the whole process group, and the server must outlive a stage that is saving.
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
_MAX_DESCRIPTORS = 16
_SECONDS_TO_END = 10
_PR_SET_PDEATHSIG = 1


def python_command(code: str) -> List[str]:
    """Returns the command for a Python process that imports modules as this one does.

    Args:
      code: What it runs, with `fork_server` imported.
    """
    paths = json.dumps([naive_student.__file__, sys.path])
    return [sys.executable, "-u", "-c", _IMPORT_PACKAGE + code, paths]


def stage_environment() -> Dict[str, str]:
    """Returns the environment variables that every stage starts with."""
    environment = {**_DEFAULT_ENVIRONMENT, **os.environ, **_FIXED_ENVIRONMENT}
    return {name: value for name, value in environment.items() if name != "TF_CONFIG"}


class _Server:
    """This process's side of the server, which lives for as long as anything holds it."""

    def __init__(self) -> None:
        self.holders = 0
        self._process: Optional[subprocess.Popen] = None

    def connection(self) -> socket.socket:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._socket, its_end = socket.socketpair()
            with its_end:
                self._process = subprocess.Popen(
                    python_command(f"fork_server.serve({its_end.fileno()})"),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[its_end.fileno()],
                    env=stage_environment(),
                )
        return self._socket

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._socket.close()
        self._process = None


_server = _Server()


@contextlib.contextmanager
def running() -> Iterator[None]:
    """Starts the server without waiting for it, and keeps it during the block. Blocks may nest."""
    _server.holders += 1
    try:
        _server.connection()
        yield
    finally:
        _server.holders -= 1
        if not _server.holders:
            _server.stop()


class Process:
    """A fresh process that calls one function. It ends with this process, or on `close`.

    Attributes:
      cpu_seconds: Its processor time, once it has ended.
    """

    def __init__(
        self,
        function: Callable[[str, List[int]], None],
        message: str,
        log: Path,
        descriptors: Sequence[int] = (),
        environment: Optional[Mapping[str, str]] = None,
        cores: Sequence[int] = (),
    ) -> None:
        """Starts it, without waiting.

        Args:
          function: One of a module's own. It must call `end_with_parent`.
          message: Its first argument.
          log: Gets its output.
          descriptors: Open files, whose copies are its second argument.
          environment: Variables to add to this process's.
          cores: Those to confine it to, if any.
        """
        self.cpu_seconds = 0.0
        self._pid: Optional[int] = None
        self._status: Optional[int] = None
        self._signals: List[int] = []
        request = {
            "function": [function.__module__, function.__name__],
            "message": message,
            "environment": {**stage_environment(), **(environment or {})},
            "folder": os.getcwd(),
            "path": sys.path,
            "cores": list(cores),
        }
        with contextlib.ExitStack() as held:
            held.enter_context(running())
            (its_input, input_end), (news_end, its_news) = os.pipe(), os.pipe()
            self._input = held.enter_context(open(input_end, "wb"))
            self._news = held.enter_context(open(news_end, "rb", buffering=0))
            with open(its_input, "rb"), open(its_news, "wb"), open(log, "ab") as output:
                sent = [its_news, its_input, output.fileno(), *descriptors]
                reduction.sendfds(_server.connection(), sent)
            with contextlib.suppress(BrokenPipeError):
                self._input.write(json.dumps(request).encode() + b"\n")
                self._input.flush()
            self._held = held.pop_all()

    def exit_status(self, seconds: Optional[float] = 0) -> Optional[int]:
        """Returns None while it runs, and minus the number of a signal that has killed it.

        Args:
          seconds: How long to wait for news of it. None waits until it ends.
        """
        while self._status is None:
            while self._pid and self._signals:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._pid, self._signals.pop(0))
            if not select.select([self._news], [], [], seconds)[0]:
                break
            # The server writes its id, and then its end. If the server is killed, so is it.
            line = self._news.readline() or f"[null, {-signal.SIGKILL}, 0]"
            self._pid, self._status, self.cpu_seconds = json.loads(line)
        return self._status

    def send_signal(self, number: int) -> None:
        """Signals it as soon as it exists, unless it has ended."""
        if self.exit_status() is None:
            self._signals.append(number)
            self.exit_status()

    def close(self) -> None:
        """Kills it, and waits for its end."""
        with contextlib.suppress(BrokenPipeError), self._held:
            self.send_signal(signal.SIGKILL)
            if self.exit_status(_SECONDS_TO_END) is None:
                _server.stop()


def serve(socket_descriptor: int) -> None:
    """The server's main loop: forks for each request, and reports each child's start and end."""
    _end_with_parent_on_linux()
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    importlib.import_module(_PRELOADED)
    gc.freeze()  # Or each child's collections would go through these objects, and so copy them.
    connection = socket.socket(fileno=socket_descriptor)
    news_by_pid: Dict[int, int] = {}

    def report(news: int, *values: Optional[float]) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(news, json.dumps(values).encode() + b"\n")

    while True:
        if select.select([connection], [], [], 0.02 if news_by_pid else None)[0]:
            # This raises EOFError once the parent has gone.
            news, *descriptors = reduction.recvfds(connection, _MAX_DESCRIPTORS)
            pid = os.fork()
            if not pid:
                for descriptor in (connection.detach(), news, *news_by_pid.values()):
                    os.close(descriptor)
                _run_child(*descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
            news_by_pid[pid] = news
            report(news, pid, None, 0)
        for pid in list(news_by_pid):
            has_ended, status, usage = os.wait4(pid, os.WNOHANG)
            if has_ended:
                status = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                report(news_by_pid[pid], None, status, usage.ru_utime + usage.ru_stime)
                os.close(news_by_pid.pop(pid))


def _run_child(standard_input: int, log: int, *descriptors: int) -> NoReturn:
    status = 1
    try:
        for source, target in ((standard_input, 0), (log, 1), (log, 2)):
            os.dup2(source, target)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        request = json.loads(sys.stdin.readline())
        os.environ.clear()
        os.environ.update(request["environment"])
        os.chdir(request["folder"])
        sys.path[:] = request["path"]
        importlib.invalidate_caches()
        if request["cores"]:
            os.sched_setaffinity(0, request["cores"])
        importlib.import_module("numpy").random.seed()  # Or all children would draw alike.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        module, name = request["function"]
        getattr(importlib.import_module(module), name)(request["message"], list(descriptors))
        status = 0
    except SystemExit as request_to_end:
        status = request_to_end.code if isinstance(request_to_end.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # No interpreter shutdown: it could wait for ever on an input thread.


def end_with_parent() -> None:
    """Has this process exit when the one that started it does, which holds its standard input."""

    def wait_for_end_of_input() -> None:
        while os.read(0, 1):
            pass
        os._exit(1)

    threading.Thread(target=wait_for_end_of_input, daemon=True).start()
    _end_with_parent_on_linux()


def _end_with_parent_on_linux() -> None:
    if sys.platform == "linux":  # This works even if Python itself is stuck.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
