"""Builds the Estimator's training and evaluation `input_fn`s, as tf.data over NumPy batches."""

import collections
import dataclasses
import functools
from pathlib import Path
from typing import Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from naive_student.base.compat import options_without_autotuning, tf
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import segments
from naive_student.input_fns.loading import batches
from naive_student.input_fns.media import images, tiles

_EVAL_BATCH_PIXELS = 1 << 20

Batch = Dict[str, np.ndarray]


@dataclasses.dataclass(eq=False)
class InputFn:
    """Feeds an Estimator with `make_batch(number)` for each number from `start` up to `stop`.

    Attributes:
      make_batch: Returns 'name' [N], 'image' [N, H, W, 3], 'labels' [N, H, W] and the extras.
      start: The first batch's number.
      stop: One more than the last one's.
      shape: [N, H, W], with None where it varies.
      threads: How many batches are made at once.
      extras: The further keys. Cached features are float16, and the others uint8.
      failure: The exception that `make_batch` raised, which TensorFlow passes on only as text.
    """

    make_batch: Callable[[int], Batch]
    start: int
    stop: int
    shape: Sequence[Optional[int]]
    threads: int
    extras: Sequence[str] = ()
    failure: Optional[Exception] = None

    @property
    def _dtypes(self) -> Dict[str, tf.DType]:
        extras = {
            key: tf.float16 if key == batches.FEATURES_KEY else tf.uint8 for key in self.extras
        }
        return {"name": tf.string, "image": tf.uint8, "labels": tf.int32, **extras}

    def __call__(self) -> tf.data.Dataset:
        """Returns a data set of (features, int32 labels), in the order of the batches' numbers."""
        options = options_without_autotuning()
        # Threads of its own, or the input would queue behind the training step's ops.
        options.experimental_threading.private_threadpool_size = self.threads
        # AutoGraph has nothing to convert here, and would spend a second on imports.
        tensors = tf.autograph.experimental.do_not_convert(self._tensors)
        dataset = tf.data.Dataset.range(self.start, self.stop).map(tensors, self.threads)
        return dataset.prefetch(2).with_options(options)

    def _arrays(self, number: np.ndarray) -> List[np.ndarray]:
        try:
            batch = self.make_batch(int(number))
        except Exception as error:
            self.failure = error
            # Wrapped, because a StopIteration would pass for the end of the data.
            raise RuntimeError(f"batch {number}: {error!r}") from error
        batch = {**batch, "labels": batch["labels"].astype(np.int32, copy=False)}
        return [batch[key] for key in self._dtypes]

    def _tensors(self, number: tf.Tensor) -> Tuple[Dict[str, tf.Tensor], tf.Tensor]:
        tensors = tf.py_func(self._arrays, [number], list(self._dtypes.values()))
        features = dict(zip(self._dtypes, tensors))
        features["name"].set_shape(self.shape[:1])
        for key in set(features) & {"image", batches.WEAK}:
            features[key].set_shape([*self.shape, 3])
        labels = features.pop("labels")
        labels.set_shape(self.shape)
        return features, labels


def train_input(
    source: batches.TrainBatches,
    start: int,
    stop: int,
    batch_at: Callable[[int], int],
    threads: int,
    shares: Sequence[slice] = (batches.WHOLE,),
) -> InputFn:
    """Returns the training `input_fn` for a range of steps.

    Args:
      source: Makes the batches.
      start: The first step, from 0.
      stop: One more than the last.
      batch_at: Gives a step's batch number.
      threads: How many batches are made at once.
      shares: Slices of a batch. Each step gets one element for each, with those crops.
    """

    def make_batch(number: int) -> Batch:
        step, share_index = divmod(number, len(shares))
        return source(batch_at(step), shares[share_index])

    sizes = {len(range(source.batch_size)[share]) for share in shares}
    batch_size = sizes.pop() if len(sizes) == 1 else None
    numbers = start * len(shares), stop * len(shares)
    return InputFn(
        make_batch, *numbers, (batch_size, source.side, source.side), threads, source.extras
    )


def eval_input(
    data: records.Data,
    scored: Sequence[records.Record],
    batch_size: int,
    with_instances: bool = False,
    features: Optional[batches.FeatureSource] = None,
) -> InputFn:
    """Returns the evaluation `input_fn`, which has each labelled pixel exactly once.

    Images of one size share a batch, and none is padded. A very large image comes in tiles, whose
    overlap is void in all but one.

    Args:
      data: Gives the classes and the working size.
      scored: The images. One without a label is all void.
      batch_size: The most images in a batch. Large ones come in smaller batches.
      with_instances: Whether labels are panoptic ids.
      features: A frozen backbone, whose features are then added to each batch.
    """
    by_size: Dict[Tuple[int, ...], List[Tuple[int, tiles.Tile]]] = collections.defaultdict(list)
    for index, record in enumerate(scored):
        for tile in tiles.cover(tiles.input_shape(record.size, data.working_size)):
            by_size[tuple(span.stop - span.start for span in tile.window)].append((index, tile))
    groups = []
    for (height, width), indexed_tiles in by_size.items():
        count = min(batch_size, max(1, _EVAL_BATCH_PIXELS // (height * width)))
        groups += [
            indexed_tiles[start : start + count] for start in range(0, len(indexed_tiles), count)
        ]

    # A large image's tiles mostly follow one another.
    @functools.lru_cache(maxsize=1)
    def load(index: int) -> Tuple[np.ndarray, np.ndarray]:
        image = images.read(Path(scored[index].image), data.decoding)
        labels = np.full(image.shape[:2], spec.VOID, np.uint8)
        if scored[index].label:
            labels = segments.read(scored[index], data.classes, with_instances)
        size = tiles.input_shape(image.shape, data.working_size)
        return images.resize(image, size), images.resize_labels(labels, size)

    def make_batch(number: int) -> Batch:
        names, pixels, label_maps = [], [], []
        for index, tile in groups[number]:
            image, labels = load(index)
            core_labels = np.full_like(labels[tile.window], spec.VOID)
            core_labels[tile.core_in_window] = labels[tile.core]
            names.append(batches.encode_name(scored[index].name))
            pixels.append(image[tile.window])
            label_maps.append(core_labels)
        batch = {
            "name": np.array(names, object),
            "image": np.stack(pixels),
            "labels": np.stack(label_maps),
        }
        if features:
            batch[batches.FEATURES_KEY] = np.stack(
                [features.compute(image, 1.0) for image in pixels]
            )
        return batch

    extras = [batches.FEATURES_KEY] if features else []
    return InputFn(make_batch, 0, len(groups), [None] * 3, threads=1, extras=extras)
