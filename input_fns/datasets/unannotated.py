"""Applies `dataset.unannotated`: whether an image without annotations is unlabelled, or empty."""

import dataclasses
from pathlib import Path
from typing import Dict, Mapping, Optional, Sequence, Tuple

import numpy as np

from naive_student import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions

# Every pixel of these formats' labels has a class of its own, so the first is no background.
_WITHOUT_BACKGROUND = ("cityscapes", "camvid", "ade20k", "coco_panoptic")
_CLASSIFICATION = "class_folders"
# Deliberate negatives are seldom this many, and frames that nobody has reached yet often are.
_SUSPICIOUS_SHARE = 0.2

_Splits = Mapping[str, Sequence[spec.Sample]]


@dataclasses.dataclass(frozen=True)
class EmptyLabel(spec.Label):
    """The label of an image, `path`, that shows nothing but the class `class_index`."""

    path: Path
    class_index: int

    def has_annotations(self) -> bool:
        return False

    def key(self) -> str:
        return files.digest_of("empty", self.class_index)

    def load(self, size: spec.Size) -> spec.Annotation:
        return spec.Annotation(np.full(size, self.class_index, np.int16))


def apply(
    dataset: spec.DatasetSpec, options: DatasetOptions, findings: Findings
) -> spec.DatasetSpec:
    """Gives empty labels, or takes them away, as the setting says.

    Without it, an image with no label is unlabelled, and one with an empty label is empty.

    Args:
      dataset: From a reader, before any label is hidden.
      options: The settings.
      findings: Takes a count of such images, which names the setting.

    Raises:
      InputError: If images are to be empty, and no class stands for the background.
    """
    background = _background(dataset, options)
    splits: Dict[str, Tuple[spec.Sample, ...]] = {}
    for split, samples in dataset.splits.items():
        # A test split without a single annotation has had its labels withheld.
        is_withheld = split == "test" and not any(map(_is_annotated, samples))
        rule = "unlabeled" if is_withheld and options.unannotated else options.unannotated
        splits[split] = tuple(_with_rule(sample, rule, background) for sample in samples)
    _report(splits, dataset.classes, background, options, findings)
    return dataclasses.replace(dataset, splits=splits)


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
        return sample._replace(label=EmptyLabel(sample.image, background))
    return sample


def _report(
    splits: _Splits,
    classes: Sequence[spec.Class],
    background: Optional[int],
    options: DatasetOptions,
    findings: Findings,
) -> None:
    unlabeled = {
        split: [sample for sample in samples if sample.label is None]
        for split, samples in splits.items()
    }
    empty = {
        split: [sample for sample in samples if sample.label and not _is_annotated(sample)]
        for split, samples in splits.items()
    }
    if any(unlabeled.values()):
        advice = "."
        if options.unannotated:
            advice = f", with dataset.unannotated = '{options.unannotated}'."
        elif background is not None:
            advice = ". If they show only background, set dataset.unannotated = 'empty'."
        findings.notes.append(f"{_count(unlabeled, splits)} They are unlabelled{advice}")
    if not any(empty.values()):
        return
    fill = "void" if background in (None, spec.NO_CLASS) else f"'{classes[background or 0].name}'"
    message = f"{_count(empty, splits)} They are empty, with every pixel {fill}"
    if options.unannotated:
        findings.notes.append(f"{message}, as dataset.unannotated says.")
        return
    is_suspicious = any(
        len(empty[split]) >= max(2, _SUSPICIOUS_SHARE * len(samples))
        for split, samples in splits.items()
    )
    (findings.warnings if is_suspicious else findings.notes).append(
        f"{message}. If they are yet to be labelled, set dataset.unannotated = 'unlabeled'; "
        "'empty' confirms this reading."
    )


def _count(chosen: _Splits, splits: _Splits) -> str:
    """Returns a sentence such as 'Images without annotations: 2 of 9 (2 in train: a, b).'"""
    parts = [
        f"{len(samples)} in {split}: {errors.short_list((sample.name for sample in samples), 3)}"
        for split, samples in chosen.items()
        if samples
    ]
    count, total = (sum(map(len, samples.values())) for samples in (chosen, splits))
    return f"Images without annotations: {count} of {total} ({'; '.join(parts)})."
