"""The `serve` command: runs the HTTP server for a model on waitress, until it is interrupted."""

import re
import threading
import time

from naive_student.base import errors
from naive_student.experiments import web
from naive_student.experiments.console import Console
from naive_student.experiments.planning import runtime
from naive_student.experiments.serving import app, limits
from naive_student.experiments.serving.versions import Versions
from naive_student.experiments.store import models

_POLL_SECONDS = 1.0
_SPARE_THREADS = 4  # They answer status requests, and refuse predictions when there is no room.


def serve(model: models.Choice, host: str, port: int, name: str, console: Console) -> None:
    """Does what `api.serve` does."""
    if not re.fullmatch(r"[\w-][\w.-]*", name, re.ASCII):
        raise errors.InputError(f"--model_name cannot be '{name}'. Use letters, digits, . - and _.")
    runtime.keep_freed_memory()
    with web.bound_socket(host, port) as listener:
        versions = Versions(model, console)
        run = web.listen(app.App(versions, name), listener, limits.REQUESTS + _SPARE_THREADS)
        threading.Thread(target=_poll_for_new_versions, args=[versions], daemon=True).start()
        url = web.url_of(listener)
        if not web.is_loopback(listener):
            console.warn(f"Anyone who can reach {host} can use this server: it has no login.")
        number, served = versions.current
        verbs = ":predict, :mask or :overlay" if served.predictor else ":predict"
        console.say(f"Serving version {number} of {model.path}. {served.offer} at {url}")
        console.say(f"  POST {url}v1/models/{name}{verbs}. Ctrl-C stops it.")
        run()


def _poll_for_new_versions(versions: Versions) -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        versions.refresh()
