"""Reads and checks the labelled images of the data folders, and gives them a validation split."""

import dataclasses
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

from naive_student import errors
from naive_student.input_fns import records, spec
from naive_student.input_fns.datasets import registry
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import prelabel_manifest
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import (
    class_map,
    image_scaling,
    inspection,
    merging,
    parallel,
    prelabels,
    validation,
)
from naive_student.input_fns.preparation.merging import Entry, Folder
from naive_student.input_fns.preparation.validation import Splits


class Labeled(NamedTuple):
    """A data set's labelled images, at their own sizes.

    Attributes:
      dataset: All folders' classes and samples, with the first one's format. Read the labels from
        `splits`, as those here index their own folder's classes.
      classes: After gin's renames and ignores.
      splits: The checked images by split name.
      decoding: How they were read.
      folds: The names in each twin's fold, of which 'val' is the first.
      formats: Of each folder.
    """

    dataset: spec.DatasetSpec
    classes: Tuple[spec.Class, ...]
    splits: Splits
    decoding: Decoding
    folds: Sequence[Sequence[str]] = ()
    formats: Sequence[str] = ()


def read(
    root: Path,
    options: DatasetOptions,
    findings: Findings,
    progress: parallel.Progress = parallel.no_progress,
    as_classes: Optional[Sequence[str]] = None,
    model_decoding: Optional[Decoding] = None,
    footage: Sequence[Path] = (),
    twin_folds: Optional[int] = None,
    further_roots: Sequence[Path] = (),
    earlier: Optional[records.Data] = None,
) -> Labeled:
    """Reads and checks every label, and holds out a validation split if there is none.

    Args:
      root: The data folder.
      options: How to read it.
      findings: Takes every message.
      progress: Called as the images are checked.
      as_classes: A model's class names. Labels are then stored with the model's ids.
      model_decoding: A model's way to read images. None chooses from the options and the data.
      footage: Unlabelled sources, which are not reported as unread if they lie in a data folder.
      twin_folds: As for `validation.ensure_split`, like `earlier`.
      further_roots: More data folders, in any format, whose labels win over those before.
      earlier: The data of the run that this one goes on from.

    Returns:
      The classes and the labelled images.

    Raises:
      InputError: With all of the problems, if there are any.
    """
    folders = _read_folders([root, *further_roots], options, findings, footage)
    training = [
        sample
        for folder in folders
        for sample in folder.dataset.splits.get("train", ())
        if sample.label
    ]
    survey = {} if model_decoding else image_scaling.survey(training, options, progress)
    decoding = model_decoding or image_scaling.choose(list(survey.values()), options)
    joined_classes, tables = merging.join_classes(folders, as_classes, findings)
    classes, new_ids = class_map.apply(joined_classes, options)
    if as_classes is not None:
        new_ids = class_map.match(classes, new_ids, as_classes)
    # NO_CLASS indexes the last.
    ids_by_folder = [[[*new_ids, spec.VOID][index] for index in table] for table in tables]
    class_count = len(as_classes or classes)
    inspector = _Inspector(folders, ids_by_folder, class_count, options, findings, progress)
    entries = _labeled_entries(folders, inspector, decoding, options, findings)
    left_out = []
    if options.prelabels != "keep":
        left_out = [entry.without_label() for entry in entries if entry.is_prelabel]
        entries = _without_prelabels(entries, root)
    dataset = _joined_dataset(folders, joined_classes, [*entries, *left_out])
    splits: Splits = {
        split: [entry.inspected for entry in entries if entry.split == split]
        for split in dataset.splits
    }
    folds = validation.ensure_split(dataset, splits, options, findings, twin_folds, earlier)
    if model_decoding is None:
        # Holding out needs decoded images, but those that are held out must not set the scale.
        paths = [item.record.image for item in splits.get("train", ())]
        headers = [survey[path] for path in paths if path in survey]
        provisional, decoding = decoding, image_scaling.choose(headers, options)
        if decoding != provisional:
            entry_of = {(each.sample.name, each.inspected.record.image): each for each in entries}
            for split, items in splits.items():
                own = [entry_of[item.record.name, item.record.image] for item in items]
                samples = [(entry.folder, entry.sample) for entry in own]
                splits[split] = [each.inspected for each in inspector.run(samples, split, decoding)]
            findings.raise_problems()
        image_scaling.describe(decoding, headers, options, findings)
    image_scaling.warn([item for items in splits.values() for item in items], decoding, findings)
    formats = [folder.dataset.format for folder in folders]
    return Labeled(dataset, classes, splits, decoding, folds, formats)


