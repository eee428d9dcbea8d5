"""What COCO's instance and panoptic files share: where they lie, and how they name images."""

import collections
import re
from pathlib import Path, PurePosixPath
from typing import Any, Dict, Iterator, List, Optional, Sequence, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions


def _mentions(path: Path, key: str) -> bool:
    pattern = re.compile(rb'"%s"\s*:' % key.encode())
    with open(path, "rb") as stream:
        previous = b""
        for block in iter(lambda: stream.read(1 << 20).replace(b"\0", b""), b""):
            if pattern.search(previous + block):
                return True
            previous = block[-64:]
    return False


def _json_files(root: Path) -> List[Path]:
    near = [root, *folders.entries(root)]
    near += [path for folder in folders.entries(root) for path in folders.entries(folder)]
    return [path for path in near if path.suffix.lower() == ".json" and path.is_file()]


def candidates(root: Path, key: str) -> List[Path]:
    """Returns the JSON files in `root` or one level down that have annotations with `key`."""
    return [
        path
        for path in _json_files(root)
        if not path.name.startswith("person_keypoints")
        and _mentions(path, key)
        and _mentions(path, "annotations")
    ]


def by_split(
    root: Path, found: Sequence[Path], options: DatasetOptions, findings: Findings
) -> List[Tuple[str, Path]]:
    """Gives each file its split, by gin or by its name. Two files for one split are a problem."""
    if options.annotations:
        options.require(
            "annotations",
            set(options.annotations) <= set(spec.SPLITS),
            "keyed by 'train', 'val' or 'test'",
        )
        return [
            (split, errors.existing_path(root / name, "dataset.annotations"))
            for split, name in options.annotations.items()
        ]
    if root.is_file():
        return [("train", root)]
    splits = [
        (folders.split_named_in(str(path.relative_to(root))) or "train", path) for path in found
    ]
    for path in _json_files(root):
        # Or a failed export would pass for a split that is not there.
        named = folders.split_named_in(str(path.relative_to(root)))
        if named and named not in dict(splits) and not _mentions(path, "images"):
            findings.problems.append(
                f"{path} is named for {named}, but lists no images. Export it again, or remove it."
            )
    for split in spec.SPLITS:
        rivals = [str(path.relative_to(root)) for other, path in splits if other == split]
        if len(rivals) > 1:
            findings.problems.append(
                f"{root} has several COCO files for {split}: {', '.join(rivals)}. Choose with "
                f"--gin_param=\"dataset.annotations={{'{split}': '{rivals[0]}'}}\", or point "
                "--data_dir at one."
            )
    return splits


def categories(contents: Dict[Path, Any]) -> Dict[int, Dict[str, Any]]:
    """Returns all files' categories, in id order. The files must agree on what an id means."""
    merged: Dict[int, Dict[str, Any]] = {}
    for path, content in contents.items():
        with text_files.structure(path, "COCO JSON"):
            for category in content["categories"]:
                category = {**category, "name": text_files.clean(category["name"])}
                first = merged.setdefault(int(category["id"]), category)
                if first["name"] != category["name"]:
                    raise errors.InputError(
                        f"{path} calls category {category['id']} '{category['name']}', but it is "
                        f"also '{first['name']}'. Export all splits with one list of categories."
                    )
    return dict(sorted(merged.items()))


def class_index(path: Path, annotation: Dict[str, Any], index_of: Dict[int, int]) -> int:
    if int(annotation["category_id"]) not in index_of:
        raise errors.InputError(
            f"{path}: annotation {annotation.get('id')} has the unknown category_id "
            f"{annotation['category_id']}. Correct it, or add the category."
        )
    return index_of[int(annotation["category_id"])]


class ImageFinder:
    """Finds the file that a `file_name` means, under the data folder."""

    def __init__(self, root: Path, excluded: Sequence[Path] = ()) -> None:
        if root.is_file():
            root = root.parent.parent if root.parent.name.lower() == "annotations" else root.parent
        self._root = root
        self._by_name: Dict[str, List[Path]] = collections.defaultdict(list)
        skipped = {*excluded, *folders.unlabeled(root)}
        for path in folders.walk(root, images.SUFFIXES):
            if not skipped.intersection(path.parents):
                self._by_name[self._key(path.name)].append(path)

    @staticmethod
    def _key(name: str) -> str:
        return (folders.safe_name(name) + PurePosixPath(name).suffix).lower()

    def _find(self, path: Path, split: str, file_name: str) -> Path:
        written = PurePosixPath(file_name.replace("\\", "/"))
        if (path.parent / written).is_file():
            return path.parent / written
        found = self._by_name.get(self._key(written.name), [])
        preferences = (
            lambda image: image.parts[-len(written.parts) :] == written.parts,
            lambda image: (
                folders.split_named_in(str(image.parent.relative_to(self._root))) == split
            ),
        )
        for prefer in preferences:
            found = [image for image in found if prefer(image)] or found
        if not found:
            raise errors.InputError(
                f"{path} names the image {file_name}, which is not under {self._root}. "
                "Add the image, or remove its entry."
            )
        if len(found) > 1:
            raise errors.InputError(
                f"{path} names the image {file_name}, which could be {found[0]} or {found[1]}. "
                "Put the folder in its file_name."
            )
        return found[0]

    def entries(
        self, path: Path, split: str, content: Any, findings: Findings
    ) -> Iterator[Tuple[str, Path, Optional[spec.Size], List[Any]]]:
        """Yields each image's name, file, declared size and annotations."""
        annotations = collections.defaultdict(list)
        for annotation in content["annotations"]:
            annotations[str(annotation["image_id"])].append(annotation)
        names, ids = set(), set()
        for entry in content["images"]:
            name, image_id = folders.safe_name(entry["file_name"]), str(entry["id"])
            size = (int(entry["height"]), int(entry["width"])) if entry.get("height") else None
            image = None
            with findings.collecting():
                if name in names or image_id in ids:
                    raise errors.InputError(
                        f"{path} lists the name or id of {entry['file_name']} twice. Remove one "
                        "entry."
                    )
                image = self._find(path, split, entry["file_name"])
            names.add(name)
            ids.add(image_id)
            if image:
                yield name, image, size, annotations[image_id]
        orphans = sorted(set(annotations) - ids)
        if orphans:
            findings.problems.append(
                f"{path} has annotations for the image ids {errors.short_list(orphans)}, which its "
                "images do not list. Add those images, or remove the annotations."
            )
