"""Routes requests. Every error has TensorFlow Serving's shape: {"error": "..."}."""

import email
import io
import json
import logging
import re
import threading
from http import HTTPStatus
from pathlib import Path
from typing import Any, Callable, Dict, List, NamedTuple, Sequence, Tuple

import jinja2
from PIL import Image

from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.serving import limits, rest
from naive_student.experiments.serving.versions import Versions
from naive_student.input_fns.media import images

_ROUTE = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(/versions/(?P<version>[0-9]{1,18}))?"
    r"(?P<verb>|/metadata|:predict|:mask|:overlay)"
)
_POLICY = (
    "default-src 'none'; img-src blob: data:; style-src 'unsafe-inline'; "
    "script-src 'unsafe-inline'; connect-src 'self'"
)


class Reply(NamedTuple):
    body: bytes
    kind: str = "application/json"
    headers: Sequence[Tuple[str, str]] = ()


def as_json(content: Any) -> Reply:
    return Reply(json.dumps(content, separators=(",", ":")).encode())


class App:
    def __init__(self, versions: Versions, name: str) -> None:
        self._versions = versions
        self._name = name
        self._room = threading.BoundedSemaphore(limits.REQUESTS)
        # One at a time uses every core already, and keeps the memory at that of one request.
        self._turn = threading.Lock()
        page = (Path(__file__).parent / "page.html").read_text(encoding="utf-8")
        self._page = jinja2.Template(page, autoescape=True)

    def __call__(self, request: Dict[str, Any], start: Callable) -> List[bytes]:
        try:
            status, reply = HTTPStatus.OK, self._answer(request)
        except limits.Refused as refused:
            status, reply = refused.status, as_json({"error": str(refused)})
        except Exception as error:
            logging.exception("A request failed")
            status, reply = (
                HTTPStatus.INTERNAL_SERVER_ERROR,
                as_json({"error": type(error).__name__}),
            )
        headers = [("Content-Type", reply.kind), ("X-Content-Type-Options", "nosniff")]
        headers += [("Retry-After", "1")] * (status == HTTPStatus.SERVICE_UNAVAILABLE)
        headers += [("Content-Length", str(len(reply.body))), *reply.headers]
        start(f"{status.value} {status.phrase}", headers)
        return [reply.body] * (request["REQUEST_METHOD"] != "HEAD")

    def _answer(self, request: Dict[str, Any]) -> Reply:
        number, predictor = self._versions.current
        path, route = request["PATH_INFO"], _ROUTE.fullmatch(request["PATH_INFO"])
        if path != "/" and not route:
            raise limits.Refused(
                HTTPStatus.NOT_FOUND, f"There is no such route. Try /v1/models/{self._name}."
            )
        if route and (route["name"] != self._name or int(route["version"] or number) != number):
            asked = f"Specific({route['name']}, {route['version']})"
            asked = asked if route["version"] else f"Latest({route['name']})"
            raise limits.Refused(HTTPStatus.NOT_FOUND, f"Servable not found for request: {asked}")
        verb = route["verb"] if route else path
        allowed = ["POST"] if verb.startswith(":") else ["GET", "HEAD"]
        if request["REQUEST_METHOD"] not in allowed:
            raise limits.Refused(HTTPStatus.METHOD_NOT_ALLOWED, f"This route takes {allowed[0]}.")
        if verb == "/":
            page = self._page.render(
                name=self._name,
                version=number,
                card=predictor.metadata,
                dense=predictor.output_type.HAS_MASK,
            )
            content = page.encode(errors="backslashreplace")
            return Reply(
                content, "text/html; charset=utf-8", [("Content-Security-Policy", _POLICY)]
            )
        if not verb:
            return as_json(rest.status(number))
        if verb == "/metadata":
            return as_json(rest.metadata(predictor, self._name, number))
        if int(request.get("CONTENT_LENGTH") or 0) > limits.BODY_BYTES:
            raise limits.Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, limits.BODY_TOO_LARGE)
        if not self._room.acquire(blocking=False):
            raise limits.Refused(
                HTTPStatus.SERVICE_UNAVAILABLE, f"{limits.REQUESTS} requests are ahead. Try again."
            )
        try:
            with self._turn:
                body = request["wsgi.input"].read()
                if verb == ":predict":
                    return as_json(rest.predict(predictor, body))
                return _picture(predictor, _file_in(body, request.get("CONTENT_TYPE", "")), verb)
        finally:
            self._room.release()


def _file_in(body: bytes, content_type: str) -> bytes:
    """Returns the body, or the first file of a form."""
    if not content_type.startswith("multipart/form-data"):
        return body
    form = email.message_from_bytes(
        f"Content-Type: {content_type}\r\n\r\n".encode("latin-1") + body
    )
    found = [part.get_payload(decode=True) for part in form.walk() if part.get_filename()]
    if not found or not isinstance(found[0], bytes):
        raise limits.malformed("The form holds no file.")
    return found[0]


def _picture(predictor: Predictor, content: bytes, verb: str) -> Reply:
    if verb == ":mask" and not predictor.output_type.HAS_MASK:
        raise limits.malformed("This model names one class an image. Use :overlay or :predict.")
    limits.check_pixels(limits.pixels_in(content), limits.FILE_PIXELS)
    image, classes = limits.decode(content, predictor.metadata.upright), predictor.metadata.classes
    found = predictor.predict(image, labels_only=True)
    if verb == ":mask":
        picture = images.with_palette(found["labels"], classes)
    else:
        picture = Image.fromarray(predictor.output_type.overlay(image, found, classes))
    stream = io.BytesIO()
    picture.save(stream, "PNG", compress_level=1)
    return Reply(stream.getvalue(), "image/png")
