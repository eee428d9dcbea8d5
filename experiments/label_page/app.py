"""The WSGI application of `label`, and the command that runs it.

No other site in the same browser may use it. A request must name this machine as its host, which
defeats DNS rebinding, and must have a header that a browser sends across sites only with consent.
Beyond loopback, a token takes the place of the host's name. Frames are named, and never by a path.
"""

import gzip
import hmac
import io
import json
import logging
import re
import secrets
import threading
import urllib.parse
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, Optional, Sequence

import numpy as np
import werkzeug
from PIL import Image
from werkzeug import exceptions

from naive_student.base import errors, files
from naive_student.experiments import web
from naive_student.experiments.console import Console
from naive_student.experiments.label_page.folder import Folder
from naive_student.experiments.label_page.session import Session
from naive_student.experiments.store import models
from naive_student.input_fns import spec
from naive_student.input_fns.media import images

HEADER = "X-Label-Page"  # It holds the folder's key.
_LOCAL_HOSTS = "localhost", "127.0.0.1", "::1"
_FILES = {"/": ("page.html", "text/html"), "/page.css": ("page.css", "text/css")}
_FILES.update(
    {f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("page", "canvas", "edits")}
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src blob: data:; script-src 'self'; "
    "style-src 'self' 'unsafe-inline'; connect-src 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_KINDS_OF_EDIT = "paint", "accept", "undo", "redo"
_BODY_ERRORS = KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError
_THUMBNAIL_SIDE = 72
_THREADS = 8


def run(
    sources: Sequence[Path],
    output_dir: Path,
    data_dirs: Sequence[Path],
    model: Optional[models.Choice],
    bindings: Sequence[str],
    host: str,
    port: int,
    console: Console,
) -> None:
    """Does what `api.label` does."""
    folder = Folder(output_dir)
    with web.bound_socket(host, port) as listener, folder.opened():
        session = Session(sources, folder, data_dirs, model, bindings, console)
        token = None if web.is_loopback(listener) else _token(folder)
        answer = web.listen(App(session, token, listener.getsockname()[0]), listener, _THREADS)
        url = web.url_of(listener) + (f"?token={token}" if token else "")
        console.say(f"Paint at {url}")
        console.say(
            f"  Each stroke is saved in {output_dir}. After Ctrl-C, the same command goes on."
        )
        threading.Thread(target=session.work, daemon=True).start()
        try:
            answer()
        finally:
            session.training.cancel()
            session.lock.acquire()  # The edit under way ends, and no other begins.


def _token(folder: Folder) -> str:
    """It outlasts the server, so that an open page can save its strokes after a restart."""
    path = files.cache_path("tokens", files.digest_of(folder.marker.key), ".txt")
    if not path.exists():
        with files.replacing(path) as temporary:
            temporary.touch(0o600)
            temporary.write_text(secrets.token_urlsafe(24))
    return path.read_text()


class App:
    """Answers the page of one session, from any thread."""

    def __init__(self, session: Session, token: Optional[str] = None, address: str = "") -> None:
        """Without a `token`, it answers only under a name of this machine, or its `address`."""
        self._session, self._token, self._key = session, token, session.folder.marker.key
        self._hosts, self._cookie = (*_LOCAL_HOSTS, address), f"label_{self._key[:12]}"
        self._routes: Dict[Any, Callable[[werkzeug.Request], werkzeug.Response]] = {
            ("GET", "/state"): lambda _: _json(session.state()),
            ("GET", "/image"): self._image,
            ("GET", "/labels"): self._labels,
            ("GET", "/guess"): self._guess,
            ("POST", "/edit"): self._edit,
            ("POST", "/class"): self._set_class,
            ("POST", "/train"): self._train,
        }

    def __call__(self, environ: dict, start_response: Callable) -> Iterable[bytes]:
        try:
            response = self._dispatch(werkzeug.Request(environ))
        except exceptions.HTTPException as error:
            response = _json({"error": error.description}, error.code or 500)
        except errors.InputError as error:
            response = _json({"error": error.text}, 409)
        except Exception as error:
            if not isinstance(error, (OSError, errors.Error)):
                logging.exception("A request failed")
            response = _json({"error": str(error) or type(error).__name__}, 500)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response(environ, start_response)

    def _dispatch(self, request: werkzeug.Request) -> werkzeug.Response:
        if self._token:
            given = request.args.get("token") or request.cookies.get(self._cookie) or ""
            if not hmac.compare_digest(given.encode(errors="replace"), self._token.encode()):
                raise exceptions.Forbidden(
                    "Open the address that `label` has printed, with its token."
                )
        elif re.sub(r":\d+$", "", request.host).strip("[]").lower() not in self._hosts:
            raise exceptions.Forbidden("Open the address that `label` has printed.")
        if request.method == "GET" and request.path in _FILES:
            return self._file(*_FILES[request.path])
        if (request.method, request.path) == ("GET", "/report"):
            return self._report()
        route = self._routes.get((request.method, request.path))
        if route is None:
            raise exceptions.NotFound("There is no such route.")
        origin = urllib.parse.urlsplit(request.origin or request.host_url).netloc
        if request.headers.get(HEADER) != self._key or origin != request.host:
            raise exceptions.Forbidden(
                "This page is another folder's. Start `label` with its own --output_dir."
            )
        if (request.content_length or 0) > web.BODY_BYTES:
            raise exceptions.RequestEntityTooLarge(web.BODY_TOO_LARGE)
        try:
            return route(request)
        except _BODY_ERRORS as error:
            if request.method == "GET":
                raise
            raise exceptions.BadRequest(
                f"The body is not as the page sends it ({error!r})."
            ) from error

    def _file(self, name: str, kind: str) -> werkzeug.Response:
        text = Path(__file__).with_name(name).read_text("utf-8").replace("FOLDER_KEY", self._key)
        response = werkzeug.Response(text, mimetype=kind)
        if self._token:
            response.set_cookie(self._cookie, self._token, httponly=True, samesite="Strict")
        return response

    def _report(self) -> werkzeug.Response:
        run = self._session.training.run
        if run is None or not run.report.exists():
            raise exceptions.NotFound("No model has been trained yet.")
        return werkzeug.Response(run.report.read_bytes(), mimetype="text/html")

    def _known(self, name: object) -> str:
        if not isinstance(name, str) or name not in self._session.footage.names():
            raise exceptions.Conflict(f"There is no frame '{name}' yet. Is this the same --input?")
        return name

    def _image(self, request: werkzeug.Request) -> werkzeug.Response:
        footage = self._session.footage
        record = footage.record(self._known(request.args.get("frame")))
        pixels, content = images.read(Path(record.image), footage.decoding), io.BytesIO()
        if "small" in request.args:
            pixels = images.resize(pixels, images.working_shape(record.size, _THUMBNAIL_SIDE))
        Image.fromarray(pixels).save(content, "JPEG", quality=95, subsampling=0)
        return werkzeug.Response(content.getvalue(), mimetype="image/jpeg")

    def _labels(self, request: werkzeug.Request) -> werkzeug.Response:
        session, name = self._session, self._known(request.args.get("frame"))
        size = session.footage.record(name).size
        with session.lock:
            return _planes(session.folder.read(name, size), session.folder.version(name))

    def _guess(self, request: werkzeug.Request) -> werkzeug.Response:
        stamp, guess = self._session.learner.guess(self._known(request.args.get("frame")))
        return _planes([guess.labels, (31 * guess.doubt).astype(np.uint8)] if guess else [], stamp)

    def _edit(self, request: werkzeug.Request) -> werkzeug.Response:
        session, body = self._session, json.loads(request.get_data())
        folder, name = session.folder, self._known(body["frame"])
        key, kind = body["key"], body["kind"]
        if not re.fullmatch("[0-9a-z]{1,40}", key) or kind not in _KINDS_OF_EDIT:
            raise ValueError("key or kind")
        record = session.footage.record(name)
        with session.lock:
            if session.training.is_reading:
                raise exceptions.ServiceUnavailable("Training is reading the labels.")
            before = folder.version(name)
            if kind in ("undo", "redo"):
                folder.revert(name, record.size, key, kind == "redo")
            else:
                runs = _checked_runs(body["runs"], record.size, list(folder.classes()))
                folder.add_image(name, Path(record.image))
                folder.paint(name, record.size, key, runs, kind == "accept")
            return _json({"before": before, "after": folder.version(name)})

    def _set_class(self, request: werkzeug.Request) -> werkzeug.Response:
        body, color = json.loads(request.get_data()), None
        if body.get("color"):
            red, green, blue = bytes.fromhex(body["color"].lstrip("#"))
            color = red, green, blue
        if not isinstance(body["name"], (str, type(None))):
            raise TypeError("name")
        class_id = None if body.get("id") is None else int(body["id"])
        with self._session.lock:
            return _json({"id": self._session.folder.set_class(class_id, body["name"], color)})

    def _train(self, request: werkzeug.Request) -> werkzeug.Response:
        recipe, training = json.loads(request.get_data())["recipe"], self._session.training
        with self._session.lock:
            if recipe is None:
                training.cancel()
            else:
                training.start(recipe)
        return _json(training.state())


def _checked_runs(numbers: Sequence[int], size: spec.Size, class_ids: Sequence[int]) -> np.ndarray:
    runs, pixels = np.array(numbers, np.int64).reshape(-1, 3), size[0] * size[1]
    if not np.isin(runs[:, 0], [*class_ids, spec.VOID]).all():
        raise ValueError("no such class")
    if (
        ((runs < 0) | (runs > max(pixels, spec.VOID))).any()
        or (runs[:, 1] + runs[:, 2] > pixels).any()
        or runs[:, 2].sum() > pixels
    ):
        raise ValueError("outside the frame")
    return runs


def _json(content: object, status: int = 200) -> werkzeug.Response:
    return werkzeug.Response(json.dumps(content), status, mimetype="application/json")


def _planes(planes: Sequence[np.ndarray], version: str) -> werkzeug.Response:
    """Sends maps of uint8 [H, W] as their bytes, which no image decoder can blend or recolour."""
    about = json.dumps({"version": version, "size": planes[0].shape if len(planes) else None})
    content = gzip.compress(b"".join(plane.tobytes() for plane in planes), 1)
    headers = {"Content-Encoding": "gzip", "X-Planes": about}
    return werkzeug.Response(content, headers=headers, mimetype="application/octet-stream")
