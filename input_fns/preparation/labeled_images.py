"""Reads and checks the labelled images of the data folders, in the splits that those give."""

import dataclasses
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import prelabel_manifest
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import (
    image_scaling,
    inspection,
    merging,
    near_duplicates,
    parallel,
    prelabels,
)
from naive_student.input_fns.preparation.merging import Entry, Folder
from naive_student.input_fns.readers import class_folders, registry

Splits = Dict[str, List[inspection.Inspected]]


class Labeled(NamedTuple):
    """A data set's labelled images, at their own sizes.

    Attributes:
      dataset: All folders' classes and samples, with the first one's format. Read the labels from
        `splits`, as those here index their own folder's classes.
      classes: After gin's renames and ignores.
      splits: The checked images by split name.
      decoding: How they were read.
      formats: Of each folder.
      prelabels: The image files whose labels are a model's, and untouched.
      survey: What `decoding` was chosen from, by each training image's path.
    """

    dataset: spec.DatasetSpec
    classes: Tuple[spec.Class, ...]
    splits: Splits
    decoding: Decoding
    formats: Sequence[str]
    survey: Dict[str, image_scaling.Surveyed]
    prelabels: Sequence[Path] = ()


def read(
    root: Path,
    options: DatasetOptions,
    findings: Findings,
    as_classes: Optional[Sequence[str]] = None,
    model_decoding: Optional[Decoding] = None,
    footage: Sequence[Path] = (),
    further_roots: Sequence[Path] = (),
) -> Labeled:
    """Reads and checks every label.

    Args:
      root: The data folder.
      options: How to read it.
      findings: Takes every message.
      as_classes: A model's class names. Labels are then stored with the model's ids.
      model_decoding: A model's way to read images. None chooses from the options and the data.
      footage: Unlabelled sources, which are not reported as unread if they lie in a data folder.
      further_roots: More data folders, in any format, whose labels win over those before.

    Returns:
      The classes and the labelled images.

    Raises:
      InputError: With all of the problems, if there are any.
    """
    folders = _read_folders([root, *further_roots], options, findings, footage)
    training = [sample for folder in folders for sample in folder.dataset.labeled("train")]
    survey = {} if model_decoding else image_scaling.survey(training, options, findings.progress)
    decoding = model_decoding or image_scaling.choose(list(survey.values()), options)
    joined_classes, tables = merging.join_classes(folders, as_classes, findings)
    classes, new_ids = merging.apply(joined_classes, options)
    if as_classes is not None:
        new_ids = merging.match(classes, new_ids, as_classes)
    # NO_CLASS indexes the last.
    ids_by_folder = [[[*new_ids, spec.VOID][index] for index in table] for table in tables]
    class_count = len(as_classes or classes)
    inspector = _Inspector(folders, ids_by_folder, class_count, decoding, options, findings)
    entries = inspector.labeled_entries()
    is_classified = folders[0].dataset.format == class_folders.NAME
    background = None if is_classified else spec.background_index(classes) or 0
    entries = merging.join_images(entries, folders, background, decoding, findings)
    untouched = [entry.sample.image for entry in entries if entry.is_prelabel]
    entries, unlabeled = _without_prelabels(entries, folders, options, findings)
    if len(folders) > 1 and not is_classified:
        entries = _with_added_classes(inspector, entries, classes)
    entries, contradictory = _without_conflicts(entries, options, findings)
    dataset = _joined_dataset(folders, joined_classes, [*entries, *unlabeled, *contradictory])
    splits: Splits = {
        split: [entry.inspected for entry in entries if entry.split == split]
        for split in dataset.splits
    }
    formats = [folder.dataset.format for folder in folders]
    return Labeled(dataset, classes, splits, decoding, formats, survey, untouched)


def picture_of(item: inspection.Inspected) -> str:
    """Returns an image's `Record.picture`."""
    return near_duplicates.pixel_digest_of(item.thumbnail).hex()[:16]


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


@dataclasses.dataclass
class _Inspector:
    """Decodes and checks samples, each with its own folder's table of class ids."""

    folders: Sequence[Folder]
    ids_by_folder: List[List[int]]
    class_count: int
    decoding: Decoding
    options: DatasetOptions
    findings: Findings

    def labeled_entries(self) -> List[Entry]:
        """Returns every folder's labelled images, or raises all problems so far."""
        entries: List[Entry] = []
        had_problems = bool(self.findings.problems)
        for number, (root, dataset, _) in enumerate(self.folders):
            for split, samples in dataset.splits.items():
                labeled = [sample for sample in samples if sample.label]
                if not labeled and not had_problems and (split != "test" or not samples):
                    fix = " to it." if split == "train" else ", or remove it."
                    self.findings.problems.append(
                        f"The {split} split of {root} is empty: it has {len(samples)} images and "
                        f"no labels. Add labelled images{fix}"
                    )
                entries += self._run(number, labeled, split)
        self.findings.raise_problems()
        return entries

    def with_void_class(self, entries: Sequence[Entry], folder: int, class_id: int) -> List[Entry]:
        """Returns the entries, with one folder's read again so that a class is void."""
        ids = self.ids_by_folder[folder]
        self.ids_by_folder[folder] = [spec.VOID if each == class_id else each for each in ids]
        samples = [entry.sample for entry in entries if entry.folder == folder]
        fresh = iter(self._run(folder, samples, "train"))
        self.findings.raise_problems()
        return [
            next(fresh)._replace(split=entry.split) if entry.folder == folder else entry
            for entry in entries
        ]

    def _run(self, folder: int, samples: Sequence[spec.Sample], split: str) -> List[Entry]:
        """Takes one folder's samples. Those that cannot be read are problems."""
        ids, (_, dataset, manifest) = self.ids_by_folder[folder], self.folders[folder]

        def inspect(sample: spec.Sample) -> Tuple[inspection.Inspected, bool]:
            item = inspection.inspect_sample(
                sample, ids, self.decoding, self.class_count, self.options.split_instances
            )
            item = item._replace(record=dataclasses.replace(item.record, picture=picture_of(item)))
            size, thumbnail = item.record.size, item.thumbnail
            return item, prelabels.is_untouched(sample, size, thumbnail, dataset.classes, manifest)

        # A user's own kind of label may do anything as it loads.
        may_fork = all(type(each.label).__module__.startswith("naive_student.") for each in samples)
        entries, progress = [], self.findings.progress
        results = parallel.apply(inspect, samples, f"Checking {split}", progress, may_fork)
        for result, sample in zip(results, samples):
            if isinstance(result, errors.InputError):
                self.findings.problems.append(result.text)
            else:
                entries.append(Entry(folder, split, sample, *result))
        return entries


