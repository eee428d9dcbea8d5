"""Crops a frozen backbone's cached feature map together with the image and labels under it."""

from typing import Callable, NamedTuple, Optional, Tuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from naive_student.input_fns.loading import augment

KEY = "encoded"  # In an example and in the Estimator's features.


class FeatureSource(NamedTuple):
    """A frozen backbone, as the input pipeline sees it.

    Attributes:
      stride: The side of one cell of the feature map, in pixels.
      compute: Takes an image and a zoom, and returns float16 [rows, columns, channels].
    """

    stride: int
    compute: Callable[[np.ndarray, float], np.ndarray]


def crop(
    example: augment.Example,
    random: Generator,
    side: int,
    view: augment.View,
    features: FeatureSource,
    anchor: Optional[Tuple[int, int]] = None,
) -> augment.Example:
    """Cuts a random square of whole feature cells, in place of `augment.crop`.

    Args:
      example: Of any size.
      random: The generator.
      side: The crop's side in pixels, a multiple of the stride.
      view: The zoom and flip at which the image is encoded.
      features: Gives the feature map.
      anchor: A pixel (row, column) that the crop must cover.

    Returns:
      The example's maps at [side, side, …], and under KEY the features as float16
      [side / stride, side / stride, channels]. Padding is at the bottom and the right.
    """
    size = example["labels"].shape
    if view.mirrored:
        example = {key: value[:, ::-1] for key, value in example.items()}
        anchor = anchor and (anchor[0], size[1] - 1 - anchor[1])
    encoded = features.compute(example["image"], view.zoom)
    side_in_cells = side // features.stride
    window, edges, nearest_pixels = [], [], []
    for axis, length in enumerate(encoded.shape[:2]):
        cell_pixels, span = size[axis] / length, min(side_in_cells, length)
        anchor_cell = None if anchor is None else int(anchor[axis] / cell_pixels)
        start = augment.draw_start(random, length, span, anchor_cell)
        window.append(slice(start, start + span))
        edges.append((start * cell_pixels, min((start + span) * cell_pixels, size[axis])))
        centres = start + (np.arange(span * features.stride) + 0.5) / features.stride
        nearest_pixels.append((centres * cell_pixels).astype(int))
    (top, bottom), (left, right) = edges
    image = Image.fromarray(np.ascontiguousarray(example["image"])).resize(
        (len(nearest_pixels[1]), len(nearest_pixels[0])),
        Image.Resampling.BILINEAR,
        (left, top, right, bottom),
    )
    parts = {
        key: value[np.ix_(*nearest_pixels)] for key, value in example.items() if key != "image"
    }
    parts.update({"image": np.asarray(image), KEY: encoded[tuple(window)]})
    cropped = {}
    for key, part in parts.items():
        padded_side = side_in_cells if key == KEY else side
        cropped[key] = np.full(
            (padded_side, padded_side, *part.shape[2:]), augment.PADDING.get(key, 0), part.dtype
        )
        cropped[key][: part.shape[0], : part.shape[1]] = part
    return cropped
