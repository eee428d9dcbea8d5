"""Reads the plain layout: classes.txt, and for each split a folder of images and one of masks."""

import collections
import os
import re
from pathlib import Path
from typing import Dict, Iterator, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, folders, masks, painted
from naive_student.input_fns.options import DatasetOptions

_SEPARATOR = re.compile(r"[_\-. /]")
# As in DRIVE's 01_manual2 and CHASE's Image_01L_2ndHO.
_SECOND_ANNOTATOR = re.compile(r"[_\-. ](manual2|2nd[a-z_]*)$", re.IGNORECASE)

_MMSEGMENTATION_IMAGES = "img_dir"
# Words in the name of a folder of labels, as in ann_dir, 1st_manual or GroundTruth.
_LABEL_WORDS = re.compile(
    "ann|anno|annots?|annotations?|labels?|masks?|manual|gts?|(ground)?truths?|segs?|segmentations?"
)
_PREVIEW_WORDS = re.compile("colou?r(s|ed)?|rgb|vis|viz|overlays?|previews?|old|backup")
NAME = "plain"
LAYOUT = "classes.txt, train/images/ and train/labels/ (val/, test/ and unlabeled/ are optional)"


class SortedMasks(NamedTuple):
    """One folder's masks.

    Attributes:
      whole: Masks of all classes, under names that `folders.pair` can match.
      per_class: For an image's name, each class's name and its mask.
      second_opinions: A second annotator's masks, which are not used.
    """

    whole: Dict[str, Path]
    per_class: Dict[str, List[Tuple[str, Path]]]
    second_opinions: List[Path]


def sort(
    image_paths: Mapping[str, Path],
    mask_paths: Mapping[str, Path],
    class_names: Sequence[str],
    findings: Findings,
) -> SortedMasks:
    """Sorts masks by what their names say.

    The mask of the class 'weed' in the image 'a' may be weed/a, a/weed, a_weed or weed_a, and any
    of these may end in a suffix such as '_mask'. A name that fits an image as it is comes first.

    Args:
      image_paths: By sample name.
      mask_paths: By sample name.
      class_names: In any order.
      findings: Takes a problem for a name with several meanings, and a note of a loose pairing.
    """
    image_by_spelling = {
        spelling.lower(): name
        for name, path in image_paths.items()
        for spelling in (name + path.suffix, name)
    }
    class_by_spelling = {_spelling(name): name for name in class_names}
    whole, unmatched = {}, {}
    per_class = collections.defaultdict(list)
    for name, path in mask_paths.items():
        if _look_up(image_by_spelling, name.lower()):
            whole[name] = path
            continue
        meanings = sorted(set(_meanings(name, image_by_spelling, class_by_spelling)))
        if len(meanings) > 1:
            choices = " or ".join(f"'{class_}' in {image}" for image, class_ in meanings)
            findings.problems.append(
                f"{path} could be the mask of {choices}. Put it in a folder named for its class."
            )
        elif meanings:
            per_class[meanings[0][0]].append((meanings[0][1], path))
        else:
            unmatched[name] = path
    if unmatched and not whole and not per_class:
        firsts = {name: unmatched[name] for name in unmatched if not _SECOND_ANNOTATOR.search(name)}
        image_by_mask = _match_without_endings(list(image_paths), list(firsts or unmatched))
        if image_by_mask:
            seconds = [path for name, path in unmatched.items() if name not in image_by_mask]
            renamed = {image: unmatched[name] for name, image in image_by_mask.items()}
            image, mask = next(iter(renamed.items()))
            findings.notes.append(
                f"Masks and images are paired by how their names start, as {mask} is with "
                f"{image_paths[image].name}."
            )
            return SortedMasks(renamed, {}, seconds)
    # Beside a_face.png, a_mask.png shows the class 'mask', if there is one.
    for name in list(whole) if per_class else ():
        for image, class_name in set(_meanings(name, image_by_spelling, class_by_spelling)):
            if name in whole and name.lower() not in image_by_spelling:
                per_class[image].append((class_name, whole.pop(name)))
    return SortedMasks({**whole, **unmatched}, dict(per_class), [])


def _spelling(class_name: str) -> str:
    """Makes 'Traffic light' and 'traffic_light' alike."""
    return _SEPARATOR.sub("_", class_name.lower())


def _look_up(image_by_spelling: Mapping[str, str], text: str) -> Optional[str]:
    """Returns the image that a name in lower case stands for, with or without a mask's suffix."""
    return image_by_spelling.get(text) or image_by_spelling.get(folders.without_mask_suffix(text))


