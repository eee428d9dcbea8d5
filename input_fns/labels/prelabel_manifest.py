"""prelabels.json, which marks a data folder that `predict --format` or `suggest` has written."""

import dataclasses
import os
from pathlib import Path
from typing import Dict, List, Optional, Sequence

from naive_student.base import serialization
from naive_student.input_fns import spec
from naive_student.input_fns.media import text_files

FILE = "prelabels.json"
IMAGES = "images"
AREAS, SUGGESTIONS, CONTACT_SHEET = "areas.csv", "suggestions.json", "contact_sheet.png"
LABEL_STUDIO_TASKS, LABEL_STUDIO_CONFIG = "tasks.json", "labeling_config.xml"
# They lie beside the data, and are no part of it.
COMPANIONS = FILE, AREAS, SUGGESTIONS, CONTACT_SHEET, LABEL_STUDIO_TASKS, LABEL_STUDIO_CONFIG


@dataclasses.dataclass(frozen=True)
class Manifest(serialization.StoredRecord):
    """What the tools' own formats cannot hold.

    Attributes:
      format: The value of --format.
      classes: The model's, with its order, colours and things. Without a model there may be none.
      untouched_labels: By the digest of an image's pixels, the signatures of the labels that were
        written for it. `preparation.prelabels` makes and compares them.
    """

    FORMAT = "prelabels"

    format: str
    classes: Sequence[spec.Class]
    untouched_labels: Dict[str, List[str]] = dataclasses.field(default_factory=dict)


def read(root: Path) -> Optional[Manifest]:
    """Returns the manifest of a data folder, or of the folder of a file of annotations, if any."""
    path = (root if os.path.isdir(root) else root.parent) / FILE
    # A user's own file of that name may be a list of tasks, or a COCO file.
    if os.path.isfile(path) and b'"format_version"' in text_files.peek(path, 64):
        return serialization.read(path, Manifest)
    return None
