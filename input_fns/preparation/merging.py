"""Joins data folders into one data set: their classes, as gin maps them, and their labels."""

import collections
import dataclasses
import functools
import itertools
from pathlib import Path
from typing import Deque, Dict, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from naive_student.base import errors
from naive_student.input_fns import records, spec
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import prelabel_manifest, shapes
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import copies, inspection, near_duplicates
from naive_student.input_fns.readers import class_folders

# Between an image and the copy of it that a labelling tool has compressed again.
_SAME_IMAGE_THRESHOLD = 0.05
_REPLACED = (
    "Images that {root} labels again: {images}. The later label wins, and replaces the earlier."
)
_KEPT_OVER_PRELABEL = (
    "Images that keep their earlier label, as {root} has only an untouched pre-label of them: "
    "{images}."
)
_KEPT_OVER_EMPTY = (
    "Images that keep their earlier label, as {root} has nothing drawn on them: {images}. If they "
    "do show nothing, take them out of the earlier folder."
)


def apply(
    classes: Sequence[spec.Class], options: DatasetOptions
) -> Tuple[Tuple[spec.Class, ...], List[int]]:
    """Applies `dataset.rename` and `dataset.ignore`.

    Args:
      classes: The reader's. A merged class takes the position and colour of its first member.
      options: The settings.

    Returns:
      The classes to train on, and the new id (or VOID) of each of `classes`.

    Raises:
      InputError: If a setting names an unknown class, or too few or too many classes remain.
    """
    rename = options.rename or {}
    names = [class_.name for class_ in classes]
    if "" in (*names, *rename.values()):
        raise errors.InputError(
            f"A class has no name, among {errors.short_list(map(repr, names), 12)}. Give it one."
        )
    errors.check_classes("dataset.rename", rename, names)
    errors.check_classes("dataset.ignore", options.ignore, [*names, *rename.values()])
    new_classes: Dict[str, spec.Class] = {}
    id_by_name: Dict[str, int] = {}
    new_ids = []
    for class_ in classes:
        name = rename.get(class_.name, class_.name)
        if class_.name in options.ignore or name in options.ignore:
            new_ids.append(spec.VOID)
        else:
            new_classes.setdefault(name, class_._replace(name=name))
            new_ids.append(id_by_name.setdefault(name, len(id_by_name)))
    if len(new_classes) > spec.MAX_CLASSES:
        raise errors.InputError(
            f"The data has {len(new_classes)} classes, over the limit of {spec.MAX_CLASSES}. "
            "Merge some with dataset.rename, or drop some with dataset.ignore."
        )
    if len(new_classes) < 2:
        raise errors.InputError(
            f"A model needs at least two classes, and the data has {len(new_classes)} "
            f"({errors.short_list(new_classes)}). List the background as a class too."
        )
    return tuple(new_classes.values()), new_ids


def with_things(
    classes: Sequence[spec.Class], labeled: Sequence[records.Record], options: DatasetOptions
) -> Tuple[spec.Class, ...]:
    """Decides which classes are things, that is, have instances.

    `dataset.things` comes first, and then what the format declares. Failing both, a class is a
    thing if instances cover over a tenth of its pixels.

    Args:
      classes: From `apply`.
      labeled: The training images.
      options: The settings.

    Returns:
      The classes, with `is_thing` set.
    """
    names = [class_.name for class_ in classes]
    things = options.things
    if things is None:
        things = [class_.name for class_ in classes if class_.is_thing]
    if options.things is None and not things:
        covered, pixels = np.zeros((2, len(classes)))
        for record in labeled:
            if record.instances:
                covered += np.multiply(record.instance_shares, np.prod(record.size))
                pixels += record.pixels
        things = list(itertools.compress(names, 10 * covered > pixels))
    errors.check_classes("dataset.things", things, names)
    return tuple(class_._replace(is_thing=class_.name in things) for class_ in classes)


def match(
    classes: Sequence[spec.Class], new_ids: Sequence[int], model_names: Sequence[str]
) -> List[int]:
    """Matches a data set's classes to a model's by name.

    Args:
      classes: From `apply`.
      new_ids: From `apply`.
      model_names: The model's class names, in id order.

    Returns:
      The model's id, or VOID, for each of the reader's classes.

    Raises:
      InputError: If the model lacks one of the classes.
    """
    for class_ in classes:
        if class_.name not in model_names:
            raise errors.InputError(
                f"The data has the class '{class_.name}', which the model does not know. "
                f"{errors.suggest(class_.name, model_names)} Map it with --gin_param and "
                "dataset.rename or dataset.ignore."
            )
    return [
        new_id if new_id == spec.VOID else model_names.index(classes[new_id].name)
        for new_id in new_ids
    ]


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
        record = dataclasses.replace(self.inspected.record, name=name)
        inspected = self.inspected._replace(record=record)
        return self._replace(sample=self.sample._replace(name=name), inspected=inspected)


