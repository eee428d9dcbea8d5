"""Training batches as a pure function of (seed, round, batch number, place in the batch).

No state passes from one batch to the next, so a resumed run sees exactly what an undisturbed one
would, and starting at batch 100,000 costs nothing.
"""

import collections
import functools
import statistics
import threading
import zlib
from pathlib import Path
from typing import Dict, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.input_fns import augment, cache, records

_DECODED_BYTES = 256 << 20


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

    def __init__(self, upright: bool) -> None:
        self._upright = upright
        self._examples: collections.OrderedDict[Tuple, augment.Example] = collections.OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, record: records.Record) -> augment.Example:
        key = record.image, record.label
        with self._lock:
            if key in self._examples:
                self._examples.move_to_end(key)
                return self._examples[key]
        example = {
            "image": cache.read_image(Path(record.image), self._upright),
            "labels": cache.read_labels(Path(str(record.label))),
        }
        with self._lock:
            if self._examples.setdefault(key, example) is example:
                self._bytes += 4 * example["labels"].size
            while self._bytes > _DECODED_BYTES:
                self._bytes -= 4 * self._examples.popitem(last=False)[1]["labels"].size
        return example


def crop_side(data: records.Data, options: augment.Augment) -> int:
    return options.crop_side(statistics.median_low(min(record.size) for record in data.train))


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
    ) -> None:
        """Takes `counts`: how many labelled and how many pseudo-labelled crops make a batch."""
        self.side = crop_side(data, options)
        self.batch_size = sum(counts)
        self._pools = _pool(0, data.train, counts[0]), _pool(1, pseudo, counts[1])
        self._options = options
        self._seed = seed, zlib.crc32(round_name.encode())
        self._decoded = _Decoded(data.upright)
        self._order = functools.lru_cache(maxsize=8)(self._shuffle)

    def __call__(self, number: int) -> Dict[str, np.ndarray]:
        """Returns 'name' [N], 'image' [N, side, side, 3] and 'labels' [N, side, side]."""
        drawn = [
            self._example(pool, number * pool.per_batch + place)
            for pool in self._pools
            for place in range(pool.per_batch)
        ]
        batch = {
            key: np.stack([example[key] for _, example in drawn]) for key in ("image", "labels")
        }
        return {"name": np.array([encode(name) for name, _ in drawn], object), **batch}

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
        if pool.number and random.random() < self._options.cutmix:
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
        example = self._decoded.get(record)
        anchor = None if class_id is None else _pixel_of(example["labels"], class_id, random)
        example = augment.crop(example, random, self.side, options.scales, anchor)
        if options.flip:
            example = augment.flip(example, random)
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