def _without_prelabels(
    entries: Sequence[Entry], folders: Sequence[Folder], options: DatasetOptions, findings: Findings
) -> Tuple[List[Entry], List[Entry]]:
    """Returns the entries that a person has labelled or confirmed, and the others unlabelled."""
    for number, folder in enumerate(folders):
        own = [entry for entry in entries if entry.folder == number]
        untouched = [entry.sample.name for entry in own if entry.is_prelabel]
        prelabels.report(folder.root, untouched, len(own), options, findings)
    if options.prelabels == "keep":
        return list(entries), []
    if entries and all(entry.is_prelabel for entry in entries):
        raise errors.InputError(
            f"Every label in {folders[0].root} is an untouched pre-label, which is a model's "
            "guess. Correct some. If you have checked them all, set dataset.prelabels = 'keep'."
        )
    kept = [entry for entry in entries if not entry.is_prelabel]
    return kept, [entry.without_label() for entry in entries if entry.is_prelabel]


def _with_added_classes(
    inspector: _Inspector, entries: List[Entry], classes: Sequence[spec.Class]
) -> List[Entry]:
    """Finds the folders whose background may hide a class that a later folder adds.

    Returns:
      The entries. For 'not_drawn', those of such folders have a void background.

    Raises:
      InputError: If there are any, and `dataset.added_classes` does not settle it.
    """
    folders, options = inspector.folders, inspector.options
    pixels = np.zeros((len(folders), len(classes)), np.int64)
    for entry in entries:
        pixels[entry.folder] += entry.inspected.record.pixels
    background = spec.background_index(classes)
    known: Dict[int, str] = {}
    for number, (root, _, manifest) in enumerate(folders[:-1]):
        ids, declared = inspector.ids_by_folder[number], manifest.classes if manifest else ()
        known.update((i, c.name) for i, c in enumerate(classes) if i in ids or c in declared)
        drawn_later = np.flatnonzero(pixels[number + 1 :].any(axis=0))
        added = [classes[i].name for i in drawn_later if i not in known and i != background]
        may_hide = pixels[number].any() if background is None else pixels[number, background]
        if not (added and may_hide) or options.added_classes == "absent":
            continue
        if options.added_classes == "not_drawn" and background is not None:
            entries = inspector.with_void_class(entries, number, background)
        elif options.uncovered != "void":
            raise _added_classes_error(root, added, list(known.values()), background is not None)
    return entries


def _added_classes_error(
    root: Path, added: Sequence[str], known: Sequence[str], has_background: bool
) -> errors.InputError:
    guesses = {name: errors.closest_name(name, known) for name in added}
    rename = {name: guess for name, guess in guesses.items() if guess}
    not_drawn = (
        "set it to 'not_drawn', which makes their background void"
        if has_background
        else "draw them there, as there is no background class to make void"
    )
    return errors.InputError(
        f"A later --data_dir adds classes that {root} lacks: {errors.short_list(added, 12)}. If "
        "its images do not show them, set dataset.added_classes = 'absent'. If they were just not "
        f"drawn, {not_drawn}."
        + (f" If only the names are new, set dataset.rename = {rename!r}." if rename else "")
    )


def _without_conflicts(
    entries: Sequence[Entry], options: DatasetOptions, findings: Findings
) -> Tuple[List[Entry], List[Entry]]:
    """Returns the entries whose labels stand, and those with contradictory ones as unlabelled."""
    conflicts = [] if options.conflicts == "keep" else merging.find_conflicts(entries)
    if not conflicts:
        return list(entries), []
    pairs = (" = ".join(str(entry.sample.image) for entry in same[:3]) for same in conflicts)
    count = (
        f"Pictures that are there twice, with labels that contradict each other: {len(conflicts)} "
        f"({errors.short_list(pairs)})."
    )
    if options.conflicts is None:
        raise errors.InputError(
            f"{count} Remove the one whose label is wrong. Or set dataset.conflicts to 'unlabeled' "
            "to use neither label, or to 'keep' to use both."
        )
    findings.notes.append(f"{count} They count as unlabelled, as dataset.conflicts says.")
    doubtful = {(entry.split, entry.sample.name) for same in conflicts for entry in same}
    kept = [entry for entry in entries if (entry.split, entry.sample.name) not in doubtful]
    return kept, [same[0].without_label() for same in conflicts]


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
