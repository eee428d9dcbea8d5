"""Crops a frozen backbone's cached feature map together with the image and labels under it."""

from typing import Callable, NamedTuple, Optional, Tuple

import numpy as np
from numpy.random import Generator

from naive_student.input_fns.loading import augment
from naive_student.input_fns.media import images

KEY = "encoded"  # In an example and in the Estimator's features.


class FeatureSource(NamedTuple):
    """A frozen backbone, as the input pipeline sees it.

    Attributes:
      stride: The side of one cell of the feature map, in pixels.
      compute: Takes an image and a zoom, and returns float16 [rows, columns, channels].
    """

    stride: int
    compute: Callable[[np.ndarray, float], np.ndarray]


class EncodedView(NamedTuple):
    """One view of an example, laid out so that a crop is a plain slice.

    Attributes:
      image: What the backbone is given: uint8 [H, W, 3], mirrored if the view is.
      zoom: The view's.
      maps: The example's maps, at the size of the feature map times its stride.
    """

    image: np.ndarray
    zoom: float
    maps: augment.Example

    @classmethod
    def of(
        cls, example: augment.Example, view: augment.View, features: FeatureSource
    ) -> "EncodedView":
        """Mirrors and resizes an example of any size."""
        step = -1 if view.mirrored else 1
        example = {key: np.ascontiguousarray(value[:, ::step]) for key, value in example.items()}
        rows, columns, _ = features.compute(example["image"], view.zoom).shape
        size = rows * features.stride, columns * features.stride
        maps = {
            key: (images.resize if key == "image" else images.resize_labels)(value, size)
            for key, value in example.items()
        }
        return cls(example["image"], view.zoom, maps)


def crop(
    view: EncodedView,
    random: Generator,
    side: int,
    features: FeatureSource,
    anchor: Optional[Tuple[int, int]] = None,
) -> augment.Example:
    """Cuts a random square of whole feature cells, in place of `augment.crop`.

    Args:
      view: Of an example.
      random: The generator.
      side: The crop's side in pixels, a multiple of the stride.
      features: Gives the feature map.
      anchor: A pixel (row, column) of the view's maps that the crop must cover.

    Returns:
      The view's maps at [side, side, …], and under KEY the features as float16
      [side / stride, side / stride, channels]. Padding is at the bottom and the right.
    """
    encoded, stride = features.compute(view.image, view.zoom), features.stride
    cells = side // stride
    top, left = (
        augment.draw_start(random, length, min(cells, length), anchor and anchor[axis] // stride)
        for axis, length in enumerate(encoded.shape[:2])
    )
    cropped = {}
    for key, values in {**view.maps, KEY: encoded}.items():
        cell_side = 1 if key == KEY else stride
        span = cells * cell_side
        part = values[top * cell_side :, left * cell_side :][:span, :span]
        if part.shape[:2] == (span, span):
            cropped[key] = np.array(part)
        else:
            padding = augment.PADDING.get(key, 0)
            cropped[key] = np.full((span, span, *part.shape[2:]), padding, part.dtype)
            cropped[key][: part.shape[0], : part.shape[1]] = part
    return cropped
