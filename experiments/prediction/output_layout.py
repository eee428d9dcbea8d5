"""What `predict` keeps in its --output_dir. `file_tree` knows these names too."""

import dataclasses
import os
from pathlib import Path
from typing import Sequence

from naive_student import errors, files, serialization
from naive_student.estimators.tasks import prediction_writers
from naive_student.input_fns import spec
from naive_student.input_fns.formats import file_tree, prelabel_manifest

MARKER = file_tree.PREDICTIONS_MARKER
OVERLAYS = "overlays"
AREAS = prelabel_manifest.AREAS
OUTPUT_NAMES = (*prediction_writers.OUTPUT_NAMES, OVERLAYS, AREAS)


@dataclasses.dataclass(frozen=True)
class PredictionsMarker(serialization.StoredRecord):
    """predictions.json, which says what the ids in the labels mean."""

    FORMAT = "predictions"

    classes: Sequence[spec.Class]


def check_usable(output_dir: Path) -> None:
    """Refuses a folder that cannot be written to, or in which the outputs' names are taken."""
    files.check_writable_folder(output_dir, "--output_dir")
    if output_dir.is_dir() and prelabel_manifest.read(output_dir):
        raise errors.InputError(
            f"--output_dir: {output_dir} holds a data set of pre-labels. Give the same --format, "
            "or choose another folder."
        )
    for name in OUTPUT_NAMES:
        if os.path.lexists(output_dir / name) and not (output_dir / MARKER).exists():
            raise errors.InputError(
                f"--output_dir: {output_dir / name} was not written by `predict`, and could be "
                "overwritten. Choose another folder."
            )
