"""What a request may ask for, and how it is refused."""

import io
from http import HTTPStatus
from pathlib import Path

import numpy as np
from PIL import Image

from naive_student import errors
from naive_student.input_fns.media import images

BODY_BYTES = 32 << 20
FILE_PIXELS = 50_000_000  # For the route that answers with a PNG.
JSON_PIXELS = 4_200_000  # For all of a request's images together: a pixel is 20 bytes of JSON.
REQUESTS = 8  # Predictions that may be running or waiting.
BODY_TOO_LARGE = f"The body is over the limit of {BODY_BYTES:,} bytes."


class Refused(Exception):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        super().__init__(text)
        self.status = status


def malformed(text: str) -> Refused:
    return Refused(HTTPStatus.BAD_REQUEST, text)


def check_pixels(count: float, limit: int) -> None:
    if count > limit:
        raise Refused(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"The request has {count:,.0f} pixels, over this route's limit of {limit:,}.",
        )


def pixels_in(content: bytes) -> int:
    """Reads only an image file's header."""
    try:
        with Image.open(io.BytesIO(content), formats=images.FORMATS) as image:
            return image.height * image.width
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise malformed("The image is in no format that we know. Send a JPEG or a PNG.") from error


def decode(content: bytes, upright: bool) -> np.ndarray:
    try:
        with images.opened(Path("The image"), io.BytesIO(content)) as image:
            return images.to_rgb(images.turn_upright(image) if upright else image)
    except errors.InputError as error:
        raise malformed(error.text) from error