def _meanings(
    name: str, image_by_spelling: Mapping[str, str], class_by_spelling: Mapping[str, str]
) -> Iterator[Tuple[str, str]]:
    """Yields each (image, class) that a mask's name can be cut into."""
    for text in {name.lower(), folders.without_mask_suffix(name)}:
        for separator in _SEPARATOR.finditer(text):
            start, end = text[: separator.start()], text[separator.end() :]
            for image, class_ in ((start, end), (end, start)):
                image_name = _look_up(image_by_spelling, image)
                class_name = class_by_spelling.get(_spelling(class_)) or class_by_spelling.get(
                    _spelling(folders.without_mask_suffix(class_))
                )
                if image_name and class_name:
                    yield image_name, class_name


def _shared_endings(names: Sequence[str]) -> List[str]:
    """Returns the endings that all names have, such as '_manual1', shortest first and from ''."""
    shared = os.path.commonprefix([name.rpartition("/")[2][::-1] for name in names])[::-1]
    endings = [shared[separator.start() :] for separator in _SEPARATOR.finditer(shared)]
    # A number tells frames apart, even where the few that are labelled happen to share it.
    return ["", *(ending for ending in endings[::-1] if re.match(".[0-9]*[a-zA-Z]", ending))]


def _match_without_endings(
    image_names: Sequence[str], mask_names: Sequence[str]
) -> Optional[Dict[str, str]]:
    """Pairs names like 21_training and 21_manual1, if that gives every mask its own image."""
    for image_ending in _shared_endings(image_names):
        image_by_start = {name[: len(name) - len(image_ending)]: name for name in image_names}
        for mask_ending in _shared_endings(mask_names):
            starts = {name: name[: len(name) - len(mask_ending)] for name in mask_names}
            if all(start in image_by_start for start in starts.values()):
                return {name: image_by_start[start] for name, start in starts.items()}
    return None


class _Place(NamedTuple):
    """Where one split lies: in train/images, in images/train, or just in images.

    Attributes:
      parent: The folder that holds images/ and the folders beside it.
      split_names: If the split is a subfolder of each of these, the names that it may have.
    """

    parent: Path
    split_names: Sequence[str] = ()

    def within(self, folder: Optional[Path]) -> Optional[Path]:
        """Returns the split's part of a folder in `parent`."""
        return folders.child(folder, *self.split_names) if self.split_names else folder

    @property
    def images(self) -> Optional[Path]:
        return self.within(_image_folder(self.parent))

    @property
    def instances(self) -> Optional[Path]:
        return self.within(folders.child(self.parent, *folders.INSTANCE_FOLDERS))

    def named(self, name: str) -> Optional[Path]:
        """Returns the split's part of the folder `name`, which may be a path like 'v2/labels'."""
        folder: Optional[Path] = self.parent
        for part in Path(name).parts:
            folder = folders.child(folder, part)
        return self.within(folder)

    def label_folder_names(self) -> List[str]:
        """Names the folders beside the images that are named for labels, and hold image files."""
        return [
            folder.name
            for folder in folders.children(self.parent)
            if _has_word(folder.name, _LABEL_WORDS) and folders.holds_images(self.within(folder))
        ]


def _has_word(name: str, pattern: "re.Pattern[str]") -> bool:
    return any(pattern.fullmatch(word) for word in re.findall("[a-z]+", name.lower()))


def _is_usual(name: str) -> bool:
    return name.lower() in folders.MASK_FOLDERS


def _image_folder(parent: Path) -> Optional[Path]:
    usual = folders.child(parent, *folders.IMAGE_FOLDERS)
    return usual or folders.child(parent, _MMSEGMENTATION_IMAGES)


def _places(root: Path) -> Dict[str, _Place]:
    places, image_root = {}, _image_folder(root)
    outer_splits, inner_splits = folders.split_folders(root), folders.inner_splits(image_root)
    for split, names in folders.SPLIT_NAMES.items():
        folder, inner = outer_splits.get(split), inner_splits.get(split)
        if folder and folder.name.lower() not in names and not _image_folder(folder):
            folder = None
        if folder and (split == "train" or not _is_flat(folder)):
            places[split] = _Place(folder)
        elif inner:
            places[split] = _Place(root, names if inner.name.lower() in names else [inner.name])
    if image_root and not inner_splits:
        places = {"train": _Place(root), **places}
    return places


def _is_flat(folder: Path) -> bool:
    """Whether a folder has files alone, as a competition's test set does."""
    paths = folders.children(folder)
    return bool(paths) and not any(os.path.isdir(path) for path in paths)


