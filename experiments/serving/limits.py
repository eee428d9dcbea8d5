"""Reads a request's body and the images in it, within the server's limits."""

import gzip
import io
import logging
import zlib
from pathlib import Path
from typing import Callable

import numpy as np
import werkzeug
from PIL import Image
from werkzeug import exceptions, formparser

from naive_student.base import errors
from naive_student.experiments.web import BODY_BYTES, BODY_TOO_LARGE
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.media import images

FILE_PIXELS = 50_000_000  # For :mask and :overlay, which answer with a PNG.
JSON_PIXELS = 4_200_000  # For all images of a :predict together: a pixel is 20 bytes of JSON.
JSON_SCORES = 50_000_000  # Pixels times classes, for the signatures that give every score.
REQUESTS = 8  # Predictions that may be running or waiting.
_NAME_IN_MESSAGES = Path("The image")


def read(request: werkzeug.Request) -> bytes:
    """Returns the body, unzipped if its Content-Encoding says so."""
    encoding = (request.content_encoding or "identity").lower()
    if encoding == "identity":
        return request.get_data()
    if encoding not in ("gzip", "x-gzip"):
        raise exceptions.UnsupportedMediaType("Content-Encoding must be gzip, or be left out.")
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(request.get_data())).read(BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise exceptions.BadRequest(f"The body is not valid gzip ({error}).") from error
    if len(body) > BODY_BYTES:
        raise exceptions.RequestEntityTooLarge(BODY_TOO_LARGE)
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


def check_pixels(count: float, limit: int) -> None:
    """Answers 413 if a request has more pixels than `limit`."""
    if count > limit:
        raise exceptions.RequestEntityTooLarge(
            f"The request has {count:,.0f} pixels, over this route's limit of {limit:,}."
        )


def count_pixels(image_file: bytes) -> int:
    """Returns an encoded image's height times its width, from the header alone.

    Raises:
      BadRequest: If the header cannot be read, or the file is a stack.
      RequestEntityTooLarge: If the image is too large for any command to open.
    """
    try:
        with images.opened_raster(_NAME_IN_MESSAGES, content=io.BytesIO(image_file)) as raster:
            (height, width), page_count = raster.size, raster.page_count
    except errors.InputError as error:
        if error.__cause__ is None:  # The header was read, so it is the size that was refused.
            raise exceptions.RequestEntityTooLarge(error.text) from error
        if isinstance(error.__cause__, Image.UnidentifiedImageError):
            raise exceptions.BadRequest(
                "The image is in no format that we know. Send a JPEG or a PNG."
            ) from error
        raise exceptions.BadRequest(error.text) from error
    if page_count > 1:
        raise exceptions.BadRequest(
            f"The image is a stack of {page_count} pages. Send them one by one, or use `predict`."
        )
    return height * width


def decode(
    image_file: bytes, decoding: Decoding, warn: Callable[[str], None] = logging.warning
) -> np.ndarray:
    """Returns an encoded image as uint8 RGB [H, W, 3], and warns if it suits the model ill."""
    try:
        content = io.BytesIO(image_file)
        return images.read(_NAME_IN_MESSAGES, decoding, content=content, warn=warn)
    except errors.InputError as error:
        raise exceptions.BadRequest(error.text) from error
