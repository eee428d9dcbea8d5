"""Training batches as a pure function of (seed, round, batch number, place in the batch).

No state passes from one batch to the next, so a resumed run sees exactly what an undisturbed one
would, and starting at batch 100,000 costs nothing.
"""

import collections
import functools
import itertools
import threading
import zlib
from pathlib import Path
from typing import Callable, Dict, Iterator, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.input_fns import records, spec
from naive_student.input_fns.formats import masks, segments, soft_labels
from naive_student.input_fns.loading import augment, cached_features
from naive_student.input_fns.media import cache, images

WEAK = "weak"
WHOLE = slice(None)
_DECODED_BYTES = 256 << 20

Scores = Callable[[records.Record], np.ndarray]


class _Pool(NamedTuple):
    number: int  # 0 for human labels, 1 for pseudo-labels.
    records: Sequence[records.Record]
    per_batch: int
    # [class that occurs, record]: running sums of the odds of drawing a record for a class.
    odds: np.ndarray
    class_ids: np.ndarray


def _pool(number: int, members: Sequence[records.Record], per_batch: int) -> _Pool:
    pixels = np.array([record.pixels for record in members] or [[]], np.float32).T
    class_ids = np.flatnonzero(pixels.any(axis=1))
    # The square root favours images with much of a class without starving the others.
    return _Pool(
        number,
        members,
        per_batch,
        np.sqrt(pixels[class_ids]).cumsum(axis=1, dtype=float),
        class_ids,
    )


class _Decoded:
    """The most recently used examples, up to a fixed number of bytes."""

    def __init__(self, data: records.Data, with_instances: bool) -> None:
        self._with_instances = with_instances
        self._upright = data.upright
        covered = masks.void_pixels(data)
        self._no_label = np.where(covered, spec.VOID, 0).astype(np.uint8)
        self._examples: collections.OrderedDict[Tuple, augment.Example] = collections.OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, record: records.Record, scores: Optional[Scores]) -> augment.Example:
        key = record.image, record.label
        with self._lock:
            if key in self._examples:
                self._examples.move_to_end(key)
                return self._examples[key]
        example = {"image": cache.read_image(Path(record.image), self._upright)}
        if record.label:
            example.update(segments.read_maps(record, self._with_instances))
        else:
            example["labels"] = images.resize_labels(self._no_label, record.size)
        if scores:
            example[soft_labels.KEY] = scores(record)
        with self._lock:
            if self._examples.setdefault(key, example) is example:
                self._bytes += _size(example)
            while self._bytes > _DECODED_BYTES:
                self._bytes -= _size(self._examples.popitem(last=False)[1])
        return example


def _size(example: augment.Example) -> int:
    return sum(value.nbytes for value in example.values())


