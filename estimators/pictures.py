"""Draws one evaluated sample for TensorBoard."""

from typing import Sequence

import numpy as np

from naive_student.input_fns import images, segments, spec

_PANEL_SIDE = 360
_ERROR_COLOR = (255, 40, 40)


def side_by_side(
    image: np.ndarray, truth: np.ndarray, predicted: np.ndarray, classes: Sequence[spec.Class]
) -> np.ndarray:
    """Returns input, truth, prediction and the pixels of a wrong class, as uint8 RGB."""
    size = images.working_shape(image.shape, _PANEL_SIDE)
    image = images.resize(image, size)
    truth, predicted = (images.resize_labels(ids, size) for ids in (truth, predicted))
    mistakes = image // 3
    mistakes[
        (segments.classes_of(predicted) != segments.classes_of(truth)) & (truth != spec.VOID)
    ] = _ERROR_COLOR
    return np.concatenate(
        [image, segments.paint(truth, classes), segments.paint(predicted, classes), mistakes],
        axis=1,
    )
