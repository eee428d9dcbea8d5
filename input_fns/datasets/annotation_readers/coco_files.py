"""Finds COCO JSON files, their categories and their images, for both of the COCO readers."""

import collections
import re
from pathlib import Path, PurePosixPath
from typing import Dict, Iterator, List, Optional, Sequence, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions
from naive_student.migrations import JsonObject


def _mentions(path: Path, key: str) -> bool:
    """Whether a JSON file has the key anywhere. It is scanned, as parsing a large one is slow."""
    pattern = re.compile(rb'"%s"\s*:' % key.encode())
    with open(path, "rb") as stream:
        previous = b""
        # Without its zero bytes, UTF-16 matches too.
        for block in iter(lambda: stream.read(1 << 20).replace(b"\0", b""), b""):
            if pattern.search(previous + block):
                return True
            previous = block[-64:]
    return False


def _json_files(root: Path) -> List[Path]:
    paths = [root, *folders.children(root)]
    paths += [path for folder in folders.children(root) for path in folders.children(folder)]
    return [path for path in paths if path.suffix.lower() == ".json" and path.is_file()]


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
    root: Path, key: str, options: DatasetOptions, findings: Findings
) -> List[Tuple[str, Path]]:
    """Chooses the JSON file of each split, by gin or else by the files' names.

    Args:
      root: The data folder, or one JSON file to train on.
      key: What the annotations must have, as for `candidates`.
      options: `annotations` names the files outright.
      findings: Takes a problem for a split that has several files, or one without images.

    Returns:
      (split, file) pairs.
    """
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
        (folders.split_named_in(str(path.relative_to(root))) or "train", path)
        for path in candidates(root, key)
    ]
    for path in _json_files(root):
        # Or a failed export would pass for a split that is not there.
        split = folders.split_named_in(str(path.relative_to(root)))
        if split and split not in dict(splits) and not _mentions(path, "images"):
            findings.problems.append(
                f"{path} is named for {split}, but lists no images. Export it again, or remove it."
            )
    for split in spec.SPLITS:
        names = [str(path.relative_to(root)) for other, path in splits if other == split]
        if len(names) > 1:
            findings.problems.append(
                f"{root} has several COCO files for {split}: {', '.join(names)}. Choose with "
                f"--gin_param=\"dataset.annotations={{'{split}': '{names[0]}'}}\", or point "
                "--data_dir at one."
            )
    return splits


def categories(contents: Dict[Path, JsonObject]) -> Dict[int, JsonObject]:
    """Merges the categories of parsed COCO files.

    Returns:
      The categories by id, in id order.

    Raises:
      InputError: If the files give one id different names.
    """
    merged: Dict[int, JsonObject] = {}
    for path, content in contents.items():
        with text_files.parsing(path, "COCO JSON"):
            for category in content["categories"]:
                category = {**category, "name": text_files.normalize(category["name"])}
                first = merged.setdefault(int(category["id"]), category)
                if first["name"] != category["name"]:
                    raise errors.InputError(
                        f"{path} calls category {category['id']} '{category['name']}', but it is "
                        f"also '{first['name']}'. Export all splits with one list of categories."
                    )
    return dict(sorted(merged.items()))


def class_index(path: Path, annotation: JsonObject, index_by_category: Dict[int, int]) -> int:
    """Looks up an annotation's category id, or raises an InputError that names the file `path`."""
    if int(annotation["category_id"]) not in index_by_category:
        raise errors.InputError(
            f"{path}: annotation {annotation.get('id')} has the unknown category_id "
            f"{annotation['category_id']}. Correct it, or add the category."
        )
    return index_by_category[int(annotation["category_id"])]


class ImageFinder:
    """Finds the image file that a COCO `file_name` refers to, anywhere under the data folder."""

    def __init__(self, root: Path, excluded: Sequence[Path] = ()) -> None:
        """Indexes the images.

        Args:
          root: The data folder, or a JSON file in it or in its annotations/.
          excluded: Folders whose images are labels.
        """
        if root.is_file():
            root = root.parent.parent if root.parent.name.lower() == "annotations" else root.parent
        self._root = root
        self._paths_by_name: Dict[str, List[Path]] = collections.defaultdict(list)
        skipped = {*excluded, *folders.unlabeled_folders(root)}
        for path in folders.walk(root, images.SUFFIXES):
            if not skipped.intersection(path.parents):
                self._paths_by_name[self._key(path.name)].append(path)

    @staticmethod
    def _key(name: str) -> str:
        return (folders.sample_name(name) + PurePosixPath(name).suffix).lower()

    def _find(self, path: Path, split: str, file_name: str) -> Path:
        relative = PurePosixPath(file_name.replace("\\", "/"))
        if (path.parent / relative).is_file():
            return path.parent / relative
        matches = self._paths_by_name.get(self._key(relative.name), [])
        preferences = (
            lambda image: image.parts[-len(relative.parts) :] == relative.parts,
            lambda image: (
                folders.split_named_in(str(image.parent.relative_to(self._root))) == split
            ),
        )
        for prefer in preferences:
            matches = [image for image in matches if prefer(image)] or matches
        if not matches:
            raise errors.InputError(
                f"{path} names the image {file_name}, which is not under {self._root}. "
                "Add the image, or remove its entry."
            )
        if len(matches) > 1:
            raise errors.InputError(
                f"{path} names the image {file_name}, which could be {matches[0]} or {matches[1]}. "
                "Put the folder in its file_name."
            )
        return matches[0]

    def annotated_images(
        self, path: Path, split: str, content: JsonObject, findings: Findings
    ) -> Iterator[Tuple[str, Path, Optional[spec.Size], List[JsonObject]]]:
        """Lists the images of one COCO file.

        Args:
          path: The JSON file.
          split: Its split, which decides between images of the same name.
          content: The parsed file.
          findings: Takes a problem for each image that is missing, ambiguous or listed twice.

        Yields:
          An image's sample name, file, declared size if any, and annotations.
        """
        annotations = collections.defaultdict(list)
        for annotation in content["annotations"]:
            annotations[str(annotation["image_id"])].append(annotation)
        names, ids = set(), set()
        for entry in content["images"]:
            name, image_id = folders.sample_name(entry["file_name"]), str(entry["id"])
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
