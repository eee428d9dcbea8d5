"""Finds a data set's folders and files by their usual names, and pairs images with labels."""

import collections
import os
import re
import unicodedata
from pathlib import Path, PurePosixPath
from typing import Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import file_tree, masks
from naive_student.input_fns.labels.file_tree import Obstacle
from naive_student.input_fns.media import images

SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
# Words that say nothing more about a split, as in val_set/ or test_list.txt.
_FILLER = re.compile(r"(data|sub)?sets?|data|splits?|im(age|g)s?|lists?|files?|names?|ids?|seg")
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(validation|valid|val|(train|test)(ing)?)(?=set|data|[^a-z]|$)"
)
IMAGE_FOLDERS = ("images", "image", "imgs", "img")
MASK_FOLDERS = ("labels", "label", "masks", "mask", "annotations", "annotation")
INSTANCE_FOLDERS = ("instances", "instance")
UNLABELED_FOLDERS = ("unlabeled", "unlabelled")
_MASK_SUFFIX = re.compile(
    r"[_\-. ](masks?|labels?|instances?|l|gt|seg|segmentation|annotation|ann)$"
)
# These may hide any number of files, so a reader cannot go on past them.
_UNLISTABLE = (Obstacle.UNREADABLE, Obstacle.TOO_DEEP, Obstacle.TOO_MANY_ROUTES)

# A sample's name, its image file, and its label file if it has one.
Pair = Tuple[str, Path, Optional[Path]]


def children(folder: Optional[Path]) -> List[Path]:
    """Lists a folder in order, without hidden and system files. Anything else has no children.

    Raises:
      InputError: If the folder cannot be opened.
    """
    if folder is None or not os.path.isdir(folder):
        return []
    try:
        return [folder / name for name in file_tree.visible_names(folder)]
    except OSError as error:
        skip = file_tree.Skip(folder, Obstacle.UNREADABLE)
        raise file_tree.UnlistableError(skip.message) from error


def child(folder: Optional[Path], *names: str) -> Optional[Path]:
    """Returns the file or folder in `folder` that has one of the names, in any letter case.

    Raises:
      InputError: If there are several.
    """
    lower_names = [name.lower() for name in names]
    matches = [path for path in children(folder) if path.name.lower() in lower_names]
    if len(matches) > 1:
        raise errors.InputError(
            f"{folder} holds both {matches[0].name} and {matches[1].name}, which mean the same. "
            "Merge them, or move one away."
        )
    return matches[0] if matches else None


def walk(folder: Optional[Path], suffixes: Optional[Sequence[str]] = None) -> List[Path]:
    """Lists the files under a folder in order, without link loops and the output of `predict`.

    Args:
      folder: None has no files.
      suffixes: The extensions to keep, in lower case and with their dots. None keeps all.

    Raises:
      InputError: If a folder cannot be opened, or is past a limit of `file_tree`.
    """
    return list(iter_files(folder, suffixes))


def iter_files(folder: Optional[Path], suffixes: Optional[Sequence[str]] = None) -> Iterator[Path]:
    """Yields what `walk` lists, for callers that stop early."""
    for entry in file_tree.entries(folder) if folder else ():
        if isinstance(entry, file_tree.Skip):
            if entry.obstacle in _UNLISTABLE:
                raise file_tree.UnlistableError(entry.message)
            # A broken link stays in, so that a lost mask is an error and not a missing label.
            if entry.obstacle is not Obstacle.BROKEN_LINK:
                continue
            entry = entry.path
        if suffixes is None or entry.suffix.lower() in suffixes:
            yield entry


def holds_images(folder: Optional[Path]) -> bool:
    """Whether any image file lies under a folder."""
    return any(iter_files(folder, images.SUFFIXES))


def without_mask_suffix(name: str) -> str:
    """Returns a sample name in lower case, without an ending such as '_mask'."""
    return _MASK_SUFFIX.sub("", name.lower())


def unlabeled_folders(root: Path) -> Tuple[Path, ...]:
    """Returns the data folder's unlabeled/, or nothing."""
    folder = child(root, *UNLABELED_FOLDERS)
    return (folder,) if folder and os.path.exists(folder) else ()


def sample_name(relative_path: str) -> str:
    """Returns a path without its extension, as a name that is safe to join to a folder."""
    path = PurePosixPath(unicodedata.normalize("NFC", relative_path.replace("\\", "/")))
    parts = [part for part in path.parent.parts if part not in ("/", "..")]
    return "/".join([*parts, path.stem])


def split_named_in(text: str) -> Optional[str]:
    """Returns the split that a file or folder name mentions: 'val' for 'instances_val2017'."""
    words = re.findall("[a-z]+", text.lower())
    return next((split for split, names in SPLIT_NAMES.items() if set(names) & set(words)), None)


