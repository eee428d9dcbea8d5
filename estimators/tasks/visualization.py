"""Draws one evaluated sample, for TensorBoard and the report."""

from typing import Dict, Sequence

import numpy as np
from PIL import Image, ImageDraw

from naive_student.input_fns import spec
from naive_student.input_fns.formats import segments
from naive_student.input_fns.media import images

_PANEL_SIDE = 360
_SQUARE = 160
_ERROR_COLOR = (255, 40, 40)


def of_labels(
    image: np.ndarray, truth: np.ndarray, predicted: np.ndarray, classes: Sequence[spec.Class]
) -> Dict[str, np.ndarray]:
    """Returns input, truth, prediction and the pixels of a wrong class, as uint8 RGB."""
    size = images.working_shape(image.shape, _PANEL_SIDE)
    image = images.resize(image, size)
    truth, predicted = (images.resize_labels(ids, size) for ids in (truth, predicted))
    mistakes = image // 3
    mistakes[
        (segments.classes_of(predicted) != segments.classes_of(truth)) & (truth != spec.VOID)
    ] = _ERROR_COLOR
    return {
        "input": image,
        "truth": segments.paint(truth, classes),
        "prediction": segments.paint(predicted, classes),
        "errors": mistakes,
    }


def captioned(image: np.ndarray, text: str) -> np.ndarray:
    """Returns the image as a square, above a line of text."""
    sheet = Image.new("RGB", (_SQUARE, _SQUARE + 16), "white")
    sheet.paste(Image.fromarray(images.resize(image, (_SQUARE, _SQUARE))))
    # The built-in font has no other letters.
    line = " ".join(text.encode("latin-1", "backslashreplace").decode("latin-1").split())
    ImageDraw.Draw(sheet).text((2, _SQUARE + 3), line, "black")
    return np.asarray(sheet)