def _mask_folder_name(root: Path, places: Sequence[_Place], chosen: Optional[str]) -> Optional[str]:
    """Checks `dataset.mask_folder`, or without it looks for one. None stands for a usual name.

    Raises:
      InputError: If there is no such folder, or several could hold the labels.
    """
    if chosen is None:
        return _unusual_mask_folder(root, places)
    if not any(place.named(chosen) for place in places):
        names = [path.name for place in places for path in folders.children(place.parent)]
        raise errors.InputError(
            f"dataset.mask_folder is '{chosen}', but {root} has no such folder beside its "
            f"images. {errors.suggest(chosen, names)}"
        )
    return chosen


def _usual_mask_folder(place: _Place) -> Optional[Path]:
    """Returns labels/ or its like. Of several, only one may hold image files."""
    names = [path.name for path in folders.children(place.parent) if _is_usual(path.name)]
    if len(names) > 1:
        names = [name for name in place.label_folder_names() if _is_usual(name)] or names[:1]
    if len(names) > 1:
        raise _ambiguous(place.parent, names)
    return place.within(place.parent / names[0]) if names else None


def _unusual_mask_folder(root: Path, places: Sequence[_Place]) -> Optional[str]:
    """Returns a name such as 'ann_dir' or 'gt', if the data has no labels/ or its like."""
    names = sorted({name for place in places for name in place.label_folder_names()})
    usual = [name for name in names if _is_usual(name)]
    others = [name for name in names if not _is_usual(name) and not _has_word(name, _PREVIEW_WORDS)]
    if usual:
        # A folder named for masks may only say where the image is valid, if another has labels.
        rivals = [name for name in others if "mask" not in name.lower()]
        if rivals and all("mask" in name.lower() for name in usual):
            raise _ambiguous(root, [*rivals, *usual])
        return None
    if any(place.instances for place in places):
        return None
    if len({name.lower() for name in others}) > 1:
        raise _ambiguous(root, others)
    return others[0] if others else None


def _ambiguous(folder: Path, names: Sequence[str]) -> errors.InputError:
    return errors.InputError(
        f"{folder} has several folders that could hold the labels: {', '.join(names)}. The others "
        "may be fields of view or a second opinion. Choose one, as in "
        f"--gin_param=\"dataset.mask_folder='{names[0]}'\"."
    )


class _SplitFiles(NamedTuple):
    """One split's images and class masks, and its folders of labels, which may be missing."""

    images: Dict[str, Path]
    masks: SortedMasks
    mask_folder: Optional[Path]
    instance_folder: Optional[Path]


def find_class_list(root: Path) -> Optional[Path]:
    """Returns classes.txt or its like."""
    return folders.child(root, "classes.txt", "class_names.txt", "labels.txt")


def is_complete(root: Path, mask_folder: Optional[str]) -> bool:
    """Whether `root` has both a class list and masks. With less, it may be another format."""
    if (root / painted.MARKER).is_file():
        return True
    has_masks = any(
        (mask_folder and place.named(mask_folder))
        or any(map(_is_usual, place.label_folder_names()))
        or folders.holds_images(place.instances)
        for place in _places(root).values()
        if place.images
    )
    return has_masks and bool(find_class_list(root))


def detect(root: Path) -> bool:
    """Whether `root` has masks beside its images, or a class list and a split."""
    places = _places(root).values()
    if places and find_class_list(root):
        return True
    return any(
        place.label_folder_names() or folders.holds_images(place.instances)
        for place in places
        if place.images
    )


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    """Lists the classes and samples."""
    path = find_class_list(root)
    if path is None:
        raise errors.InputError(
            f"{root / 'classes.txt'} is missing. Write it with one class name a line, in id order; "
            "for colour masks, add each colour, as in 'road #6EC1E4'."
        )
    classes, table = class_lists.build(class_lists.read_plain(path), str(path))
    if painted.read_marker(root):
        return _read_painted(root, classes, table, findings)
    places = _places(root)
    folder_name = _mask_folder_name(root, list(places.values()), options.mask_folder)
    files_by_split = {
        split: _list_files(place, folder_name, classes, options, findings)
        for split, place in places.items()
    }
    uncovered = spec.NO_CLASS
    all_masks = [split_files.masks for split_files in files_by_split.values()]
    if any(split_masks.per_class for split_masks in all_masks):
        classes, uncovered = _with_uncovered_class(path, classes, all_masks, options, findings)
    splits = {
        split: tuple(_samples(split_files, classes, uncovered, options, findings))
        for split, split_files in files_by_split.items()
    }
    skipped = {
        mask: "it is a second annotator's"
        for split_masks in all_masks
        for mask in split_masks.second_opinions
    }
    return spec.DatasetSpec(classes, splits, mask_table=table, other_files=(path,), skipped=skipped)


