"""Samples and augments training batches, as a pure function of (seed, round, batch number).

No state passes from one batch to the next, so a resumed run sees exactly what an undisturbed one
would, and starting at batch 100,000 costs nothing.
"""

import dataclasses
import functools
import itertools
import math
import threading
import zlib
from pathlib import Path
from typing import Callable, Dict, Iterator, NamedTuple, Optional, Sequence, Tuple, Union

import cachetools
import numpy as np
from numpy.random import Generator

from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import masks, segments, soft_labels
from naive_student.input_fns.loading import augment
from naive_student.input_fns.media import cache, images

FEATURES_KEY = "encoded"  # In an example and in the Estimator's features.

WEAK = "weak"  # The key of the crops before colour jitter, which an online teacher labels.
WHOLE = slice(None)
_DECODED_BYTES = 512 << 20  # The memory for recently used images and labels.
# Reads a teacher's soft labels for a frame, as `soft_labels.read` returns them.
Scores = Callable[[records.Record], np.ndarray]
# Reads one view's features, float16 [rows, columns, channels].
FeatureReader = Callable[[], np.ndarray]


class FeatureSource(NamedTuple):
    """A frozen backbone, as the input pipeline sees it.

    Attributes:
      stride: The side of one cell of the feature map, in pixels.
      reader: Takes an image and a zoom. Keep a reader, not its features, which hold a file open.
    """

    stride: int
    reader: Callable[[np.ndarray, float], FeatureReader]

    def compute(self, image: np.ndarray, zoom: float) -> np.ndarray:
        """Reads a view's features once."""
        return self.reader(image, zoom)()


class EncodedView(NamedTuple):
    """One view of an example, laid out so that a crop is a plain slice.

    Attributes:
      image: What the backbone is given: uint8 [H, W, 3], mirrored if the view is.
      read_features: Gives that image's, at the view's zoom.
      maps: The example's maps, at the size of the feature map times its stride.
    """

    image: np.ndarray
    read_features: FeatureReader
    maps: augment.Example

    @classmethod
    def of(
        cls, example: augment.Example, view: augment.View, features: FeatureSource
    ) -> "EncodedView":
        """Mirrors and resizes an example of any size."""
        step = -1 if view.mirrored else 1
        example = {key: np.ascontiguousarray(value[:, ::step]) for key, value in example.items()}
        read_features = features.reader(example["image"], view.zoom)
        rows, columns, _ = read_features().shape
        size = rows * features.stride, columns * features.stride
        maps = {
            key: (images.resize if key == "image" else images.resize_labels)(value, size)
            for key, value in example.items()
        }
        return cls(example["image"], read_features, maps)


