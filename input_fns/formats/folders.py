"""Finds files under the names that people give them, and pairs images with masks."""

import collections
import os
import re
import unicodedata
from pathlib import Path, PurePosixPath
from typing import Dict, Iterable, List, Optional, Sequence, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import masks
from naive_student.input_fns.media import images

SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
IMAGE_FOLDERS = ("images", "image", "imgs", "img")
MASK_FOLDERS = ("labels", "label", "masks", "mask", "annotations", "annotation")
INSTANCE_FOLDERS = ("instances", "instance")
UNLABELED_FOLDERS = ("unlabeled", "unlabelled")
_MASK_SUFFIX = re.compile(
    r"[_\-. ](masks?|labels?|instances?|l|gt|seg|segmentation|annotation|ann)$"
)
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def _visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER


def entries(folder: Path) -> List[Path]:
    """Lists a folder in order, without hidden files. Anything but a folder has no entries."""
    if not folder.is_dir():
        return []
    return [folder / name for name in sorted(os.listdir(folder)) if _visible(name)]


def child(folder: Optional[Path], *names: str) -> Optional[Path]:
    """Returns the entry of `folder` that has one of the names, in any letter case."""
    wanted = [name.lower() for name in names]
    found = [path for path in entries(folder) if path.name.lower() in wanted] if folder else []
    if len(found) > 1:
        raise errors.InputError(
            f"{folder} holds both {found[0].name} and {found[1].name}, which mean the same. "
            "Merge them, or move one away."
        )
    return found[0] if found else None


def walk(folder: Optional[Path], suffixes: Optional[Sequence[str]] = None) -> List[Path]:
    """Lists the files under a folder in order, following links but not their loops."""
    found: List[Path] = []

    def visit(place: Path, above: Tuple[Path, ...]) -> None:
        real = place.resolve()
        if real in above:
            return
        for path in entries(place):
            if path.is_dir():
                visit(path, (*above, real))
            elif suffixes is None or path.suffix.lower() in suffixes:
                found.append(path)

    if folder is not None:
        visit(folder, ())
    return found


def unlabeled(root: Path) -> Tuple[Path, ...]:
    folder = child(root, *UNLABELED_FOLDERS)
    return (folder,) if folder else ()


def name_of(path: Path, folder: Path) -> str:
    """Returns a sample's name: its path within `folder`, without the extension."""
    return safe_name(path.relative_to(folder).as_posix())


def safe_name(relative: str) -> str:
    """Makes a name that stays inside any folder that it is joined to."""
    path = PurePosixPath(unicodedata.normalize("NFC", relative.replace("\\", "/")))
    parts = [part for part in path.parent.parts if part not in ("/", "..")]
    return "/".join([*parts, path.stem])


def split_named_in(text: str) -> Optional[str]:
    """Returns the split that a file or folder name such as 'instances_val2017' speaks of."""
    words = re.findall("[a-z]+", text.lower())
    return next((split for split, names in SPLIT_NAMES.items() if set(names) & set(words)), None)


def by_name(paths: Iterable[Path], folder: Path, findings: Findings) -> Dict[str, Path]:
    """Maps sample names to files, reporting files that would share a name."""
    named: Dict[str, Path] = {}
    for path in paths:
        first = named.setdefault(name_of(path, folder), path)
        if first != path:
            findings.problems.append(
                f"{first} and {path.name} differ only in their extension. Rename or remove one."
            )
    return named


def pair(
    pictures: Dict[str, Path], labels: Dict[str, Path], findings: Findings
) -> List[Tuple[str, Path, Optional[Path]]]:
    """Returns (name, image, label or None), by name, then by name in any case or with a suffix."""
    loose = collections.defaultdict(list)
    for name, path in pictures.items():
        loose[name.lower()].append(name)
        loose[(name + path.suffix).lower()].append(name)
    paired: Dict[str, Path] = {}
    for name, path in labels.items():
        bare = _MASK_SUFFIX.sub("", name.lower())
        matches = [name] if name in pictures else loose.get(name.lower()) or loose.get(bare, [])
        if not matches:
            close = errors.closest_name(name, pictures) if len(findings.problems) < 20 else None
            hint = f" The nearest image is {pictures[close].name}." if close else ""
            findings.problems.append(
                f"{path} is a label with no image named '{name}'.{hint} "
                "Add the image, or rename or remove the label."
            )
        elif len(matches) > 1:
            findings.problems.append(
                f"{path} could be the label of {' or '.join(matches)}. Give it its image's name."
            )
        elif paired.setdefault(matches[0], path) != path:
            findings.problems.append(
                f"{paired[matches[0]]} and {path} are both labels of {pictures[matches[0]]}. "
                "Remove one."
            )
    return [(name, pictures[name], paired.get(name)) for name in sorted(pictures)]


def images_in(folder: Optional[Path], findings: Findings) -> Dict[str, Path]:
    return by_name(walk(folder, images.SUFFIXES), folder, findings) if folder else {}


def mask_samples(
    image_folder: Optional[Path], mask_folder: Optional[Path], findings: Findings
) -> Tuple[spec.Sample, ...]:
    """Pairs a folder of images with a folder of masks."""
    return as_mask_samples(
        pair(images_in(image_folder, findings), images_in(mask_folder, findings), findings)
    )


def as_mask_samples(pairs: Iterable[Tuple[str, Path, Optional[Path]]]) -> Tuple[spec.Sample, ...]:
    return tuple(
        spec.Sample(name, image, masks.MaskFile(mask) if mask else None)
        for name, image, mask in pairs
    )


def common_parent(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([str(path.parent) for path in paths]))
