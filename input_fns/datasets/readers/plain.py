"""The plain layout: a class list, and for each split a folder of images and one of masks."""

from pathlib import Path
from typing import Dict, Iterator, NamedTuple, Optional

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import class_lists, folders, masks
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions

LAYOUT = "classes.txt, train/images/ and train/labels/ (val/, test/ and unlabeled/ are optional)"
_CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt")


class _Place(NamedTuple):
    images: Optional[Path]
    masks: Optional[Path]
    instances: Optional[Path]


def _places(root: Path) -> Dict[str, _Place]:
    """Finds each split's folders, in the manner of train/images, images/train or just images."""

    def within(folder: Path) -> _Place:
        kinds = folders.IMAGE_FOLDERS, folders.MASK_FOLDERS, folders.INSTANCE_FOLDERS
        return _Place(*(folders.child(folder, *names) for names in kinds))

    top, places = within(root), {}
    for split, names in folders.SPLIT_NAMES.items():
        folder = folders.child(root, *names)
        if folder and folder.is_dir():
            places[split] = within(folder)
        elif folders.child(top.images, *names):
            places[split] = _Place(*(folders.child(kind, *names) for kind in top))
    return places or ({"train": top} if top.images else {})


def detect(root: Path) -> bool:
    places = _places(root).values()
    if any(
        folders.walk(place.masks or place.instances, images.SUFFIXES)
        for place in places
        if place.images
    ):
        return True
    # With no mask at all, it is still this layout unless another format's labels are there.
    listed = folders.child(root, *_CLASS_LISTS)
    return bool(
        places and listed and folders.walk(root, (".txt", ".json", ".yaml", ".yml")) == [listed]
    )


def _samples(
    place: _Place, class_count: int, options: DatasetOptions, findings: Findings
) -> Iterator[spec.Sample]:
    if options.mask_values == "instances":
        place = _Place(place.images, None, place.masks or place.instances)
    if place.instances and not place.masks and class_count != 2:
        raise errors.InputError(
            f"The masks in {place.instances} hold instances, and with {class_count} classes that "
            "does not tell their class. List two classes, or give class masks in labels/ and "
            "these in instances/."
        )
    pictures = folders.images_in(place.images, findings)
    class_masks, instance_masks = (
        folders.pair(pictures, folders.images_in(folder, findings), findings)
        for folder in place[1:]
    )
    for (name, image, mask), (_, _, instances) in zip(class_masks, instance_masks):
        label: Optional[spec.Label] = None
        if place.masks and place.instances and bool(mask) != bool(instances):
            findings.problems.append(
                f"{mask or instances} has no counterpart in "
                f"{place.instances if mask else place.masks}. Add one; an image without instances "
                "takes a mask of zeros."
            )
        elif mask:
            label = (
                masks.WithInstances(mask, instances=instances)
                if instances
                else masks.MaskFile(mask)
            )
        elif instances:
            label = masks.InstancesAlone(instances, options.upright)
        yield spec.Sample(name, image, label)


def read(root: Path, options: DatasetOptions, findings: Findings) -> spec.DatasetSpec:
    path = folders.child(root, *_CLASS_LISTS)
    if path is None:
        raise errors.InputError(
            f"{root / 'classes.txt'} is missing. Write it with one class name a line, in id order; "
            "for colour masks, add each colour, as in 'road #6EC1E4'."
        )
    classes, table = class_lists.build(class_lists.read_plain(path), str(path))
    splits = {
        split: tuple(_samples(place, len(classes), options, findings))
        for split, place in _places(root).items()
    }
    for folder in folders.entries(root):
        close = errors.closest_name(folder.name, [*spec.SPLITS, "validation", "unlabeled"])
        known = [*folders.UNLABELED_FOLDERS, *folders.IMAGE_FOLDERS, *folders.MASK_FOLDERS]
        known += folders.INSTANCE_FOLDERS
        known += [name for names in folders.SPLIT_NAMES.values() for name in names]
        if folder.is_dir() and folder.name.lower() not in known:
            hint = f" Did you mean '{close}'?" if close else ""
            findings.warnings.append(f"{folder} is no part of the layout, and is not read.{hint}")
    return spec.DatasetSpec(classes, splits, mask_table=table)