def _read_painted(
    root: Path, classes: Tuple[spec.Class, ...], table: spec.MaskTable, findings: Findings
) -> spec.DatasetSpec:
    splits = {}
    for split in (split for split in spec.SPLITS if split == "train" or (root / split).is_dir()):
        image_paths, mask_paths = (
            folders.images_in(folders.child(root / split, name), findings)
            for name in (painted.IMAGES, painted.LABELS)
        )
        accepted = root / split / painted.ACCEPTED
        samples = []
        for name, image, mask in folders.pair(image_paths, mask_paths, findings):
            label = painted.PaintedLabel(mask, accepted / mask.name, table.ids) if mask else None
            samples.append(spec.Sample(name, image, label))
        splits[split] = tuple(samples)
    if not any(sample.label for sample in splits["train"]):
        raise errors.InputError(f"{root} has no labels yet. Paint some with `naive-student label`.")
    return spec.DatasetSpec(
        classes, splits, other_files=(root / painted.CLASSES, root / painted.MARKER)
    )


def _list_files(
    place: _Place,
    folder_name: Optional[str],
    classes: Sequence[spec.Class],
    options: DatasetOptions,
    findings: Findings,
) -> _SplitFiles:
    mask_folder = place.named(folder_name) if folder_name else _usual_mask_folder(place)
    instance_folder = place.instances
    if options.mask_values == "instances":
        mask_folder, instance_folder = None, mask_folder or instance_folder
    if instance_folder and not mask_folder and len(classes) != 2:
        raise errors.InputError(
            f"The masks in {instance_folder} hold instances, and with {len(classes)} classes that "
            "does not tell their class. List two classes, or give class masks in labels/ and "
            "these in instances/."
        )
    image_paths = folders.images_in(place.images, findings)
    mask_paths = folders.images_in(mask_folder, findings)
    sorted_masks = sort(image_paths, mask_paths, [class_.name for class_ in classes], findings)
    return _SplitFiles(image_paths, sorted_masks, mask_folder, instance_folder)


def _with_uncovered_class(
    class_list: Path,
    classes: Tuple[spec.Class, ...],
    all_masks: List[SortedMasks],
    options: DatasetOptions,
    findings: Findings,
) -> Tuple[Tuple[spec.Class, ...], int]:
    """Decides what lies outside the masks of single classes.

    Returns:
      The classes, with a background first if they had none, and the index for such pixels.
    """
    per_image = (each for split_masks in all_masks for each in split_masks.per_class.values())
    with_files = {name for class_masks in per_image for name, _ in class_masks}
    index = spec.background_index(classes)
    if options.uncovered == "void":
        index = spec.NO_CLASS
    elif index is None and classes[0].name not in with_files:
        index = 0
    elif index is None:
        if any(split_masks.whole for split_masks in all_masks):
            findings.problems.append(
                f"{class_list} has no class for what lies outside the masks of single classes. "
                "Add 'background', or set dataset.uncovered = 'void'."
            )
        classes, index = (spec.BACKGROUND, *classes), 0
    meaning = "void" if index == spec.NO_CLASS else f"'{classes[index].name}'"
    findings.notes.append(
        f"Each class has its own mask files, and pixels outside them are {meaning}. "
        "dataset.uncovered sets that."
    )
    return classes, index


def _samples(
    split_files: _SplitFiles,
    classes: Sequence[spec.Class],
    uncovered: int,
    options: DatasetOptions,
    findings: Findings,
) -> Iterator[spec.Sample]:
    image_paths, sorted_masks, mask_folder, instance_folder = split_files
    index_by_name = {class_.name: index for index, class_ in enumerate(classes)}
    class_masks = folders.pair(image_paths, sorted_masks.whole, findings)
    instance_paths = folders.images_in(instance_folder, findings)
    instance_masks = folders.pair(image_paths, instance_paths, findings)
    for (name, image, mask), (_, _, instances) in zip(class_masks, instance_masks):
        label: Optional[spec.Label] = None
        per_class = sorted(
            (index_by_name[class_name], path)
            for class_name, path in sorted_masks.per_class.get(name, ())
        )
        if per_class and mask:
            findings.problems.append(
                f"{image} has both a mask of all classes, {mask}, and one of a single class, "
                f"{per_class[0][1]}. Keep one kind."
            )
        elif per_class:
            first = per_class[0][1]
            label = masks.MaskFilePerClass(first, tuple(per_class), uncovered, options.upright)
        elif mask_folder and instance_folder and bool(mask) != bool(instances):
            findings.problems.append(
                f"{mask or instances} has no counterpart in "
                f"{instance_folder if mask else mask_folder}. Add one; an image without instances "
                "takes a mask of zeros."
            )
        elif mask and instances:
            label = masks.MaskFileWithInstances(mask, instances=instances)
        elif mask:
            label = masks.MaskFile(mask)
        elif instances:
            label = masks.InstanceMaskFile(instances, options.upright)
        yield spec.Sample(name, image, label)
