"""Data augmentation in NumPy: random crops, flips, colour jitter and CutMix, and their settings.

Each function maps an example to a new one, and draws all of its randomness from `random`. An
example is a dict with 'image' (uint8 [H, W, 3]), 'labels' ([H, W]), and perhaps further maps, such
as 'instances' or soft labels, which are moved along with the labels.
"""

import dataclasses
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

import gin
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageFilter

from naive_student.base import settings
from naive_student.input_fns import spec
from naive_student.input_fns.media import images

Example = Dict[str, np.ndarray]

PADDING = {"image": 115, "labels": spec.VOID}
_MAX_VIEWS = 150  # Of all labelled images together: each costs a pass through the backbone.
_FEW_IMAGES = 8


class View(NamedTuple):
    """A fixed zoom and flip of an image, for which a frozen backbone's features are cached."""

    zoom: float = 1.0
    mirrored: bool = False


@gin.configurable("augment")
@dataclasses.dataclass(frozen=True)
class Augment(settings.Settings):
    """How training crops are made.

    Attributes:
      crop_size: The side of the square crop. None takes `crop_share`, from 64 pixels up to
        `max_crop_size`.
      crop_share: That side, as a share of a typical image's shorter one.
      scales: The least and the greatest zoom.
      flip: Whether to mirror half of the crops. If class names tell left from right, this and
        `labeling.flip` are off, unless you set this to True yourself.
      balanced_share: The share of crops that are placed on a class drawn uniformly.
      color: The strength of brightness, contrast and saturation changes on human labels.
      pseudo_color: The same on pseudo-labelled images, which also get hue shifts and blur.
      cutmix: The share of pseudo-labelled crops that get a box pasted in from another.
      frozen_scales: For a frozen backbone, the zooms at which labelled images are encoded, in
        place of `scales`. With many images, only the first ones are used.
      max_crop_size: The largest side that `crop_share` gives.
      mirror_features: Whether to mirror crops of cached features. With over 8 labelled images, each
        zoom is then encoded only one way round, which halves the time.
    """

    GIN_NAME = "augment"

    crop_size: Optional[int] = None
    crop_share: float = 0.45
    scales: Sequence[float] = (0.75, 1.5)
    flip: bool = True
    balanced_share: float = 0.6
    color: float = 0.25
    pseudo_color: float = 0.4
    cutmix: float = 0.5
    frozen_scales: Sequence[float] = (1.0, 1.3, 0.75)
    max_crop_size: int = 256
    mirror_features: bool = False

    def check(self) -> None:
        self.at_least(16, "crop_size", "max_crop_size")
        in_order = len(self.scales) == 2 and 0 < self.scales[0] <= self.scales[1]
        self.require("scales", in_order, "(least, greatest), both above 0")
        self.fraction("crop_share", "balanced_share", "color", "pseudo_color", "cutmix")
        in_range = bool(self.frozen_scales) and all(0 < zoom <= 4 for zoom in self.frozen_scales)
        self.require("frozen_scales", in_range, "one or more numbers above 0 and up to 4")

    def idle_settings(self) -> Dict[str, str]:
        return {"augment.crop_share": "augment.crop_size takes its place"} if self.crop_size else {}

    def frozen_views(self, image_count: int) -> List[View]:
        """Returns the views in which a frozen backbone encodes each of so many labelled images."""
        if self.flip and self.mirror_features and image_count > _FEW_IMAGES:
            zooms = self.frozen_scales[: max(1, _MAX_VIEWS // image_count)]
            return [View(zoom, number % 2 == 1) for number, zoom in enumerate(zooms)]
        flips = (False, True) if self.flip else (False,)
        zooms = self.frozen_scales[: max(1, _MAX_VIEWS // (image_count * len(flips)))]
        return [View(zoom, mirrored) for zoom in zooms for mirrored in flips]

    def crop_side(self, shorter_side: int) -> int:
        """Returns the crops' side in pixels, given a typical image's shorter side."""
        by_share = max(round(self.crop_share * shorter_side / 32) * 32, 64)
        return self.crop_size or min(by_share, self.max_crop_size)


def draw_start(random: Generator, length: int, span: int, anchor: Optional[int]) -> int:
    """Draws where a crop of `span` starts on an axis of `length`, so that it covers `anchor`."""
    first, last = 0, length - span
    if anchor is not None:
        first, last = max(first, anchor - span + 1), min(last, anchor)
    return int(random.integers(first, last + 1))


def crop(
    example: Example,
    random: Generator,
    side: int,
    scales: Sequence[float],
    anchor: Optional[Tuple[int, int]] = None,
) -> Example:
    """Cuts a square at a random zoom and position. What lies past the image is void.

    Args:
      example: Of any size.
      random: The generator.
      side: The crop's side, in pixels.
      scales: The least and the greatest zoom. The draw is uniform in its logarithm.
      anchor: A pixel (row, column) that the crop must cover.

    Returns:
      The example's maps at [side, side, …].
    """
    zoom = np.exp(random.uniform(*np.log(scales)))
    source_side = max(1, round(float(side / zoom)))
    window, size = [], []
    for axis, length in enumerate(example["labels"].shape):
        span = min(source_side, length)
        start = draw_start(random, length, span, anchor and anchor[axis])
        window.append(slice(start, start + span))
        size.append(max(1, side * span // source_side))
    top, left = (int(random.integers(side - length + 1)) for length in size)
    inside = np.s_[top : top + size[0], left : left + size[1]]
    cropped = {}
    for key, array in example.items():
        resize = images.resize if key == "image" else images.resize_labels
        cropped[key] = np.full((side, side, *array.shape[2:]), PADDING.get(key, 0), array.dtype)
        cropped[key][inside] = resize(
            np.ascontiguousarray(array[tuple(window)]), (size[0], size[1])
        )
    return cropped


def flip(example: Example, random: Generator) -> Example:
    """Mirrors an example left to right, half of the time."""
    if random.random() < 0.5:
        return example
    return {key: value[:, ::-1] for key, value in example.items()}


def jitter_color(example: Example, random: Generator, strength: float, strong: bool) -> Example:
    """Changes the image's brightness, contrast and saturation.

    Args:
      example: Only its 'image' changes.
      random: The generator.
      strength: Each is scaled by a factor from 1 - strength to 1 + strength.
      strong: Whether to scale each colour channel too, and sometimes blur.
    """
    if not strength:
        return example
    image = Image.fromarray(example["image"])
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = enhancer(image).enhance(random.uniform(1 - strength, 1 + strength))
    if strong:
        gains = random.uniform(1 - strength / 4, 1 + strength / 4, (3, 1))
        image = image.point((gains * np.arange(256)).clip(0, 255).astype(int).ravel().tolist())
        if random.random() < strength / 2:
            image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.3, 1.2)))
    return {**example, "image": np.asarray(image)}


def cutmix(example: Example, other: Example, random: Generator) -> Example:
    """Pastes a random box of `other`, with all its maps, over the same box of `example`."""
    side = min(len(value) for value in example.values())  # In cells, if there are features.
    height, width = (side * random.uniform(0.3, 0.7, 2)).astype(int)
    top, left = random.integers(side - height + 1), random.integers(side - width + 1)
    # Instances of the two crops must not share a number.
    instance_offset = example["labels"].max() >> 8 << 8
    other = {**other, "labels": other["labels"] + instance_offset * (other["labels"] > spec.VOID)}
    mixed = {key: value.copy() for key, value in example.items()}
    for key, value in mixed.items():
        cell_side = len(value) // side
        box = np.s_[
            top * cell_side : (top + height) * cell_side,
            left * cell_side : (left + width) * cell_side,
        ]
        value[box] = other[key][box]
    return mixed
