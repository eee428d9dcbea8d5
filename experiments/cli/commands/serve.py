"""`serve`: runs the application on waitress, until it is interrupted."""

import ipaddress
import logging
import re
import socket
import threading
import time
from http import HTTPStatus
from pathlib import Path
from typing import Optional

import waitress
import waitress.channel
import waitress.task

from naive_student import errors
from naive_student.experiments.console import Console
from naive_student.experiments.planning import runtime
from naive_student.experiments.serving import app, limits
from naive_student.experiments.serving.versions import Versions

_POLL_SECONDS = 1.0
_SPARE_THREADS = 4  # They answer status requests, and refuse predictions when there is no room.


class _JsonError(waitress.task.ErrorTask):
    """Gives the requests that waitress itself refuses the API's error shape."""

    def execute(self) -> None:
        error = self.request.error
        too_large = error.code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        reply = app.as_json({"error": limits.BODY_TOO_LARGE if too_large else error.body})
        self.status = f"{error.code} {error.reason}"
        self.response_headers += [("Content-Type", reply.kind), ("Connection", "close")]
        self.close_on_finish = True
        self.content_length = len(reply.body)
        self.write(reply.body)


class _Channel(waitress.channel.HTTPChannel):
    error_task_class = _JsonError


def run(
    model: Path, round_name: Optional[str], host: str, port: int, name: str, console: Console
) -> None:
    if not re.fullmatch(r"[\w-][\w.-]*", name, re.ASCII):
        raise errors.InputError(f"--model_name cannot be '{name}'. Use letters, digits, . - and _.")
    runtime.keep_freed_memory()
    with _listening(host, port) as listener:
        versions = Versions(model, round_name, console)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = waitress.create_server(
            app.App(versions, name),
            sockets=[listener],
            threads=limits.REQUESTS + _SPARE_THREADS,
            # Well past the limit, as a client that is cut off while it sends never reads its 413.
            max_request_body_size=4 * limits.BODY_BYTES,
            ident="naive-student",
        )
        server.channel_class = _Channel
        threading.Thread(target=_follow, args=[versions], daemon=True).start()
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            console.warn(f"Anyone who can reach {address} can use this server: it has no login.")
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}/"
        console.say(f"Serving version {versions.current.number} of {model}. Drop a photo at {url}")
        console.say(f"  POST {url}v1/models/{name}:predict, :mask or :overlay. Ctrl-C stops it.")
        server.run()


def _listening(host: str, port: int) -> socket.socket:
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


def _follow(versions: Versions) -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        versions.refresh()
