"""Runs a WSGI application on waitress, for `serve` and for `label`."""

import ipaddress
import json
import logging
import resource
import socket
from http import HTTPStatus
from typing import Callable

import waitress
import waitress.channel
import waitress.task

from naive_student.base import errors

BODY_BYTES = 32 << 20
BODY_TOO_LARGE = f"The body is over the limit of {BODY_BYTES >> 20} MB."
_IDLE_SECONDS = 30  # After which a client that sends nothing is dropped.
_OPEN_FILES = 8192


def bound_socket(host: str, port: int) -> socket.socket:
    """Takes the address, or raises InputError."""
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


def is_loopback(listener: socket.socket) -> bool:
    """Whether only this machine can reach it."""
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    """Returns the address of its root."""
    address, port = listener.getsockname()[:2]
    return f"http://{f'[{address}]' if ':' in address else address}:{port}/"


def listen(app: Callable, listener: socket.socket, threads: int) -> Callable[[], None]:
    """Starts to accept connections, and returns a function that answers until Ctrl-C."""
    # It would warn of a queue, and of a request that Ctrl-C cuts short.
    logging.getLogger("waitress").setLevel(logging.ERROR)
    server = waitress.create_server(
        app,
        sockets=[listener],
        threads=threads,
        # Well past the limit, as a client that is cut off while it sends never reads its 413.
        max_request_body_size=4 * BODY_BYTES,
        connection_limit=_room_for_connections(),
        asyncore_use_poll=True,  # select() takes no more than 1,024.
        channel_timeout=_IDLE_SECONDS,
        cleanup_interval=5,
        ident="naive-student",
    )
    server.channel_class = _Channel
    return server.run


def _room_for_connections() -> int:
    """Raises the limit on open files, so that stalled clients do not keep the others out."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
    return allowed // 4  # A connection may have temporary files for its body and its answer.


class _JsonErrorTask(waitress.task.ErrorTask):
    """Answers in JSON where waitress itself refuses a request.

    It has no public way for that, so pyproject.toml bounds its version.
    """

    def execute(self) -> None:
        error = self.request.error
        is_too_large = error.code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        body = json.dumps({"error": BODY_TOO_LARGE if is_too_large else error.body}).encode()
        self.status = f"{error.code} {error.reason}"
        self.response_headers += [("Content-Type", "application/json"), ("Connection", "close")]
        self.close_on_finish = True
        self.content_length = len(body)
        self.write(body)


class _Channel(waitress.channel.HTTPChannel):
    error_task_class = _JsonErrorTask
