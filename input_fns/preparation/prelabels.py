"""Recognises pre-labels that nobody has touched, in any format that they have since been saved in.

A pre-label is known by its image's pixels and by the classes that it draws. Those digests are in
its folder's manifest, and in the cache too, as a tool's export of that folder has no manifest.
"""

import contextlib
import hashlib
from pathlib import Path
from typing import List, Optional, Sequence

import numpy as np

from naive_student import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import prelabel_manifest, shapes
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation.similarity import near_duplicates

_EMPTY = "empty"


def image_digest(thumbnail: bytes) -> str:
    """Returns the digest of an image's pixels, from its `near_duplicates.thumbnail`."""
    return near_duplicates.pixel_digest_of(thumbnail).hex()


def label_digest(annotation: spec.Annotation, classes: Sequence[spec.Class]) -> str:
    """Returns a digest of each pixel's class name, and of the number of instances.

    Void and the background count alike, as each is what lies outside the shapes in some reading.
    """
    names = ["" if shapes.is_background_name(each.name) else each.name for each in classes] + [""]
    present = sorted({"", *(names[index] for index in np.unique(annotation.classes))})
    ranks = np.array([present.index(name) if name in present else 0 for name in names], np.uint16)
    drawn = np.ascontiguousarray(ranks[annotation.classes])  # NO_CLASS indexes the last.
    if not drawn.any():
        return _EMPTY
    numbers = [] if annotation.instances is None else np.unique(annotation.instances[drawn > 0])
    pixels = hashlib.sha256(drawn.data).hexdigest()
    return files.digest_of(present, pixels, int(np.count_nonzero(numbers)))[:32]


def remember(of_image: str, of_label: str) -> None:
    """Notes a pre-label's digests in the cache, if there is one to write to."""
    # A person's label of an image that shows nothing is just the same.
    if of_label != _EMPTY:
        with contextlib.suppress(OSError):
            digests = sorted({of_label, *_remembered(of_image)})
            files.write_text(_cache_path(of_image), "\n".join(digests), durable=False)


def is_untouched(
    sample: spec.Sample,
    size: spec.Size,
    thumbnail: bytes,
    classes: Sequence[spec.Class],
    manifest: Optional[prelabel_manifest.Manifest],
) -> bool:
    """Whether a sample's label, which indexes `classes`, is as a model wrote it."""
    of_image = image_digest(thumbnail)
    known = [
        *(manifest.untouched_labels.get(of_image, ()) if manifest else ()),
        *_remembered(of_image),
    ]
    return bool(known and sample.label and label_digest(sample.label.load(size), classes) in known)


def report(
    root: Path, names: Sequence[str], total: int, options: DatasetOptions, findings: Findings
) -> None:
    """Says what becomes of a folder's untouched pre-labels, of `total` labels."""
    if not names:
        return
    count = (
        f"Pre-labels in {root} that nobody has touched: {len(names)} of {total} "
        f"({errors.short_list(names)})."
    )
    if options.prelabels is None:
        findings.warnings.append(
            f"{count} They are a model's guesses, and are used as labels, so scores on them read "
            "high. If you have checked them, set dataset.prelabels = 'keep'. To leave them out, "
            "set it to 'unlabeled'."
        )
    else:
        fate = "used as labels" if options.prelabels == "keep" else "left out"
        findings.notes.append(f"{count} They are {fate}, as dataset.prelabels says.")


def _cache_path(of_image: str) -> Path:
    return files.cache_path("prelabels", of_image, ".txt")


def _remembered(of_image: str) -> List[str]:
    try:
        return _cache_path(of_image).read_text(errors="replace").split()
    except OSError:
        return []
