"""The `serve` command: runs the HTTP server for a model on waitress, until it is interrupted."""

import ipaddress
import logging
import re
import resource
import socket
import threading
import time
from http import HTTPStatus

import waitress
import waitress.channel
import waitress.task

from naive_student.base import errors
from naive_student.experiments.console import Console
from naive_student.experiments.planning import runtime
from naive_student.experiments.serving import app, limits
from naive_student.experiments.serving.versions import Versions
from naive_student.experiments.store import models

_POLL_SECONDS = 1.0
_IDLE_SECONDS = 30  # After which a client that sends nothing is dropped.
_OPEN_FILES = 8192
_SPARE_THREADS = 4  # They answer status requests, and refuse predictions when there is no room.


def serve(model: models.Choice, host: str, port: int, name: str, console: Console) -> None:
    """Does what `api.serve` does."""
    if not re.fullmatch(r"[\w-][\w.-]*", name, re.ASCII):
        raise errors.InputError(f"--model_name cannot be '{name}'. Use letters, digits, . - and _.")
    runtime.keep_freed_memory()
    with _bound_socket(host, port) as listener:
        versions = Versions(model, console)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = waitress.create_server(
            app.App(versions, name),
            sockets=[listener],
            threads=limits.REQUESTS + _SPARE_THREADS,
            # Well past the limit, as a client that is cut off while it sends never reads its 413.
            max_request_body_size=4 * limits.BODY_BYTES,
            connection_limit=_room_for_connections(),
            asyncore_use_poll=True,  # select() takes no more than 1,024.
            channel_timeout=_IDLE_SECONDS,
            cleanup_interval=5,
            ident="naive-student",
        )
        server.channel_class = _Channel
        threading.Thread(target=_poll_for_new_versions, args=[versions], daemon=True).start()
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            console.warn(f"Anyone who can reach {address} can use this server: it has no login.")
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}/"
        number, served = versions.current
        verbs = ":predict, :mask or :overlay" if served.predictor else ":predict"
        console.say(f"Serving version {number} of {model.path}. {served.offer} at {url}")
        console.say(f"  POST {url}v1/models/{name}{verbs}. Ctrl-C stops it.")
        server.run()


def _room_for_connections() -> int:
    """Raises the limit on open files, so that stalled clients do not keep the others out."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
    return allowed // 4  # A connection may have temporary files for its body and its answer.


def _bound_socket(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise errors.InputError(
            f"Cannot listen on {host} port {port} ({error}). Choose another --port or --host."
        ) from error
    return listener


def _poll_for_new_versions(versions: Versions) -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        versions.refresh()


class _JsonErrorTask(waitress.task.ErrorTask):
    """Answers in JSON where waitress itself refuses a request.

    It has no public way for that, so pyproject.toml bounds its version.
    """

    def execute(self) -> None:
        error = self.request.error
        is_too_large = error.code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        body = app.as_json({"error": limits.BODY_TOO_LARGE if is_too_large else error.body}).body
        self.status = f"{error.code} {error.reason}"
        self.response_headers += [("Content-Type", "application/json"), ("Connection", "close")]
        self.close_on_finish = True
        self.content_length = len(body)
        self.write(body)


class _Channel(waitress.channel.HTTPChannel):
    error_task_class = _JsonErrorTask
