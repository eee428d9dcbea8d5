"""Joins several data folders into one data set: their classes by name, and their labels."""

import collections
import dataclasses
import itertools
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.folder_readers import class_folders
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import prelabel_manifest, shapes
from naive_student.input_fns.preparation import copies, inspection
from naive_student.input_fns.preparation.similarity import near_duplicates

# Between an image and the copy of it that a labelling tool has compressed again.
_SAME_IMAGE_THRESHOLD = 0.05


class Folder(NamedTuple):
    """One --data_dir, as its reader gave it, with its manifest if we wrote it."""

    root: Path
    dataset: spec.DatasetSpec
    manifest: Optional[prelabel_manifest.Manifest]


class Entry(NamedTuple):
    """A labelled image.

    Attributes:
      folder: The position of the folder that labels it.
      split: One of `spec.SPLITS`.
      sample: Its files.
      inspected: What they hold.
      is_prelabel: Whether the label is a model's, untouched.
    """

    folder: int
    split: str
    sample: spec.Sample
    inspected: inspection.Inspected
    is_prelabel: bool = False

    def without_label(self) -> "Entry":
        """Returns this entry with an unlabelled sample."""
        return self._replace(sample=self.sample._replace(label=None))

    def named(self, name: str) -> "Entry":
        """Returns this entry under another name."""
        inspected = self.inspected._replace(
            record=dataclasses.replace(self.inspected.record, name=name)
        )
        return self._replace(sample=self.sample._replace(name=name), inspected=inspected)


def join_classes(
    folders: Sequence[Folder], model_names: Optional[Sequence[str]], findings: Findings
) -> Tuple[Tuple[spec.Class, ...], List[List[int]]]:
    """Matches the folders' classes by name. A class is as the first folder that has it says.

    Args:
      folders: In the order given.
      model_names: The classes of the model that is to be scored, if any.
      findings: Is told of the classes that a later folder adds.

    Returns:
      All classes, and for each folder the index among them, or NO_CLASS, of each of its own.

    Raises:
      InputError: If one folder has a class for each image, and another has masks.
    """
    if len({folder.dataset.format == class_folders.NAME for folder in folders}) > 1:
        raise errors.InputError(
            f"Of {errors.short_list(str(folder.root) for folder in folders)}, some have a folder "
            "for each class and some have masks or shapes. Give folders of one kind."
        )
    classes: List[spec.Class] = []
    tables = []
    for folder in folders:
        earlier_names = [class_.name for class_ in classes]
        for class_ in folder.manifest.classes if folder.manifest else ():
            if _index_of(class_, classes) is None:
                classes.append(class_)
        void_index = _background_to_void(folder, classes, model_names, findings)
        known, table = list(classes), []
        for own_index, class_ in enumerate(folder.dataset.classes):
            index = spec.NO_CLASS if own_index == void_index else _index_of(class_, known)
            if index is None:
                index = len(classes)
                classes.append(class_)
            table.append(index)
        tables.append(table)
        if earlier_names:
            _warn_of_new_classes(
                folder.root, classes[len(earlier_names) :], earlier_names, findings
            )
    return tuple(classes), tables


def _index_of(class_: spec.Class, classes: Sequence[spec.Class]) -> Optional[int]:
    """Finds a class by its name. Tools differ in what they call the background."""
    names = [other.name for other in classes]
    if class_.name in names:
        return names.index(class_.name)
    return None if spec.background_index([class_]) is None else spec.background_index(classes)


def _background_to_void(
    folder: Folder,
    known: Sequence[spec.Class],
    model_names: Optional[Sequence[str]],
    findings: Findings,
) -> Optional[int]:
    """Returns the index of a folder's background class, if that is to be void.

    It is if it only fills the gaps between shapes, and the classes known from elsewhere have none.
    """
    own = folder.dataset.classes
    index = next((i for i, each in enumerate(own) if shapes.is_background_name(each.name)), None)
    if index is None:
        return None
    if known:
        has_no_background = spec.background_index(known) is None
    else:
        others = {class_.name for class_ in own} - {own[index].name}
        has_no_background = model_names is not None and others == set(model_names)
    labels = [sample.label for split in folder.dataset.splits.values() for sample in split]
    is_implicit = all(
        isinstance(label, shapes.Shapes)
        and all(shape.class_index != index for shape in label.shapes)
        for label in labels
        if label and label.has_annotations()
    )
    if not (has_no_background and is_implicit):
        return None
    if not folder.manifest:
        findings.notes.append(
            f"Pixels outside the shapes in {folder.root} are void, as there is no background class."
        )
    return index


