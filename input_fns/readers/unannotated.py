"""Applies `dataset.unannotated`: whether an image without annotations is unlabelled, or empty."""

import dataclasses
from pathlib import Path
from typing import Callable, Dict, Mapping, Optional, Sequence, Tuple

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import masks
from naive_student.input_fns.options import DatasetOptions

# Every pixel of these formats' labels has a class of its own, so the first is no background.
_WITHOUT_BACKGROUND = ("cityscapes", "camvid", "ade20k", "coco_panoptic")
_CLASSIFICATION = "class_folders"
# Deliberate negatives are seldom this many, and frames that nobody has reached yet often are.
_SUSPICIOUS_SHARE = 0.2
_SUSPICIOUS_ENDING = 3  # Empty labels in a row at the end, where the labelling may have stopped.

_Splits = Mapping[str, Sequence[spec.Sample]]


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
