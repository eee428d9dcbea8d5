"""Finds and verifies the examples that teachers have labelled for a user's own student.

They lie in pseudo_labels/, as shards of `stored_rows` with both features and labels. So the
unlabelled input is read only once, and need not give the same order twice.
"""

import dataclasses
from pathlib import Path
from typing import List

import numpy as np

from naive_student.base import files, serialization
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.input_fns.loading import stored_rows


@dataclasses.dataclass(frozen=True)
class Entry:
    """A shard's digest, and in hexadecimal a bit for each of its rows: whether it is trained on."""

    digest: str
    kept: str

    @classmethod
    def of(cls, path: Path, is_kept: np.ndarray) -> "Entry":
        """Describes a shard."""
        return cls(files.digest_files([path]), np.packbits(is_kept).tobytes().hex())


@dataclasses.dataclass(frozen=True)
class Index(serialization.StoredRecord):
    """pseudo_labels.json, which is written when all examples are labelled."""

    FORMAT = "pseudo_rows"

    shards: List[Entry]


def shard_path(folder: RoundDir, number: int) -> Path:
    """Returns the file of a shard."""
    return folder.pseudo_labels / f"{number:06d}.safetensors"


def kept_shards(folder: RoundDir) -> List[stored_rows.Shard]:
    """Lists the shards that have rows to train on."""
    shards = []
    for number, entry in enumerate(serialization.read(folder.pseudo_index, Index).shards):
        rows = np.flatnonzero(np.unpackbits(np.frombuffer(bytes.fromhex(entry.kept), np.uint8)))
        if rows.size:
            rows = rows.astype(np.min_scalar_type(rows[-1]))
            shards.append(stored_rows.Shard(shard_path(folder, number), rows))
    return shards


def are_intact(folder: RoundDir) -> bool:
    """Whether every shard is there, as it was written."""
    index = serialization.read_if_exists(folder.pseudo_index, Index)
    return index is not None and all(
        files.digest_files(filter(Path.exists, [shard_path(folder, number)])) == entry.digest
        for number, entry in enumerate(index.shards)
    )
