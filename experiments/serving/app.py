"""The WSGI application of `serve`: answers HTTP requests with the current model's predictions.

Every error has TensorFlow Serving's shape: {"error": "..."}.
"""

import logging
import re
import threading
from http import HTTPStatus
from pathlib import Path
from typing import Callable, Iterable, List, NamedTuple, Sequence, Tuple

import jinja2
import numpy as np
import orjson
import werkzeug
from werkzeug import exceptions

from naive_student.base.migrations import JsonObject
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments import web
from naive_student.experiments.serving import limits, pictures, rest
from naive_student.experiments.serving.versions import Version, Versions

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src blob: data:; style-src 'unsafe-inline'; "
    "script-src 'unsafe-inline'; connect-src 'self'"
)

_MODEL_ROUTE = re.compile(
    r"/v1/models/(?P<name>[^/:]+)"
    r"(?:/versions/(?P<version>[0-9]{1,18}))?"  # TensorFlow Serving's versions are int64.
    r"(?:/(?P<noun>metadata)|:(?P<verb>predict|mask|overlay|preview))?"
)


class Reply(NamedTuple):
    """A response's body, its content type (`kind`), and any further headers."""

    body: bytes
    kind: str = "application/json"
    headers: Sequence[Tuple[str, str]] = ()


def as_json(content: JsonObject) -> Reply:
    """Returns a reply of compact JSON, which has null for a number that is not finite."""
    return Reply(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY))


class App:
    """Serves the current one of `versions` under the model name `name`, from any thread."""

    def __init__(self, versions: Versions, name: str) -> None:
        self._versions = versions
        self._name = name
        self._queue_slots = threading.BoundedSemaphore(limits.REQUESTS)
        # One prediction at a time uses every core already, and needs only one request's memory.
        self._prediction_lock = threading.Lock()
        loader = jinja2.FileSystemLoader(str(Path(__file__).parent))
        self._pages = jinja2.Environment(loader=loader, autoescape=True)

    def __call__(self, environ: dict, start_response: Callable) -> Iterable[bytes]:
        try:
            status, reply = HTTPStatus.OK, self._dispatch(werkzeug.Request(environ))
        except exceptions.HTTPException as error:
            status, reply = HTTPStatus(error.code or 500), _failure(error.description)
        except MemoryError:
            status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            reply = _failure("The server has too little memory for this. Send less.")
        except Exception as error:
            logging.exception("A request failed")
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            reply = _failure(f"The server failed ({type(error).__name__}). See its terminal.")
        headers = [("X-Content-Type-Options", "nosniff"), *reply.headers]
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            headers.append(("Retry-After", "1"))
        response = werkzeug.Response(
            reply.body, f"{status.value} {status.phrase}", headers, content_type=reply.kind
        )
        return response(environ, start_response)

    def _dispatch(self, request: werkzeug.Request) -> Reply:
        version, model = current = self._versions.current
        predictor = model.predictor
        endpoint = endpoint_of(request.method, request.environ["PATH_INFO"], self._name, version)
        if endpoint == "page":
            title = self._versions.folder_name if self._name == "default" else self._name
            page = self._render(model.page, current, title=title, body_bytes=web.BODY_BYTES)
            policy = [("Content-Security-Policy", _CONTENT_SECURITY_POLICY)]
            return Reply(page.encode(errors="backslashreplace"), "text/html; charset=utf-8", policy)
        if endpoint == "status":
            return as_json(rest.status(version))
        if endpoint == "metadata":
            return as_json(rest.metadata(model.signatures, self._name, version))
        if (request.content_length or 0) > web.BODY_BYTES:
            raise exceptions.RequestEntityTooLarge(web.BODY_TOO_LARGE)
        if not self._queue_slots.acquire(blocking=False):
            raise exceptions.ServiceUnavailable(f"{limits.REQUESTS} requests are ahead. Try again.")
        try:
            with self._prediction_lock:
                if endpoint == "predict":
                    return as_json(rest.predict(model.signatures, model.run, limits.read(request)))
                if predictor is None:
                    raise exceptions.BadRequest("This model is a Workload's. Use :predict.")
                warnings: List[str] = []
                image = _uploaded_image(predictor, request, warnings.append)
                if endpoint == "preview":
                    about = {
                        "version": version,
                        "classes": [entry.name for entry in predictor.metadata.classes],
                        "about": _valid_text(self._render("about.html", current)),
                        "warnings": warnings,
                    }
                    return as_json({**pictures.preview(predictor, image), **about})
                for warning in warnings:
                    logging.warning("%s", warning)
                return Reply(pictures.png(predictor, image, endpoint == "mask"), "image/png")
        finally:
            self._queue_slots.release()

    def _render(self, template: str, current: Version, **values: object) -> str:
        return self._pages.get_template(template).render(
            current.model.page_values,
            name=self._name,
            version=current.number,
            skipped=self._versions.skipped,
            **values,
        )


def _failure(message: object) -> Reply:
    return as_json({"error": _valid_text(message)})


def _valid_text(message: object) -> str:
    return str(message).encode(errors="backslashreplace").decode()


def _uploaded_image(
    predictor: Predictor, request: werkzeug.Request, warn: Callable[[str], None]
) -> np.ndarray:
    image_file = limits.uploaded_file(request)
    limits.check_pixels(limits.count_pixels(image_file), limits.FILE_PIXELS)
    return limits.decode(image_file, predictor.metadata.decoding, warn)


def endpoint_of(method: str, path: str, served_name: str, served_version: int) -> str:
    """Returns the endpoint: 'page', 'status', 'metadata', or a verb such as 'predict'.

    Args:
      method: The request's HTTP method.
      path: Its URL's path, with percent escapes decoded.
      served_name: The only model name that the path may hold.
      served_version: The only version that it may hold.

    Raises:
      NotFound: For another route, model or version.
      MethodNotAllowed: For a method that the route does not take.
    """
    endpoint, methods = "page", ["GET", "HEAD"]
    if path != "/":
        route = _MODEL_ROUTE.fullmatch(path)
        if route is None:
            raise exceptions.NotFound(f"There is no such route. Try /v1/models/{served_name}.")
        name, version = route["name"], route["version"]
        if name != served_name or (version and int(version) != served_version):
            servable = f"Specific({name}, {version})" if version else f"Latest({name})"
            raise exceptions.NotFound(f"Servable not found for request: {servable}")
        endpoint = route["verb"] or route["noun"] or "status"
        methods = ["POST"] if route["verb"] else methods
    if method not in methods:
        raise exceptions.MethodNotAllowed(description=f"This route takes {methods[0]}.")
    return endpoint
