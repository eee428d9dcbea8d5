"""Reads and checks the labelled images of a data folder, and gives them a validation split."""

from pathlib import Path
from typing import List, NamedTuple, Optional, Sequence, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets import registry
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import (
    class_map,
    image_scaling,
    inspection,
    parallel,
    validation,
)
from naive_student.input_fns.preparation.validation import Splits


class Labeled(NamedTuple):
    """A data set's labelled images, at their own sizes.

    Attributes:
      dataset: As its reader gave it.
      classes: After gin's renames and ignores.
      splits: The checked images by split name.
      decoding: How they were read.
      folds: The names in each twin's fold, of which 'val' is the first.
    """

    dataset: spec.DatasetSpec
    classes: Tuple[spec.Class, ...]
    splits: Splits
    decoding: Decoding
    folds: Sequence[Sequence[str]] = ()


def read(
    root: Path,
    options: DatasetOptions,
    findings: Findings,
    progress: parallel.Progress = parallel.no_progress,
    as_classes: Optional[Sequence[str]] = None,
    model_decoding: Optional[Decoding] = None,
    footage: Sequence[Path] = (),
    twin_folds: Optional[int] = None,
) -> Labeled:
    """Reads and checks every label, and holds out a validation split if there is none.

    Args:
      root: The data folder.
      options: How to read it.
      findings: Takes every message.
      progress: Called as the images are checked.
      as_classes: A model's class names. Labels are then stored with the model's ids.
      model_decoding: A model's way to read images. None chooses from the options and the data.
      footage: Unlabelled sources, which are not reported as unread if they lie in `root`.
      twin_folds: As for `validation.ensure_split`.

    Returns:
      The classes and the labelled images.

    Raises:
      InputError: With all of the problems, if there are any.
    """
    dataset = registry.read(root, options, findings, footage)
    training = [sample for sample in dataset.splits.get("train", ()) if sample.label]
    survey = {} if model_decoding else image_scaling.survey(training, options, progress)
    decoding = model_decoding or image_scaling.choose(list(survey.values()), options)
    classes, new_ids = class_map.apply(dataset.classes, options)
    if as_classes is not None:
        new_ids = class_map.match(classes, new_ids, as_classes)
    splits: Splits = {}
    had_problems = bool(findings.problems)
    for split, samples in dataset.splits.items():
        labeled = [sample for sample in samples if sample.label]
        if not labeled and not had_problems and (split != "test" or not samples):
            fix = "Add labelled images" + (" to it." if split == "train" else ", or remove it.")
            findings.problems.append(
                f"The {split} split of {root} is empty: it has {len(samples)} images and no "
                f"labels. {fix}"
            )
        splits[split] = _inspect(labeled, split, new_ids, decoding, findings, progress)
    findings.raise_problems()
    folds = validation.ensure_split(dataset, splits, options, findings, twin_folds)
    if model_decoding is None:
        # Holding out needs decoded images, but those that are held out must not set the scale.
        names = [item.record.name for item in splits.get("train", ())]
        headers = [survey[name] for name in names if name in survey]
        provisional, decoding = decoding, image_scaling.choose(headers, options)
        if decoding != provisional:
            sample_of = {
                (sample.name, str(sample.image.absolute())): sample
                for samples in dataset.splits.values()
                for sample in samples
            }
            for split, items in splits.items():
                labeled = [sample_of[item.record.name, item.record.image] for item in items]
                splits[split] = _inspect(labeled, split, new_ids, decoding, findings, progress)
            findings.raise_problems()
        image_scaling.describe(decoding, headers, options, findings)
    image_scaling.warn([item for items in splits.values() for item in items], decoding, findings)
    return Labeled(dataset, classes, splits, decoding, folds)


def _inspect(
    samples: Sequence[spec.Sample],
    split: str,
    new_ids: Sequence[int],
    decoding: Decoding,
    findings: Findings,
    progress: parallel.Progress,
) -> List[inspection.Inspected]:
    """Returns the samples that can be read. The others become problems."""
    items = []
    for result in parallel.apply(
        lambda sample: inspection.inspect_sample(sample, new_ids, decoding),
        samples,
        f"Checking {split}",
        progress,
        # A user's own kind of label may do anything as it loads.
        may_fork=all(
            type(sample.label).__module__.startswith("naive_student.") for sample in samples
        ),
    ):
        if isinstance(result, errors.InputError):
            findings.problems.append(result.text)
        else:
            items.append(result)
    return items
