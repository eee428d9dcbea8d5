"""Records which images a model was trained and validated on, so that `evaluate` knows its data.

The record travels with the export, so it holds only digests, and no name or path.
"""

import dataclasses
from pathlib import Path
from typing import Dict, Optional, Sequence

from naive_student.base import files, serialization
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records

FILE = "assets.extra/training_images.json"  # Within a SavedModel's folder.


@dataclasses.dataclass(frozen=True)
class TrainingImages(serialization.StoredRecord):
    """What a model has seen.

    Attributes:
      train: The `Record.digest` of each labelled image, by its `name_key`, like the next.
      val: The validation images.
      pictures: The `Record.picture` of each image that it, or a model that it started from, has
        trained on.
    """

    FORMAT = "training_images"

    train: Dict[str, str]
    val: Dict[str, str]
    pictures: Sequence[str] = ()

    @classmethod
    def of(cls, data: records.Data) -> "TrainingImages":
        """Returns the record of a run's data."""

        def digests(split: Sequence[records.Record]) -> Dict[str, str]:
            return {name_key(record): record.digest for record in split}

        pictures = {record.picture for record in data.train if record.picture}
        pictures.update(data.inherited_pictures)
        return cls(digests(data.train), digests(data.val), sorted(pictures))


def name_key(record: records.Record) -> str:
    """Returns a digest of an image's name."""
    return files.digest_of(record.name)[:16]


def write(saved_model: Path, data: records.Data) -> None:
    """Adds the record to an export."""
    serialization.write(saved_model / FILE, TrainingImages.of(data))


def read(saved_model: Path) -> Optional[TrainingImages]:
    """Returns an export's record, or else that of the run which it lies in, or else None."""
    if (saved_model / FILE).exists():
        return serialization.read(saved_model / FILE, TrainingImages)
    data = data_of_run(saved_model)
    return TrainingImages.of(data) if data else None


def data_of_run(saved_model: Path) -> Optional[records.Data]:
    """Returns the data of the run that an export lies in, if it still does."""
    run_and_round, versions = models.run_of(saved_model), saved_model.absolute().parent
    run = run_and_round[0] if run_and_round else RunDir(versions.parent)
    if (run_and_round or versions == run.export) and run.marker.exists() and run.data.exists():
        return serialization.read(run.data, records.Data)
    return None
