"""The WSGI application of `serve`: answers HTTP requests with the current model's predictions.

Every error has TensorFlow Serving's shape: {"error": "..."}.
"""

import io
import json
import logging
import threading
from http import HTTPStatus
from pathlib import Path
from typing import Callable, Iterable, NamedTuple, Sequence, Tuple

import jinja2
import werkzeug
from PIL import Image
from werkzeug import exceptions, formparser

from naive_student.estimators.custom.signature_model import SignatureModel
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.serving import any_signature, limits, rest, routes
from naive_student.experiments.serving.versions import Versions
from naive_student.input_fns.media import images
from naive_student.migrations import JsonObject

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src blob: data:; style-src 'unsafe-inline'; "
    "script-src 'unsafe-inline'; connect-src 'self'"
)


class Reply(NamedTuple):
    """A response's body, its content type (`kind`), and any further headers."""

    body: bytes
    kind: str = "application/json"
    headers: Sequence[Tuple[str, str]] = ()


def as_json(content: JsonObject) -> Reply:
    """Returns a reply of compact JSON."""
    return Reply(json.dumps(content, separators=(",", ":")).encode())


class App:
    """Serves the current one of `versions` under the model name `name`, from any thread."""

    def __init__(self, versions: Versions, name: str) -> None:
        self._versions = versions
        self._name = name
        self._queue_slots = threading.BoundedSemaphore(limits.REQUESTS)
        # One prediction at a time uses every core already, and needs only one request's memory.
        self._prediction_lock = threading.Lock()
        self._page, self._signatures_page = (
            jinja2.Template((Path(__file__).parent / name).read_text("utf-8"), autoescape=True)
            for name in ("page.html", "signatures.html")
        )

    def __call__(self, environ: dict, start_response: Callable) -> Iterable[bytes]:
        try:
            status, reply = HTTPStatus.OK, self._dispatch(werkzeug.Request(environ))
        except exceptions.HTTPException as error:
            status, reply = HTTPStatus(error.code or 500), as_json({"error": error.description})
        except Exception as error:
            logging.exception("A request failed")
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            reply = as_json({"error": type(error).__name__})
        headers = [("X-Content-Type-Options", "nosniff"), *reply.headers]
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            headers.append(("Retry-After", "1"))
        response = werkzeug.Response(
            reply.body, f"{status.value} {status.phrase}", headers, content_type=reply.kind
        )
        return response(environ, start_response)

    def _dispatch(self, request: werkzeug.Request) -> Reply:
        version, predictor = self._versions.current
        endpoint = routes.match(request.method, request.environ["PATH_INFO"], self._name, version)
        if endpoint == "page":
            page = self._render_page(predictor, version)
            policy = [("Content-Security-Policy", _CONTENT_SECURITY_POLICY)]
            return Reply(page.encode(errors="backslashreplace"), "text/html; charset=utf-8", policy)
        if endpoint == "status":
            return as_json(rest.status(version))
        if endpoint == "metadata":
            return as_json(rest.metadata(predictor, self._name, version))
        if (request.content_length or 0) > limits.BODY_BYTES:
            raise exceptions.RequestEntityTooLarge(limits.BODY_TOO_LARGE)
        if not self._queue_slots.acquire(blocking=False):
            raise exceptions.ServiceUnavailable(f"{limits.REQUESTS} requests are ahead. Try again.")
        try:
            with self._prediction_lock:
                if endpoint == "predict":
                    return as_json(rest.predict(predictor, request.get_data()))
                if isinstance(predictor, SignatureModel):
                    raise exceptions.BadRequest("This model is a Workload's. Use :predict.")
                return _predict_png(predictor, uploaded_file(request), as_mask=endpoint == "mask")
        finally:
            self._queue_slots.release()

    def _render_page(self, model: rest.Model, version: int) -> str:
        values = {"name": self._name, "version": version}
        if isinstance(model, SignatureModel):
            return self._signatures_page.render(values, signatures=any_signature.table_rows(model))
        return self._page.render(
            values, metadata=model.metadata, has_mask=model.output_type.HAS_MASK
        )


def uploaded_file(request: werkzeug.Request) -> bytes:
    """Returns the first file of a multipart form, or the whole body of any other request."""
    if request.mimetype != "multipart/form-data":
        return request.get_data()
    # Werkzeug drops a form whose file name is not UTF-8, as curl on Windows may send it. Recoding
    # the body from Latin-1 makes any bytes valid, and is undone below.
    body = request.get_data().decode("latin-1").encode()
    parser = formparser.FormDataParser(lambda *_, **__: io.BytesIO())  # No temporary files.
    _, _, uploads = parser.parse(
        io.BytesIO(body), request.mimetype, len(body), request.mimetype_params
    )
    for _, upload in uploads.items(multi=True):
        if upload.filename:  # A browser sends a file input that was left empty without one.
            return upload.read().decode().encode("latin-1")
    raise exceptions.BadRequest("The form holds no file.")


def _predict_png(predictor: Predictor, image_file: bytes, as_mask: bool) -> Reply:
    """Returns a palette PNG of class ids if `as_mask`, or else the image tinted by class."""
    if as_mask and not predictor.output_type.HAS_MASK:
        raise exceptions.BadRequest(
            "This model names one class an image. Use :overlay or :predict."
        )
    limits.check_pixels(limits.count_pixels(image_file), limits.FILE_PIXELS)
    image = limits.decode(image_file, predictor.metadata.decoding)
    prediction = predictor.predict(image, labels_only=True)
    classes = predictor.metadata.classes
    if as_mask:
        output = images.with_palette(prediction["labels"], classes)
    else:
        output = Image.fromarray(predictor.output_type.overlay(image, prediction, classes))
    png = io.BytesIO()
    output.save(png, "PNG", compress_level=1)
    return Reply(png.getvalue(), "image/png")
