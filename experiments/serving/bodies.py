"""Reads a request's body, which may be gzipped, and the image file in it."""

import gzip
import io
import zlib

import werkzeug
from werkzeug import exceptions, formparser

from naive_student.experiments.serving import limits


def read(request: werkzeug.Request) -> bytes:
    """Returns the body, unzipped if its Content-Encoding says so."""
    encoding = (request.content_encoding or "identity").lower()
    if encoding == "identity":
        return request.get_data()
    if encoding not in ("gzip", "x-gzip"):
        raise exceptions.UnsupportedMediaType("Content-Encoding must be gzip, or be left out.")
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(request.get_data())).read(limits.BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise exceptions.BadRequest(f"The body is not valid gzip ({error}).") from error
    if len(body) > limits.BODY_BYTES:
        raise exceptions.RequestEntityTooLarge(limits.BODY_TOO_LARGE)
    return body


def uploaded_file(request: werkzeug.Request) -> bytes:
    """Returns the first file of a multipart form, or the whole body of any other request."""
    if request.mimetype != "multipart/form-data":
        return read(request)
    # Werkzeug drops a form whose file name is not UTF-8, as curl on Windows may send it. Recoding
    # the body from Latin-1 makes any bytes valid, and is undone below.
    body = read(request).decode("latin-1").encode()
    parser = formparser.FormDataParser(lambda *_, **__: io.BytesIO())  # No temporary files.
    _, _, uploads = parser.parse(
        io.BytesIO(body), request.mimetype, len(body), request.mimetype_params
    )
    for _, upload in uploads.items(multi=True):
        if upload.filename:  # A browser sends a file input that was left empty without one.
            return upload.read().decode().encode("latin-1")
    raise exceptions.BadRequest("The form holds no file.")