def splits_named_by(names: Iterable[str]) -> Dict[str, str]:
    """Picks the names of folders or lists that stand for a split, and do not just mention one.

    'val2017' and 'test_set' do. 'ISIC_test' does only beside 'ISIC_train', so that 'test_drive'
    does not. Nor do 'test1' and 'test2' without a train, as those are numbered recordings.

    Returns:
      The split of each such name.
    """
    parsed = {}
    for name in names:
        text = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
        matches = list(_SPLIT_WORD.finditer(text))
        if len(matches) == 1:
            rest = re.findall(r"[^\W\d_]+", _SPLIT_WORD.sub(" ", text))
            words = tuple(word for word in rest if not _FILLER.fullmatch(word))
            parsed[name] = split_named_in(matches[0][0]) or "train", words
    of_train = {words for split, words in parsed.values() if split == "train"}
    numbered = [name for name in parsed if parsed[name] == ("test", ()) and re.search(r"\d", name)]
    for name in numbered if len(numbered) > 1 and () not in of_train else ():
        del parsed[name]
    paired = {
        (),
        *of_train.intersection(words for split, words in parsed.values() if split != "train"),
    }
    return {name: split for name, (split, words) in parsed.items() if words in paired}


def split_folders(parent: Optional[Path]) -> Dict[str, Path]:
    """Returns each split's folder in `parent`: val/ or its like, or the only one like val2017/.

    Raises:
      InputError: If two have usual names that mean the same.
    """
    paths = [path for path in children(parent) if not path.name.lower().endswith(images.SUFFIXES)]
    named = splits_named_by(path.name for path in paths)
    by_split = {}
    for split, names in SPLIT_NAMES.items():
        own = [path for path in paths if named.get(path.name) == split and os.path.isdir(path)]
        usual = [path for path in own if path.name.lower() in names]
        if usual or len(own) == 1:
            by_split[split] = (len(usual) > 1 and child(parent, *names)) or (usual or own)[0]
    return by_split


def inner_splits(image_root: Optional[Path]) -> Dict[str, Path]:
    """Returns each split's folder in images/, or nothing if that is to be read as a whole.

    It is where no folder has a usual name, or where the images to train on have no folder. What
    such a one sets aside is moved out of train later.
    """
    by_split = split_folders(image_root)
    has_usual = any(folder.name.lower() in SPLIT_NAMES[split] for split, folder in by_split.items())
    has_all = has_usual and ("train" in by_split or len(by_split) == len(children(image_root)))
    return by_split if has_all else {}


def by_name(paths: Iterable[Path], folder: Path, findings: Findings) -> Dict[str, Path]:
    """Gives files their sample names.

    Args:
      paths: The files.
      folder: A file's name is its path within this folder, without the extension.
      findings: Takes a problem for each file whose name an earlier one has.

    Returns:
      The files by name.
    """
    path_by_name: Dict[str, Path] = {}
    for path in paths:
        first = path_by_name.setdefault(sample_name(path.relative_to(folder).as_posix()), path)
        if first != path:
            findings.problems.append(
                f"{first} and {path.name} differ only in their extension. Rename or remove one."
            )
    return path_by_name


def by_name_in_common_folder(paths: Sequence[Path], findings: Findings) -> Dict[str, Path]:
    """Calls `by_name` with the deepest folder that holds all of the files."""
    if not paths:
        return {}
    return by_name(paths, Path(os.path.commonpath([path.parent for path in paths])), findings)


def images_in(folder: Optional[Path], findings: Findings) -> Dict[str, Path]:
    """Returns the image files under a folder by sample name. None has no files."""
    return by_name(walk(folder, images.SUFFIXES), folder, findings) if folder else {}


def pair(
    image_paths: Dict[str, Path], label_paths: Dict[str, Path], findings: Findings
) -> List[Pair]:
    """Pairs each image with its label file.

    The same name wins. Failing that, a label's name may be in another letter case, include the
    image's extension, or end in a suffix such as '_mask'.

    Args:
      image_paths: By sample name.
      label_paths: By sample name.
      findings: Takes a problem for a label with no image or several, and an image with two labels.

    Returns:
      A pair for every image, sorted by name.
    """
    names_by_spelling = collections.defaultdict(list)
    for name, path in image_paths.items():
        names_by_spelling[name.lower()].append(name)
        names_by_spelling[(name + path.suffix).lower()].append(name)
    label_by_image: Dict[str, Path] = {}
    for name, path in label_paths.items():
        without_suffix = without_mask_suffix(name)
        loose_matches = names_by_spelling[name.lower()] or names_by_spelling[without_suffix]
        matches = [name] if name in image_paths else loose_matches
        if not matches:
            # The search is slow, so only the first problems get a hint.
            wants_hint = len(findings.problems) < 20
            closest = errors.closest_name(name, image_paths) if wants_hint else None
            hint = f" The nearest image is {image_paths[closest].name}." if closest else ""
            findings.problems.append(
                f"{path} is a label with no image named '{name}'.{hint} "
                "Add the image, or rename or remove the label."
            )
        elif len(matches) > 1:
            findings.problems.append(
                f"{path} could be the label of {' or '.join(matches)}. Give it its image's name."
            )
        elif label_by_image.setdefault(matches[0], path) != path:
            findings.problems.append(
                f"{label_by_image[matches[0]]} and {path} are both labels of "
                f"{image_paths[matches[0]]}. Remove one."
            )
    return [(name, image_paths[name], label_by_image.get(name)) for name in sorted(image_paths)]


def mask_samples(
    image_paths: Dict[str, Path], mask_paths: Dict[str, Path], findings: Findings
) -> Tuple[spec.Sample, ...]:
    """Pairs images with class masks as `pair` does, and returns them as samples."""
    return tuple(
        spec.Sample(name, image, masks.MaskFile(mask) if mask else None)
        for name, image, mask in pair(image_paths, mask_paths, findings)
    )
