"""Finds the plain layout's folders of images, masks and instances, and chooses among masks."""

import os
import re
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence

from naive_student import errors
from naive_student.input_fns.formats import folders

_MMSEGMENTATION_IMAGES = "img_dir"
# Words in the name of a folder of labels, as in ann_dir, 1st_manual or GroundTruth.
_LABEL_WORDS = re.compile(
    "ann|anno|annots?|annotations?|labels?|masks?|manual|gts?|(ground)?truths?|segs?|segmentations?"
)
_PREVIEW_WORDS = re.compile("colou?r(s|ed)?|rgb|vis|viz|overlays?|previews?|old|backup")


class SplitFolders(NamedTuple):
    """One split's folders. Any may be missing."""

    images: Optional[Path]
    masks: Optional[Path]
    instances: Optional[Path]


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


def has_splits(root: Path) -> bool:
    """Whether `root` has a split's folder, or a folder of images."""
    return bool(_places(root))


def has_label_folder(root: Path) -> bool:
    """Whether any folder beside a split's images is named for labels, and holds image files."""
    return any(place.label_folder_names() for place in _places(root).values() if place.images)


def has_masks(root: Path, mask_folder: Optional[str] = None) -> bool:
    """Whether any split has masks in labels/ or its like, in `mask_folder`, or in instances/."""
    return any(
        (mask_folder and place.named(mask_folder))
        or any(map(_is_usual, place.label_folder_names()))
        or folders.holds_images(place.instances)
        for place in _places(root).values()
        if place.images
    )


def find(root: Path, mask_folder: Optional[str]) -> Dict[str, SplitFolders]:
    """Finds each split's folders.

    Args:
      root: The data folder.
      mask_folder: The name of the folder of masks. None takes the one that is named for labels.

    Raises:
      InputError: If there is no such folder, or several could hold the labels.
    """
    places = _places(root)
    if mask_folder is None:
        mask_folder = _unusual_mask_folder(root, list(places.values()))
    elif not any(place.named(mask_folder) for place in places.values()):
        names = [path.name for place in places.values() for path in folders.children(place.parent)]
        raise errors.InputError(
            f"dataset.mask_folder is '{mask_folder}', but {root} has no such folder beside its "
            f"images. {errors.suggest(mask_folder, names)}"
        )
    return {
        split: SplitFolders(
            place.images,
            place.named(mask_folder) if mask_folder else _usual_mask_folder(place),
            place.instances,
        )
        for split, place in places.items()
    }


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