def _warn_of_new_classes(
    root: Path, added: Sequence[spec.Class], earlier_names: Sequence[str], findings: Findings
) -> None:
    if not added:
        return
    guesses = {class_.name: errors.closest_name(class_.name, earlier_names) for class_ in added}
    rename = {name: guess for name, guess in guesses.items() if guess}
    advice = f"dataset.rename = {rename!r} would merge them" if rename else "dataset.rename merges"
    findings.warnings.append(
        f"{root} adds classes: {errors.short_list(guesses, 12)}. Wherever the earlier images show "
        f"those, they are labelled as something else. If only their names are new, {advice}."
    )


def join_images(
    entries: Sequence[Entry], folders: Sequence[Folder], findings: Findings
) -> List[Entry]:
    """Lets a later folder's label replace an earlier one's of the same image.

    The image keeps its name and its split, and so its fold. An untouched pre-label replaces no
    person's label. Other images whose names are taken get their folder's name before their own.
    """
    joined: List[Entry] = []
    for number, group in itertools.groupby(entries, lambda entry: entry.folder):
        root, earlier = folders[number].root, _Index(joined)
        taken = {(entry.split, entry.sample.name) for entry in joined}
        replaced, overruled = [], []
        own_entries = list(group)
        own_names = {(entry.split, entry.sample.name) for entry in own_entries}
        for entry in own_entries:
            position = earlier.take(entry)
            if position is None:
                name = entry.sample.name
                while (entry.split, name) in taken or (
                    name != entry.sample.name and (entry.split, name) in own_names
                ):
                    name = f"{root.resolve().name}/{name}"
                joined.append(entry.named(name))
            elif entry.is_prelabel and not joined[position].is_prelabel:
                overruled.append(joined[position].sample.name)
            else:
                old = joined[position]
                joined[position] = entry.named(old.sample.name)._replace(split=old.split)
                replaced.append(old.sample.name)
        if replaced:
            findings.notes.append(
                f"Images that {root} labels again: {len(replaced)} "
                f"({errors.short_list(replaced)}). The later label wins, and replaces the earlier."
            )
        if overruled:
            findings.notes.append(
                f"Images that keep their earlier label, as {root} has only an untouched pre-label "
                f"of them: {len(overruled)} ({errors.short_list(overruled)})."
            )
    return joined


class _Index:
    """Finds an earlier entry with the same pixels, or with the same file name and picture."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = list(entries)
        self._positions: Dict[object, List[int]] = collections.defaultdict(list)
        self._taken: set = set()
        for position, entry in enumerate(entries):
            for key in self._keys(entry):
                self._positions[key].append(position)

    @staticmethod
    def _keys(entry: Entry) -> Tuple[bytes, str]:
        stem = copies.without_export_suffix(entry.sample.name).replace("__", "/").rpartition("/")[2]
        return near_duplicates.pixel_digest_of(entry.inspected.thumbnail), stem.lower()

    def take(self, entry: Entry) -> Optional[int]:
        """Returns such an entry's position, and never the same one twice."""
        pixel_digest, stem = self._keys(entry)
        lookalikes = (
            position
            for position in self._positions[stem]
            if near_duplicates.alike(
                self._entries[position].inspected.thumbnail,
                entry.inspected.thumbnail,
                _SAME_IMAGE_THRESHOLD,
            )
        )
        for position in itertools.chain(self._positions[pixel_digest], lookalikes):
            if position not in self._taken:
                self._taken.add(position)
                return position
        return None
