"""Decides which labels are none: empty ones, a model's predictions, and fields of view.

`dataset.unannotated` says whether an image without annotations is unlabelled, or empty.
"""

import dataclasses
from pathlib import Path
from typing import Callable, Dict, Mapping, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors, output_folders
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import file_tree, masks, shapes
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions

_MASKS_COMPARED = 8
_MAX_PIXELS = 20_000_000  # Larger masks are not worth decoding a second time.
_GRID = (64, 64)
_MIN_AGREEMENT = 0.9

# Every pixel of these formats' labels has a class of its own, so the first is no background.
_WITHOUT_BACKGROUND = ("cityscapes", "camvid", "ade20k", "coco_panoptic")
_CLASSIFICATION = "class_folders"
# Deliberate negatives are seldom this many, and frames that nobody has reached yet often are.
_SUSPICIOUS_SHARE = 0.2
_SUSPICIOUS_ENDING = 3  # Empty labels in a row at the end, where the labelling may have stopped.
_Splits = Mapping[str, Sequence[spec.Sample]]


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


def apply(
    dataset: spec.DatasetSpec, options: DatasetOptions, findings: Findings
) -> spec.DatasetSpec:
    """Gives empty labels, or takes away lists without shapes, as the setting says.

    Args:
      dataset: From a reader, before any label is hidden.
      options: The settings.
      findings: Takes a count of the unlabelled images, which names the setting.

    Raises:
      InputError: If images are to be empty, and no class stands for the background.
    """
    background = _background(dataset, options)
    splits: Dict[str, Tuple[spec.Sample, ...]] = {}
    for split, samples in dataset.splits.items():
        # A test split without a single annotation has had its labels withheld.
        is_withheld = split == "test" and not any(map(_is_annotated, samples))
        rule = options.unannotated
        rule = "unlabeled" if is_withheld and rule != "as_saved" else rule
        splits[split] = tuple(_with_rule(sample, rule, background) for sample in samples)
    unlabeled = _chosen(splits, lambda sample: sample.label is None)
    if any(unlabeled.values()):
        advice = "."
        if options.unannotated:
            advice = f", with dataset.unannotated = '{options.unannotated}'."
        elif background is not None:
            advice = ". If they show only background, set dataset.unannotated = 'empty'."
        findings.notes.append(f"{_count(unlabeled, splits)} They are unlabelled{advice}")
    return dataclasses.replace(dataset, splits=splits)


def settle_empty_labels(
    root: Path,
    dataset: spec.DatasetSpec,
    may_ask: bool,
    options: DatasetOptions,
    findings: Findings,
) -> spec.DatasetSpec:
    """Counts the labels without shapes and the blank masks, which may be images nobody reached.

    Args:
      root: The data folder, for messages.
      dataset: From `apply`, with its masks resolved.
      may_ask: Whether many of them are a problem, if the setting does not say what they are.
      options: The settings.
      findings: Takes that problem, or a note.

    Returns:
      The data set, without those labels if they count as unlabelled.
    """
    background = _background(dataset, options)
    if background is None:
        return dataset
    # Among several classes, a mask that is all of the first may well show just that.
    is_background = len(dataset.classes) == 2 or spec.background_index(dataset.classes) is not None

    def is_empty(sample: spec.Sample) -> bool:
        label = sample.label
        if label is None:
            return False
        return label.is_blank(background or 0) if is_background else not label.has_annotations()

    empty = _chosen(dataset.splits, is_empty)
    if not any(empty.values()):
        return dataset
    count = _count(empty, dataset.splits)
    if options.unannotated == "unlabeled":
        findings.notes.append(f"{count} Their masks are blank, and dataset.unannotated drops them.")
        return dataset.without_labels(sample for samples in empty.values() for sample in samples)
    is_void = background == spec.NO_CLASS or options.uncovered == "void"
    fill = "void" if background == spec.NO_CLASS else f"'{dataset.classes[background].name}'"
    advice = "If they are yet to be labelled, set dataset.unannotated = 'unlabeled'."
    if may_ask and not options.unannotated and not is_void and _look_unfinished(dataset, empty):
        findings.problems.append(
            f"{count} It is unclear whether those in {root} are empty, with only {fill}. "
            f"{advice} If they are empty, set it to 'as_saved'."
        )
    else:
        advice = "dataset.unannotated says so." if options.unannotated else advice
        findings.notes.append(f"{count} They are empty, with every pixel {fill}. {advice}")
    return dataset


def _look_unfinished(dataset: spec.DatasetSpec, empty: _Splits) -> bool:
    labeled = _chosen(dataset.splits, lambda sample: sample.label is not None)
    count, total = (sum(map(len, splits.values())) for splits in (empty, labeled))
    # Label Studio saves a label only when a person submits it.
    if count < 2 or count == total or dataset.format == "label_studio":
        return False
    if any(len(empty[split]) > max(1, len(labeled[split]) / 2) for split in empty):
        return True
    if dataset.format == "plain":  # Tools export a label for every image, but here each was saved.
        return False
    endings = ((empty[split][-_SUSPICIOUS_ENDING:], labeled[split]) for split in empty)
    has_stopped = any(
        len(last) == _SUSPICIOUS_ENDING and last == samples[-_SUSPICIOUS_ENDING:]
        for last, samples in endings
    )
    return has_stopped or count >= max(3, _SUSPICIOUS_SHARE * total)


def _chosen(splits: _Splits, is_chosen: Callable[[spec.Sample], bool]) -> _Splits:
    return {split: list(filter(is_chosen, samples)) for split, samples in splits.items()}


def _is_annotated(sample: spec.Sample) -> bool:
    return sample.label is not None and sample.label.has_annotations()


def _background(dataset: spec.DatasetSpec, options: DatasetOptions) -> Optional[int]:
    """Returns the class index of an empty image's pixels, or None if the data has none."""
    index = spec.background_index(dataset.classes)
    if dataset.format == _CLASSIFICATION:
        return None
    if index is not None or dataset.format in _WITHOUT_BACKGROUND:
        return index
    return spec.NO_CLASS if options.uncovered == "void" else 0


def _with_rule(sample: spec.Sample, rule: Optional[str], background: Optional[int]) -> spec.Sample:
    if rule == "unlabeled" and not _is_annotated(sample):
        return sample._replace(label=None)
    if rule == "empty" and sample.label is None:
        if background is None:
            raise errors.InputError(
                f"dataset.unannotated = 'empty' would make {sample.image} all background, but the "
                "data has no such class. Remove the setting, or name a class 'background'."
            )
        return sample._replace(label=masks.WholeImage(sample.image, background, is_empty=True))
    return sample


def _count(chosen: _Splits, splits: _Splits) -> str:
    """Returns a sentence such as 'Images without annotations: 2 of 9 (2 in train: a, b).'"""
    parts = [
        f"{len(samples)} in {split}: {errors.short_list((sample.name for sample in samples), 3)}"
        for split, samples in chosen.items()
        if samples
    ]
    count, total = (sum(map(len, samples.values())) for samples in (chosen, splits))
    return f"Images without annotations: {count} of {total} ({'; '.join(parts)})."
