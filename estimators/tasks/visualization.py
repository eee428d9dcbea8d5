"""Draws an image beside its true and predicted labels, for TensorBoard and the report."""

from typing import Dict, Sequence

import numpy as np
from PIL import Image, ImageDraw

from naive_student.input_fns import spec
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import images

_PANEL_SIDE = 360
_THUMBNAIL_SIDE = 160
_ERROR_STRIPES = np.uint8([(255, 40, 40), (255, 255, 255)])  # Any one colour may be a class's.


def label_panels(
    image: np.ndarray, truth: np.ndarray, predicted: np.ndarray, classes: Sequence[spec.Class]
) -> Dict[str, np.ndarray]:
    """Draws one segmented image, shrunk to a size for viewing.

    Args:
      image: uint8 RGB [H, W, 3].
      truth: Segment ids [H, W], with 255 for void.
      predicted: The same, from the model.
      classes: In id order, for their colours.

    Returns:
      uint8 RGB panels: 'input', 'truth', 'prediction', and 'errors', striped where it is wrong.
    """
    size = images.working_shape(image.shape, _PANEL_SIDE)
    image = images.resize(image, size)
    truth, predicted = (images.resize_labels(ids, size) for ids in (truth, predicted))
    is_wrong = segments.classes_of(predicted) != segments.classes_of(truth)
    mistakes = image // 3
    rows, columns = np.nonzero(is_wrong & (truth != spec.VOID))
    mistakes[rows, columns] = _ERROR_STRIPES[(rows + columns) // 3 % 2]
    return {
        "input": image,
        "truth": segments.paint(truth, classes),
        "prediction": segments.paint(predicted, classes),
        "errors": mistakes,
    }


def captioned(image: np.ndarray, text: str) -> np.ndarray:
    """Returns a uint8 RGB image as a square thumbnail, above a line of text."""
    sheet = Image.new("RGB", (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE + 16), "white")
    sheet.paste(Image.fromarray(images.resize(image, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))))
    # Pillow's built-in font has only Latin-1.
    line = " ".join(text.encode("latin-1", "backslashreplace").decode("latin-1").split())
    ImageDraw.Draw(sheet).text((2, _THUMBNAIL_SIDE + 3), line, "black")
    return np.asarray(sheet)