def _read_folders(
    roots: Sequence[Path], options: DatasetOptions, findings: Findings, footage: Sequence[Path]
) -> List[Folder]:
    folders: List[Folder] = []
    for root in roots:
        own_options = options
        if folders:
            first_format = folders[0].dataset.format
            own_options = registry.options_for_further_folder(root, options, first_format)
        inner_roots = [other for other in roots if root.resolve() in other.resolve().parents]
        dataset = registry.read(root, own_options, findings, [*footage, *inner_roots])
        folders.append(Folder(root, dataset, prelabel_manifest.read(root)))
    return folders


class _Inspector:
    """Decodes and checks samples, each with its own folder's table of class ids."""

    def __init__(
        self,
        folders: Sequence[Folder],
        ids_by_folder: Sequence[Sequence[int]],
        class_count: int,
        options: DatasetOptions,
        findings: Findings,
        progress: parallel.Progress,
    ) -> None:
        self._folders, self._ids_by_folder, self._class_count = folders, ids_by_folder, class_count
        self._options, self._findings, self._progress = options, findings, progress

    def run(
        self, samples: Sequence[Tuple[int, spec.Sample]], split: str, decoding: Decoding
    ) -> List[Entry]:
        """Takes each sample with its folder's position. Those that cannot be read are problems."""

        def inspect(numbered: Tuple[int, spec.Sample]) -> Tuple[inspection.Inspected, bool]:
            number, sample = numbered
            item = inspection.inspect_sample(
                sample,
                self._ids_by_folder[number],
                decoding,
                self._class_count,
                self._options.split_instances,
            )
            _, dataset, manifest = self._folders[number]
            size, thumbnail = item.record.size, item.thumbnail
            return item, prelabels.is_untouched(sample, size, thumbnail, dataset.classes, manifest)

        # A user's own kind of label may do anything as it loads.
        may_fork = all(
            type(sample.label).__module__.startswith("naive_student.") for _, sample in samples
        )
        entries = []
        results = parallel.apply(inspect, samples, f"Checking {split}", self._progress, may_fork)
        for result, (number, sample) in zip(results, samples):
            if isinstance(result, errors.InputError):
                self._findings.problems.append(result.text)
            else:
                entries.append(Entry(number, split, sample, *result))
        return entries


def _labeled_entries(
    folders: Sequence[Folder],
    inspector: _Inspector,
    decoding: Decoding,
    options: DatasetOptions,
    findings: Findings,
) -> List[Entry]:
    """Returns the one label of each image that is to be used, or raises all problems so far."""
    entries: List[Entry] = []
    had_problems = bool(findings.problems)
    for number, (root, dataset, _) in enumerate(folders):
        for split, samples in dataset.splits.items():
            labeled = [(number, sample) for sample in samples if sample.label]
            if not labeled and not had_problems and (split != "test" or not samples):
                fix = "Add labelled images" + (" to it." if split == "train" else ", or remove it.")
                findings.problems.append(
                    f"The {split} split of {root} is empty: it has {len(samples)} images and no "
                    f"labels. {fix}"
                )
            entries += inspector.run(labeled, split, decoding)
    findings.raise_problems()
    entries = merging.join_images(entries, folders, findings)
    for number, folder in enumerate(folders):
        own = [entry for entry in entries if entry.folder == number]
        untouched = [entry.sample.name for entry in own if entry.is_prelabel]
        prelabels.report(folder.root, untouched, len(own), options, findings)
    return entries


def _without_prelabels(entries: Sequence[Entry], root: Path) -> List[Entry]:
    kept = [entry for entry in entries if not entry.is_prelabel]
    emptied = {entry.split for entry in entries} - {entry.split for entry in kept}
    if emptied:
        raise errors.InputError(
            f"Every {min(emptied)} label in {root} is an untouched pre-label, which "
            "dataset.prelabels leaves out. Correct some, or add a folder of labels."
        )
    return kept


def _joined_dataset(
    folders: Sequence[Folder], classes: Tuple[spec.Class, ...], entries: Sequence[Entry]
) -> spec.DatasetSpec:
    """Lists the entries' samples, and every folder's unlabelled ones."""
    splits: Dict[str, Tuple[spec.Sample, ...]] = {}
    for split in spec.SPLITS:
        samples = [entry.sample for entry in entries if entry.split == split]
        for folder in folders:
            samples += [each for each in folder.dataset.splits.get(split, ()) if not each.label]
        if samples:
            splits[split] = tuple(samples)
    unlabeled = tuple(path for folder in folders for path in folder.dataset.unlabeled)
    return dataclasses.replace(
        folders[0].dataset, classes=classes, splits=splits, unlabeled=unlabeled
    )
