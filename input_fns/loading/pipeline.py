"""The `input_fn`s: numbered batches, made in parallel and ahead of the step."""

import collections
import functools
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, List, Optional, Sequence, Tuple

import numpy as np

from naive_student.compat import tf
from naive_student.input_fns import records, spec
from naive_student.input_fns.formats import segments
from naive_student.input_fns.loading import batches, cached_features
from naive_student.input_fns.media import images, tiles

_EVAL_BATCH_PIXELS = 1 << 20

Batch = Dict[str, np.ndarray]


class InputFn:
    """Feeds an Estimator with `make_batch(number)` for each number from `start` up to `stop`.

    Attributes:
      failure: The exception that `make_batch` raised, which TensorFlow passes on only as text.
    """

    def __init__(
        self,
        make_batch: Callable[[int], Batch],
        start: int,
        stop: int,
        shape: Sequence[Optional[int]],
        threads: int,
        extras: Sequence[str] = (),
    ) -> None:
        """Takes the batches' `shape` as [N, H, W], with None where it varies."""
        self._kinds = {"name": tf.string, "image": tf.uint8, "labels": tf.int32}
        self._kinds.update(
            {key: tf.float16 if key == cached_features.KEY else tf.uint8 for key in extras}
        )
        self.make_batch = make_batch
        self.numbers = start, stop
        self._shape = list(shape)
        self._threads = threads
        self.failure: Optional[Exception] = None

    def __call__(self) -> tf.data.Dataset:
        options = tf.data.Options()
        # Threads of its own, or the input would queue behind the training step's ops.
        options.experimental_threading.private_threadpool_size = self._threads
        # AutoGraph has nothing to convert here, and would spend a second on imports.
        tensors = tf.autograph.experimental.do_not_convert(self._tensors)
        dataset = tf.data.Dataset.range(*self.numbers).map(tensors, self._threads)
        return dataset.prefetch(2).with_options(options)

    def _arrays(self, number: np.ndarray) -> List[np.ndarray]:
        try:
            batch = self.make_batch(int(number))
        except Exception as error:
            self.failure = error
            # Wrapped, because a StopIteration would pass for the end of the data.
            raise RuntimeError(f"batch {number}: {error!r}") from error
        batch = {**batch, "labels": batch["labels"].astype(np.int32, copy=False)}
        return [batch[key] for key in self._kinds]

    def _tensors(self, number: tf.Tensor) -> Tuple[Dict[str, tf.Tensor], tf.Tensor]:
        found = dict(zip(self._kinds, tf.py_func(self._arrays, [number], [*self._kinds.values()])))
        found["name"].set_shape(self._shape[:1])
        for key in set(found) & {"image", batches.WEAK}:
            found[key].set_shape([*self._shape, 3])
        labels = found.pop("labels")
        labels.set_shape(self._shape)
        return found, labels


def train_input(
    source: batches.TrainBatches,
    start: int,
    stop: int,
    batch_at: Callable[[int], int],
    threads: int,
    shares: Sequence[slice] = (batches.WHOLE,),
) -> InputFn:
    """Returns the input for steps `start` to `stop`; `batch_at` gives each step's batch number.

    Each step gets one element for each of the `shares`, with those crops of its batch.
    """

    def make(number: int) -> Batch:
        step, place = divmod(number, len(shares))
        return source(batch_at(step), shares[place])

    sizes = {len(range(source.batch_size)[share]) for share in shares}
    crops = sizes.pop() if len(sizes) == 1 else None
    numbers = start * len(shares), stop * len(shares)
    return InputFn(make, *numbers, (crops, source.side, source.side), threads, source.extras)


def eval_input(
    data: records.Data,
    scored: Sequence[records.Record],
    batch_size: int,
    with_instances: bool = False,
    features: Optional[cached_features.FeatureSource] = None,
) -> InputFn:
    """Returns every pixel of `scored` once.

    Images of one size share a batch, and none is padded.
    """
    by_size: Dict[Any, List[Tuple[int, tiles.Tile]]] = collections.defaultdict(list)
    for index, record in enumerate(scored):
        for tile in tiles.cover(tiles.input_shape(record.size, data.working_size)):
            by_size[tuple(span.stop - span.start for span in tile.window)].append((index, tile))
    groups = []
    for (height, width), pieces in by_size.items():
        count = min(batch_size, max(1, _EVAL_BATCH_PIXELS // (height * width)))
        groups += [pieces[start : start + count] for start in range(0, len(pieces), count)]

    @functools.lru_cache(maxsize=1)
    def load(index: int) -> Tuple[np.ndarray, np.ndarray]:
        image = images.read(Path(scored[index].image), data.upright)
        labels = segments.read(scored[index], data.classes, with_instances)
        size = tiles.input_shape(image.shape, data.working_size)
        return images.resize(image, size), images.resize_labels(labels, size)

    def cut(pieces: Iterable[Tuple[int, tiles.Tile]]) -> Batch:
        names, pixels, truths = [], [], []
        for index, tile in pieces:
            image, labels = load(index)
            truth = np.full_like(labels[tile.window], spec.VOID)
            truth[tile.core_in_window] = labels[tile.core]
            names.append(batches.encode(scored[index].name))
            pixels.append(image[tile.window])
            truths.append(truth)
        batch = {
            "name": np.array(names, object),
            "image": np.stack(pixels),
            "labels": np.stack(truths),
        }
        if features:
            batch[cached_features.KEY] = np.stack(
                [features.compute(image, 1.0) for image in pixels]
            )
        return batch

    return InputFn(
        lambda number: cut(groups[number]),
        0,
        len(groups),
        [None] * 3,
        1,
        [cached_features.KEY] * bool(features),
    )
