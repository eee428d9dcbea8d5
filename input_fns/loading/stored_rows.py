"""Stores examples of any kind in small files (shards), and shuffles them into endless batches.

An example is one row of each of some named arrays, the columns. Only a few shards are ever in
memory.
"""

import contextlib
import itertools
import math
import zlib
from pathlib import Path
from typing import Any, Dict, Iterator, Mapping, NamedTuple, Sequence

import numpy as np
import safetensors.numpy

from naive_student.base import files
from naive_student.base.compat import tf

Columns = Dict[str, np.ndarray]

_TORN = safetensors.SafetensorError  # type: ignore[attr-defined]
_CHECKSUM = "checksum"
_STRINGS = " (strings)"  # Ends the name of a column that is stored as a serialized TensorProto.
_SHARDS_IN_A_WINDOW = 16
_MAX_WINDOW_BYTES = 64 << 20


class Shard(NamedTuple):
    """A file, and the indices of those of its rows that are to be used."""

    path: Path
    rows: np.ndarray


def bytes_of(column: np.ndarray) -> np.ndarray:
    """Returns a column's content as uint8 [bytes]. NumPy's own strings would lose trailing NULs."""
    if column.dtype == object:
        return np.frombuffer(tf.make_tensor_proto(column, tf.string).SerializeToString(), np.uint8)
    return np.ascontiguousarray(column).reshape(-1).view(np.uint8)


def checksum(columns: Mapping[str, np.ndarray], start: int = 0) -> int:
    """Returns the CRC-32 of some columns' content, going on from `start`."""
    for name in sorted(columns):
        start = zlib.crc32(bytes_of(columns[name]), start)
    return start


def write(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    """Writes a shard, as a safetensors file."""
    arrays = {name: np.ascontiguousarray(column) for name, column in columns.items()}
    for name in (name for name in columns if columns[name].dtype == object):
        arrays[name + _STRINGS] = bytes_of(arrays.pop(name))
    arrays[_CHECKSUM] = np.array([checksum(arrays)])
    with files.replacing(path, durable=False) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays))


def read(path: Path, names: Sequence[str]) -> Columns:
    """Returns some columns of a shard."""
    stored = safetensors.numpy.load(path.read_bytes())
    return {n: stored[n] if n in stored else _strings(stored[n + _STRINGS]) for n in names}


def is_intact(path: Path) -> bool:
    """Whether a shard is there, as it was written."""
    with contextlib.suppress(FileNotFoundError, KeyError, ValueError, _TORN):
        stored = safetensors.numpy.load(path.read_bytes())
        return stored.pop(_CHECKSUM).tolist() == [checksum(stored)]
    return False


def _strings(content: np.ndarray) -> np.ndarray:
    return tf.make_ndarray(type(tf.make_tensor_proto(0)).FromString(content.tobytes()))


def joined(parts: Sequence[Columns], padding: Mapping[str, Any]) -> Columns:
    """Concatenates the rows of several parts.

    Args:
      parts: All have the same columns. Their rows may differ in size, as padded sequences do.
      padding: What fills up shorter rows, by column. The default is 0, or the empty string.
    """
    columns = {}
    for name, first in parts[0].items():
        shapes = [part[name].shape for part in parts]
        shape = sum(shape[0] for shape in shapes), *np.max(shapes, axis=0)[1:]
        filler = padding.get(name, b"" if first.dtype == object else 0)
        columns[name], start = np.full(shape, filler, first.dtype), 0
        for part, (rows, *sides) in zip(parts, shapes):
            columns[name][(slice(start, start + rows), *map(slice, sides))] = part[name]
            start += rows
    return columns


def shuffled_batches(
    shards: Sequence[Shard],
    names: Sequence[str],
    padding: Mapping[str, Any],
    batch_size: int,
    seed: Sequence[int],
    first: int,
) -> Iterator[Columns]:
    """Yields blocks of batches for ever, as columns of [batches, batch_size, ...].

    Each pass takes the shards in a new order, and shuffles the rows within a window of several.
    A batch depends only on the seed and its number, so that a run resumes exactly.

    Args:
      shards: Each has one or more rows to use.
      names: Of the columns to read.
      padding: As for `joined`.
      batch_size: The rows in a batch.
      seed: Whole numbers below 2 ** 32.
      first: The number of the batch to begin with. No shard is read on the way there.
    """
    fitting = _MAX_WINDOW_BYTES // shards[0].path.stat().st_size
    window_count = math.ceil(len(shards) / np.clip(fitting, 2, _SHARDS_IN_A_WINDOW))
    window_count = min(window_count, math.ceil(sum(len(one.rows) for one in shards) / batch_size))
    for epoch in itertools.count():
        order = np.random.RandomState([*seed, epoch]).permutation(len(shards))
        for number, indices in enumerate(np.array_split(order, window_count)):
            window = [shards[index] for index in indices]
            row_count = sum(len(shard.rows) for shard in window)
            batch_count = math.ceil(row_count / batch_size)
            if first < batch_count:
                rows = np.random.RandomState([*seed, epoch, number]).permutation(row_count)
                rows = np.resize(rows, (batch_count, batch_size))[first:]  # It fills up the last.
                parts = [_used_rows(shard, names) for shard in window]
                yield {name: column[rows] for name, column in joined(parts, padding).items()}
            first = max(first - batch_count, 0)


def _used_rows(shard: Shard, names: Sequence[str]) -> Columns:
    return {name: column[shard.rows] for name, column in read(shard.path, names).items()}
