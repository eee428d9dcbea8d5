"""Crops for a frozen backbone: whole cells of an image's stored features, with their pixels."""

from typing import Callable, NamedTuple, Optional, Tuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from naive_student.input_fns.loading import augment

KEY = "encoded"


class FeatureSource(NamedTuple):
    """Where features come from.

    Attributes:
      stride: The pixels to a cell.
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
    """Is `augment.crop` for one fixed view. `side` is a multiple of the stride."""
    size = example["labels"].shape
    if view.mirrored:
        example = {key: value[:, ::-1] for key, value in example.items()}
        anchor = anchor and (anchor[0], size[1] - 1 - anchor[1])
    encoded, count = features.compute(example["image"], view.zoom), side // features.stride
    window, edges, nearest = [], [], []
    for axis, length in enumerate(encoded.shape[:2]):
        cell, span = size[axis] / length, min(count, length)
        held = None if anchor is None else int(anchor[axis] / cell)
        start = augment.place(random, length, span, held)
        window.append(slice(start, start + span))
        edges.append((start * cell, min((start + span) * cell, size[axis])))
        centres = start + (np.arange(span * features.stride) + 0.5) / features.stride
        nearest.append((centres * cell).astype(int))
    (top, bottom), (left, right) = edges
    image = Image.fromarray(np.ascontiguousarray(example["image"])).resize(
        (len(nearest[1]), len(nearest[0])), Image.Resampling.BILINEAR, (left, top, right, bottom)
    )
    parts = {key: value[np.ix_(*nearest)] for key, value in example.items() if key != "image"}
    parts.update({"image": np.asarray(image), KEY: encoded[tuple(window)]})
    cropped = {}
    for key, part in parts.items():
        full = count if key == KEY else side
        cropped[key] = np.full(
            (full, full, *part.shape[2:]), augment.PADDING.get(key, 0), part.dtype
        )
        cropped[key][: part.shape[0], : part.shape[1]] = part
    return cropped