def join_classes(
    folders: Sequence[Folder], model_names: Optional[Sequence[str]], findings: Findings
) -> Tuple[Tuple[spec.Class, ...], List[List[int]]]:
    """Matches the folders' classes by name. A class is as the first folder that has it says.

    Args:
      folders: In the order given.
      model_names: The classes of the model that is to be scored, if any.
      findings: Is told where a folder's background becomes void.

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
    is_implicit = all(
        isinstance(label, shapes.Shapes)
        and all(shape.class_index != index for shape in label.shapes)
        for label in folder.dataset.labels()
        if label.has_annotations()
    )
    if not (has_no_background and is_implicit):
        return None
    if not folder.manifest:
        findings.notes.append(
            f"Pixels outside the shapes in {folder.root} are void, as there is no background class."
        )
    return index


def join_images(
    entries: Sequence[Entry],
    folders: Sequence[Folder],
    background: Optional[int],
    decoding: Decoding,
    findings: Findings,
) -> List[Entry]:
    """Lets a later folder's label replace an earlier one's of the same image.

    The image keeps its name, and so its fold. If either folder sets it aside for validation or for
    testing, it stays there. A person's drawing is replaced by neither an untouched pre-label nor an
    empty label. Other images whose names are taken get their folder's name before their own.

    Args:
      entries: Those of all folders, in order.
      folders: In the order given.
      background: The class that an empty label has, if there is such a thing.
      decoding: How the images are read.
      findings: Is told of each image that is labelled twice.
    """

    def is_empty(entry: Entry) -> bool:
        counts = enumerate(entry.inspected.record.pixels)
        return not any(count for index, count in counts if index != background)

    joined: List[Entry] = []
    for number, group in itertools.groupby(entries, lambda entry: entry.folder):
        root, own_entries = folders[number].root, list(group)
        positions = _earlier_positions(own_entries, joined, decoding)
        taken = {(entry.split, entry.sample.name) for entry in joined}
        own_names = {(entry.split, entry.sample.name) for entry in own_entries}
        names_by_note = collections.defaultdict(list)
        for entry, position in zip(own_entries, positions):
            old = None if position is None else joined[position]
            if old:
                split = max(old.split, entry.split, key=spec.SPLITS.index)
                if entry.is_prelabel and not old.is_prelabel:
                    note, entry = _KEPT_OVER_PRELABEL, old
                elif is_empty(entry) and not (is_empty(old) or old.is_prelabel):
                    note, entry = _KEPT_OVER_EMPTY, old
                else:
                    note = _REPLACED
                names_by_note[note].append(old.sample.name)
                entry = entry.named(old.sample.name)._replace(split=split)
            if not old or entry.split != old.split:
                name = entry.sample.name
                while (entry.split, name) in taken or (
                    name != entry.sample.name and (entry.split, name) in own_names
                ):
                    name = f"{root.resolve().name}/{name}"
                entry = entry.named(name)
                taken.add((entry.split, name))
            if position is None:
                joined.append(entry)
            else:
                joined[position] = entry
        findings.notes += [
            note.format(root=root, images=errors.counted_list(names))
            for note, names in names_by_note.items()
        ]
    return joined


def _earlier_positions(
    entries: Sequence[Entry], earlier: Sequence[Entry], decoding: Decoding
) -> List[Optional[int]]:
    """Finds each image among the earlier ones, and none of those twice.

    It is the same if its pixels are, or if its file name is and it has only been saved again.
    """
    if not earlier:
        return [None] * len(entries)
    by_pixels: Dict[bytes, Deque[int]] = collections.defaultdict(collections.deque)
    by_stem: Dict[str, List[int]] = collections.defaultdict(list)
    for position, entry in enumerate(earlier):
        by_pixels[_pixel_digest(entry)].append(position)
        by_stem[_stem(entry)].append(position)
    by_name = {entry.sample.name: position for position, entry in enumerate(earlier)}
    same_pixels = (by_pixels[_pixel_digest(entry)] for entry in entries)
    positions = [queue.popleft() if queue else None for queue in same_pixels]
    taken: Set[Optional[int]] = set(positions)

    @functools.lru_cache(maxsize=None)
    def gallery_of(stem: str) -> near_duplicates.Gallery:
        thumbnails = [earlier[position].inspected.thumbnail for position in by_stem[stem]]
        return near_duplicates.Gallery(thumbnails, _SAME_IMAGE_THRESHOLD)

    def lookalikes(entry: Entry) -> Iterator[int]:
        # Among a fixed camera's many like pictures, only the name may find the right one.
        thumbnail, stem, namesake = entry.inspected.thumbnail, _stem(entry), entry.sample.name
        if namesake in by_name and near_duplicates.alike(
            earlier[by_name[namesake]].inspected.thumbnail, thumbnail, _SAME_IMAGE_THRESHOLD
        ):
            yield by_name[namesake]
        if by_stem[stem]:
            matches = gallery_of(stem).matches(thumbnail)
            yield from (by_stem[stem][index] for index, orientation in matches if not orientation)

    for index, entry in enumerate(entries):
        for position in lookalikes(entry) if positions[index] is None else ():
            if position not in taken and copies.is_saved_again(
                earlier[position].inspected, entry.inspected, decoding
            ):
                positions[index] = position
                taken.add(position)
                break
    return positions


def _pixel_digest(entry: Entry) -> bytes:
    return near_duplicates.pixel_digest_of(entry.inspected.thumbnail)


def _stem(entry: Entry) -> str:
    name = copies.without_export_suffix(entry.sample.name)
    return name.replace("__", "/").rpartition("/")[2].lower()


def find_conflicts(entries: Sequence[Entry]) -> List[List[Entry]]:
    """Lists each set of entries that have the same pixels, and labels that contradict."""
    by_pixels = collections.defaultdict(list)
    for entry in entries:
        if not near_duplicates.is_blank(entry.inspected.thumbnail):
            by_pixels[_pixel_digest(entry)].append(entry)
    return [
        [first, *others]
        for first, *others in by_pixels.values()
        if any(
            copies.label_overlap(first.inspected, other.inspected) < copies.MIN_LABEL_OVERLAP
            for other in others
        )
    ]
