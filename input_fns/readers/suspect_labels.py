"""Catches labels that are none: a model's predictions, fields of view, and unreadable shapes."""

from pathlib import Path
from typing import Optional

import numpy as np

from naive_student.base import errors, output_folders
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import file_tree, masks, shapes
from naive_student.input_fns.media import images

_MASKS_COMPARED = 8
_MAX_PIXELS = 20_000_000  # Larger masks are not worth decoding a second time.
_GRID = (64, 64)
_MIN_AGREEMENT = 0.9


def refuse_unlisted_predictions(dataset: spec.DatasetSpec, findings: Findings) -> None:
    """Adds a problem for output of `predict` that has lost the list which tells what is edited."""
    paths = {sample.image for sample in dataset.samples()}
    paths.update(path for label in dataset.labels() for path in label.files())
    parents = {path.parent for path in paths}
    for folder in sorted({above for parent in parents for above in (parent, *parent.parents)}):
        is_listed = (folder.parent / output_folders.MANIFEST).exists()
        if file_tree.is_prediction(folder.absolute()) and not is_listed:
            findings.problems.append(
                f"{folder} was written by `predict`, and without its {output_folders.MANIFEST} it "
                "is unclear which masks you have corrected. Delete those that you have not, and "
                "set dataset.prelabels = 'keep'."
            )


def refuse_lost_background(root: Path, dataset: spec.DatasetSpec, findings: Findings) -> None:
    """Adds a problem if unreadable shapes have made the background void in most of a split."""
    for split, samples in dataset.splits.items():
        labels = [sample.label for sample in samples if isinstance(sample.label, shapes.Shapes)]
        lost = [
            label
            for label in labels
            if label.uncovered == spec.NO_CLASS
            and not any(isinstance(shape.geometry, shapes.Mark) for shape in label.shapes)
        ]
        if len(lost) > max(2, len(labels) / 2):
            findings.problems.append(
                f"{len(lost)} of the {len(labels)} {split} labels in {root} have a shape that "
                f"cannot be read, as in {lost[0].path}, so their background is unknown. Correct "
                "those shapes, or to learn only what is outlined, set dataset.uncovered = 'void'."
            )


def refuse_field_of_view(dataset: spec.DatasetSpec, findings: Findings) -> None:
    """Adds a problem if the training masks all show one central disc, as a round camera's do."""
    paths = [label.path for label in dataset.labels("train") if isinstance(label, masks.MaskFile)]
    paths = paths[:: len(paths) // _MASKS_COMPARED + 1]
    if len(paths) < 2:
        return
    discs = []
    for path in paths:
        disc = _disc(path)
        if disc is None:
            return
        discs.append(disc)
    if np.all(discs, axis=0).sum() >= _MIN_AGREEMENT * np.any(discs, axis=0).sum():
        findings.problems.append(
            f"The masks in {paths[0].parent} all show the same disc, as a field of view does, and "
            "may be no labels. Set dataset.mask_folder to the name of the folder that holds the "
            "labels, even if it is this one."
        )


def _disc(path: Path) -> Optional[np.ndarray]:
    """Returns a coarse copy of a mask that marks most of its image but no corner, or else None."""
    try:
        with images.opened(path) as image:
            if image.width * image.height > _MAX_PIXELS:
                return None
        values = images.read(path).max(axis=-1)
    except errors.InputError:  # It is reported when the mask is read as a label.
        return None
    rows, columns = (
        np.linspace(0, side - 1, count).astype(int) for side, count in zip(values.shape, _GRID)
    )
    coarse = values[np.ix_(rows, columns)]
    marked = coarse != coarse[0, 0]
    has_marked_corner = marked[np.ix_([0, -1], [0, -1])].any()
    is_round = marked.sum() < 0.97 * marked.any(axis=0).sum() * marked.any(axis=1).sum()
    is_large = marked.mean() > 0.4
    is_central = (marked == marked[::-1, ::-1]).mean() > 0.75
    is_disc = is_large and is_round and is_central and not has_marked_corner
    is_disc = is_disc and len(np.unique(coarse)) == 2
    return marked if is_disc else None