def crop_with_features(
    view: EncodedView,
    random: Generator,
    side: int,
    stride: int,
    anchor: Optional[Tuple[int, int]] = None,
) -> augment.Example:
    """Cuts a random square of whole feature cells, in place of `augment.crop`.

    Args:
      view: Of an example.
      random: The generator.
      side: The crop's side in pixels, a multiple of the stride.
      stride: The side of one cell of the feature map, in pixels.
      anchor: A pixel (row, column) of the view's maps that the crop must cover.

    Returns:
      The view's maps at [side, side, …], and under FEATURES_KEY the features as float16
      [side / stride, side / stride, channels]. Padding is at the bottom and the right.
    """
    encoded, cells = view.read_features(), side // stride
    top, left = (
        augment.draw_start(random, length, min(cells, length), anchor and anchor[axis] // stride)
        for axis, length in enumerate(encoded.shape[:2])
    )
    cropped = {}
    for key, values in {**view.maps, FEATURES_KEY: encoded}.items():
        cell_side = 1 if key == FEATURES_KEY else stride
        span = cells * cell_side
        part = values[top * cell_side :, left * cell_side :][:span, :span]
        if part.shape[:2] == (span, span):
            cropped[key] = np.array(part)
        else:
            padding = augment.PADDING.get(key, 0)
            cropped[key] = np.full((span, span, *part.shape[2:]), padding, part.dtype)
            cropped[key][: part.shape[0], : part.shape[1]] = part
    return cropped


@dataclasses.dataclass(eq=False)
class _Pool:
    """The human-labelled or the pseudo-labelled images, with their weights for balanced sampling.

    Attributes:
      is_pseudo: Which of the two. It also seeds the draws.
      records: The images.
      per_batch: How many crops of a batch come from them.
      views: In which a frozen backbone encodes them.
      class_ids: The classes that occur in them.
      cumulative_weights: [class in `class_ids`, record]: running sums of the sampling weights.
    """

    is_pseudo: bool
    records: Sequence[records.Record]
    per_batch: int
    views: Sequence[augment.View]

    def __post_init__(self) -> None:
        pixels = np.array([record.pixels for record in self.records] or [[]], np.float32).T
        self.class_ids = np.flatnonzero(pixels.any(axis=1))
        # The square root favours images with much of a class without starving the others.
        self.cumulative_weights = np.sqrt(pixels[self.class_ids]).cumsum(axis=1, dtype=float)


class TrainBatches:
    """Makes any training batch on demand, from any thread. Human labels come first in each.

    Attributes:
      side: The crops' side, in pixels.
      batch_size: The number of crops in a batch.
      features: The frozen backbone, if there is one.
      extras: A batch's keys besides 'name', 'image' and 'labels'.
    """

    def __init__(
        self,
        data: records.Data,
        pseudo: Sequence[records.Record],
        counts: Tuple[int, int],
        options: augment.Augment,
        seed: int,
        round_name: str,
        with_instances: bool = False,
        features: Optional[FeatureSource] = None,
        scores: Optional[Scores] = None,
        working_size: Optional[int] = None,
    ) -> None:
        """Sets what batches are made from.

        Args:
          data: Its train records have the human labels.
          pseudo: The pseudo-labelled frames. If they have no labels, the teacher is online, and
            batches get the crops before colour jitter as 'weak'.
          counts: How many human-labelled and how many pseudo-labelled crops make a batch.
          options: The augmentations.
          seed: The experiment's.
          round_name: Also seeds the draws.
          with_instances: Whether labels are panoptic ids.
          features: A frozen backbone, whose cached features are cropped with the images.
          scores: Reads the teacher's soft labels for one of `pseudo`.
          working_size: The network's, to which larger images are shrunk as they are cropped.
        """
        self.side = options.crop_side(data.typical_side)
        if features:
            self.side = max(round(self.side / features.stride), 2) * features.stride
        self.batch_size = sum(counts)
        self.features = features
        self._scores = scores
        self._working_size = working_size
        self._is_online = any(record.label is None for record in pseudo)
        extras = (FEATURES_KEY, features), (soft_labels.KEY, scores), (WEAK, self._is_online)
        self.extras = [key for key, is_present in extras if is_present]
        self._pools = (
            _Pool(False, data.train, counts[0], options.frozen_views(len(data.train))),
            # Unlabelled frames are many, and the teacher has encoded this one view already.
            _Pool(True, pseudo, counts[1], [augment.View()]),
        )
        self._slots = [(pool, slot) for pool in self._pools for slot in range(pool.per_batch)]
        self._data = data
        self._options = options
        self._with_instances = with_instances
        self._seed = seed, zlib.crc32(round_name.encode())
        # The label of a frame that has none yet, which only tells where it is void.
        self._blank_label = np.where(masks.void_pixels(data), spec.VOID, 0).astype(np.uint8)
        self._epoch_order = functools.lru_cache(maxsize=8)(self._shuffle)
        decoded: cachetools.LRUCache = cachetools.LRUCache(_DECODED_BYTES, _size_in_bytes)
        remembered = cachetools.cached(
            decoded,
            key=lambda record, *others: (record.image, record.label, *others),
            lock=threading.Lock(),
        )
        self._load, self._load_view = remembered(self._decode), remembered(self._decode_view)

    def __call__(self, number: int, share: slice = WHOLE) -> Dict[str, np.ndarray]:
        """Makes a batch.

        Args:
          number: Which one, from 0.
          share: The crops to make, such as one worker's.

        Returns:
          'name' [N], 'image' uint8 [N, side, side, 3], 'labels' [N, side, side], and the extras.
        """
        crops = [
            self._example(pool, number * pool.per_batch + slot) for pool, slot in self._slots[share]
        ]
        batch = {key: np.stack([example[key] for _, example in crops]) for key in crops[0][1]}
        return {"name": np.array([encode_name(name) for name, _ in crops], object), **batch}

    def views(self) -> Iterator[Tuple[records.Record, augment.View]]:
        """Yields every image and view that a frozen backbone may be asked to encode."""
        for pool in self._pools:
            if pool.per_batch:
                yield from itertools.product(pool.records, pool.views)

    def _random(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, *key])

    def _shuffle(self, pool: _Pool, epoch: int) -> np.ndarray:
        return self._random(0, int(pool.is_pseudo), epoch).permutation(len(pool.records))

    def _decode(self, record: records.Record, is_pseudo: bool) -> augment.Example:
        example = {"image": cache.read_image(Path(record.image), self._data.decoding)}
        if record.label:
            example.update(segments.read_maps(record, self._with_instances))
        else:
            example["labels"] = images.resize_labels(self._blank_label, record.size)
        if self._scores and is_pseudo:
            example[soft_labels.KEY] = self._scores(record)
        return example

    def _decode_view(
        self, record: records.Record, is_pseudo: bool, view: augment.View
    ) -> EncodedView:
        assert self.features is not None
        return EncodedView.of(self._decode(record, is_pseudo), view, self.features)

    def _example(self, pool: _Pool, position: int) -> Tuple[str, augment.Example]:
        """Returns the name and the crop at a position in a pool's endless sequence of crops."""
        random = self._random(1, int(pool.is_pseudo), position)
        epoch, offset = divmod(position, len(pool.records))
        name, example = self._crop(pool, self._epoch_order(pool, epoch)[offset], random)
        if pool.is_pseudo and not self._is_online and random.random() < self._options.cutmix:
            other_name, other = self._crop(pool, random.integers(len(pool.records)), random)
            return f"{name} + {other_name}", augment.cutmix(example, other, random)
        return name, example

    def _crop(
        self, pool: _Pool, index: int, random: np.random.Generator
    ) -> Tuple[str, augment.Example]:
        """Augments the image at `index`, or for a class-balanced crop one drawn in its place."""
        options, class_id = self._options, None
        if len(pool.class_ids) and random.random() < options.balanced_share:
            row = random.integers(len(pool.class_ids))
            class_id, weights = pool.class_ids[row], pool.cumulative_weights[row]
            index = np.searchsorted(weights, random.random() * weights[-1], side="right")
        record = pool.records[index]
        if self.features:
            view = pool.views[random.integers(len(pool.views))]
            encoded = self._load_view(record, pool.is_pseudo, view)
            anchor = _draw_pixel(encoded.maps["labels"], class_id, random)
            example = crop_with_features(encoded, random, self.side, self.features.stride, anchor)
        else:
            example = self._load(record, pool.is_pseudo)
            anchor = _draw_pixel(example["labels"], class_id, random)
            shrinking = min((self._working_size or math.inf) / min(record.size), 1)
            scales = [shrinking * scale for scale in options.scales]
            example = augment.crop(example, random, self.side, scales, anchor)
        example["labels"] = segments.pack(example, self._data.classes)
        example.pop("instances", None)
        if options.flip and (options.mirror_features or not self.features):
            example = augment.flip(example, random)
        if self._scores and not pool.is_pseudo:
            shape = self.side, self.side, len(self._data.classes)
            example[soft_labels.KEY] = np.zeros(shape, np.uint8)
        if self._is_online:
            example[WEAK] = example["image"]
        strength = options.pseudo_color if pool.is_pseudo else options.color
        return record.name, augment.jitter_color(example, random, strength, strong=pool.is_pseudo)


def _size_in_bytes(decoded: Union[augment.Example, EncodedView]) -> int:
    if isinstance(decoded, EncodedView):
        return decoded.image.nbytes + _size_in_bytes(decoded.maps)
    return sum(array.nbytes for array in decoded.values())


def _draw_pixel(
    labels: np.ndarray, class_id: Optional[int], random: np.random.Generator
) -> Optional[Tuple[int, int]]:
    """Returns the (row, column) of a random pixel of a class, or None if there is none."""
    if class_id is None:
        return None
    stride = 1 + int(labels.size**0.5) // 1024  # Bounds the cost on very large images.
    indices = np.flatnonzero(labels[::stride, ::stride] == class_id)
    if not len(indices):  # A few pixels of a class can vanish when the image is shrunk.
        return None
    width = math.ceil(labels.shape[1] / stride)
    row, column = divmod(int(indices[random.integers(len(indices))]), width)
    return row * stride, column * stride


def encode_name(name: str) -> bytes:
    """Returns a sample's name as valid UTF-8, even if its file's name is not."""
    return name.encode(errors="backslashreplace")
