"""The server's limits on the size and number of requests, and image decoding within them."""

import io
from pathlib import Path

import numpy as np
from werkzeug import exceptions

from naive_student import errors
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.media import images

BODY_BYTES = 32 << 20
FILE_PIXELS = 50_000_000  # For :mask and :overlay, which answer with a PNG.
JSON_PIXELS = 4_200_000  # For all images of a :predict together: a pixel is 20 bytes of JSON.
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
      BadRequest: If the header cannot be read.
      RequestEntityTooLarge: If the image is too large for any command to open.
    """
    try:
        with images.opened(_NAME_IN_MESSAGES, io.BytesIO(image_file)) as image:
            return image.height * image.width
    except errors.InputError as error:
        if error.__cause__ is None:  # Pillow read the header, so it is the size that was refused.
            raise exceptions.RequestEntityTooLarge(error.text) from error
        raise exceptions.BadRequest(
            "The image is in no format that we know. Send a JPEG or a PNG."
        ) from error


def decode(image_file: bytes, decoding: Decoding) -> np.ndarray:
    """Returns an encoded image as uint8 RGB [H, W, 3]."""
    try:
        with images.opened(_NAME_IN_MESSAGES, io.BytesIO(image_file)) as image:
            return images.to_rgb(images.turn_upright(image, decoding.upright))
    except errors.InputError as error:
        raise exceptions.BadRequest(error.text) from error