class TrainBatches:
    """Makes any batch on demand, from any thread. Human labels come first in each."""

    def __init__(
        self,
        data: records.Data,
        pseudo: Sequence[records.Record],
        counts: Tuple[int, int],
        options: augment.Augment,
        seed: int,
        round_name: str,
        with_instances: bool = False,
        features: Optional[cached_features.FeatureSource] = None,
        scores: Optional[Scores] = None,
    ) -> None:
        """Sets what batches are made from.

        Args:
          data: Its train records have the human labels.
          pseudo: The other frames. If they have no labels, batches get the clean crops as 'weak'.
          counts: How many crops of each kind make a batch.
          options: The augmentations.
          seed: The experiment's.
          round_name: Also seeds the draws.
          with_instances: Whether labels carry instances.
          features: A frozen backbone's.
          scores: Reads the teacher's probabilities for one of `pseudo`.
        """
        self.side = options.crop_side(data.typical_side)
        if features:
            self.side = max(round(self.side / features.stride), 2) * features.stride
        self.features = features
        self._scores = scores
        self._is_online = any(record.label is None for record in pseudo)
        # What a batch holds besides names, images and labels.
        extras = (cached_features.KEY, features), (soft_labels.KEY, scores), (WEAK, self._is_online)
        self.extras = [key for key, wanted in extras if wanted]
        # Unlabelled frames are many, and the teacher has encoded this one view already.
        self._views = options.frozen_views(len(data.train)), [augment.View()]
        self.batch_size = sum(counts)
        self._pools = _pool(0, data.train, counts[0]), _pool(1, pseudo, counts[1])
        self._places = [(pool, place) for pool in self._pools for place in range(pool.per_batch)]
        self._options = options
        self._seed = seed, zlib.crc32(round_name.encode())
        self._decoded = _Decoded(data, with_instances)
        self._classes = data.classes
        self._order = functools.lru_cache(maxsize=8)(self._shuffle)

    def __call__(self, number: int, share: slice = WHOLE) -> Dict[str, np.ndarray]:
        """Returns 'name' [N], 'image' [N, side, side, 3], 'labels' [N, side, side] and extras."""
        drawn = [
            self._example(pool, number * pool.per_batch + place)
            for pool, place in self._places[share]
        ]
        batch = {key: np.stack([example[key] for _, example in drawn]) for key in drawn[0][1]}
        return {"name": np.array([encode(name) for name, _ in drawn], object), **batch}

    def views(self) -> Iterator[Tuple[records.Record, augment.View]]:
        """Lists all that a frozen backbone will be asked to encode."""
        for pool in self._pools:
            if pool.per_batch:
                yield from itertools.product(pool.records, self._views[pool.number])

    def _random(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, *key])

    def _shuffle(self, pool_number: int, epoch: int) -> np.ndarray:
        return self._random(0, pool_number, epoch).permutation(
            len(self._pools[pool_number].records)
        )

    def _example(self, pool: _Pool, position: int) -> Tuple[str, augment.Example]:
        random = self._random(1, pool.number, position)
        epoch, place = divmod(position, len(pool.records))
        name, example = self._crop(pool, self._order(pool.number, epoch)[place], random)
        if pool.number and not self._is_online and random.random() < self._options.cutmix:
            other_name, other = self._crop(pool, random.integers(len(pool.records)), random)
            return f"{name} + {other_name}", augment.cutmix(example, other, random)
        return name, example

    def _crop(
        self, pool: _Pool, index: int, random: np.random.Generator
    ) -> Tuple[str, augment.Example]:
        options, class_id = self._options, None
        if len(pool.class_ids) and random.random() < options.balanced_share:
            row = random.integers(len(pool.class_ids))
            class_id, odds = pool.class_ids[row], pool.odds[row]
            index = np.searchsorted(odds, random.random() * odds[-1], side="right")
        record = pool.records[index]
        example = self._decoded.get(record, self._scores if pool.number else None)
        anchor = None if class_id is None else _pixel_of(example["labels"], class_id, random)
        if self.features:
            views = self._views[pool.number]
            view = views[random.integers(len(views))]
            example = cached_features.crop(example, random, self.side, view, self.features, anchor)
        else:
            example = augment.crop(example, random, self.side, options.scales, anchor)
        example["labels"] = segments.pack(example, self._classes)
        example.pop("instances", None)
        if options.flip and not self.features:
            example = augment.flip(example, random)
        if self._scores and not pool.number:
            shape = self.side, self.side, len(self._classes)
            example[soft_labels.KEY] = np.zeros(shape, np.uint8)
        if self._is_online:
            example[WEAK] = example["image"]
        strength = options.pseudo_color if pool.number else options.color
        return record.name, augment.jitter_color(
            example, random, strength, strong=bool(pool.number)
        )


def _pixel_of(
    labels: np.ndarray, class_id: int, random: np.random.Generator
) -> Optional[Tuple[int, int]]:
    stride = 1 + int(labels.size**0.5) // 1024  # Bounds the cost on very large images.
    places = np.flatnonzero(labels[::stride, ::stride] == class_id)
    if not len(places):  # A few pixels of a class can vanish when the image is shrunk.
        return None
    row, column = divmod(int(places[random.integers(len(places))]), -(-labels.shape[1] // stride))
    return row * stride, column * stride


def encode(name: str) -> bytes:
    """Returns a name as valid UTF-8, even that of a file whose name is not."""
    return name.encode(errors="backslashreplace")
