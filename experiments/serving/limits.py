"""The server's limits on the size and number of requests, and image decoding within them."""

import io
import logging
from pathlib import Path

import numpy as np
from PIL import Image
from werkzeug import exceptions

from naive_student import errors
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.media import images

BODY_BYTES = 32 << 20
FILE_PIXELS = 50_000_000  # For :mask and :overlay, which answer with a PNG.
JSON_PIXELS = 4_200_000  # For all images of a :predict together: a pixel is 20 bytes of JSON.
JSON_SCORES = 50_000_000  # Pixels times classes, for the signatures that give every score.
REQUESTS = 8  # Predictions that may be running or waiting.
BODY_TOO_LARGE = f"The body is over the limit of {BODY_BYTES:,} bytes."

_NAME_IN_MESSAGES = Path("The image")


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


def decode(image_file: bytes, decoding: Decoding) -> np.ndarray:
    """Returns an encoded image as uint8 RGB [H, W, 3], and logs it if it suits the model ill."""
    try:
        content = io.BytesIO(image_file)
        return images.read(_NAME_IN_MESSAGES, decoding, content=content, warn=logging.warning)
    except errors.InputError as error:
        raise exceptions.BadRequest(error.text) from error
