"""Finds COCO JSON files, their categories and their images, for both of the COCO readers."""

import collections
import itertools
import os
import re
from pathlib import Path, PurePosixPath
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

from naive_student.base import errors
from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import folders, shapes
from naive_student.input_fns.media import images, text_files
from naive_student.input_fns.options import DatasetOptions

# The file of each split, and why each other one is skipped.
Selection = Tuple[Dict[str, Path], Dict[Path, str]]
_Query = Tuple[str, Tuple[str, ...], Optional[str]]


class Image(NamedTuple):
    """A listed image: its sample name, its file, its size if that is stated, and what is on it."""

    name: str
    path: Path
    size: Optional[spec.Size]
    annotations: List[JsonObject]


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
    """Lists the JSON files in `root` and one level down, and two down for a split without any."""

    def within(parents: Sequence[Path]) -> List[Path]:
        paths = [path for parent in parents for path in folders.children(parent)]
        return [path for path in paths if path.suffix.lower() == ".json" and path.is_file()]

    if root.is_file():
        return [root] if root.suffix.lower() == ".json" else []
    subfolders = folders.children(root)
    paths = within([root, *subfolders])
    named_splits = {_split_of(root, path) or "train" for path in paths}
    annotations = [folder for folder in subfolders if folder.name.lower() == "annotations"]
    for split, names in folders.SPLIT_NAMES.items():
        if split not in named_splits:
            # As in val/annotations/ and annotations/val/.
            own_folders = [folder for folder in subfolders if folder.name.lower() in names]
            paths += within([folder / "annotations" for folder in own_folders])
            inner_folders = [path for folder in annotations for path in folders.children(folder)]
            paths += within([folder for folder in inner_folders if folder.name.lower() in names])
    return paths


def _split_of(root: Path, path: Path) -> Optional[str]:
    return folders.split_named_in(str(path.relative_to(root)))


def candidates(root: Path, key: str) -> List[Path]:
    """Returns the JSON files in or near `root` that have annotations with `key`."""
    return [
        path
        for path in _json_files(root)
        if not path.name.startswith("person_keypoints")
        and _mentions(path, key)
        and _mentions(path, "annotations")
    ]


def select(root: Path, key: str, options: DatasetOptions, findings: Findings) -> Selection:
    """Chooses the JSON file of each split, by gin or else by the files' names.

    Args:
      root: The data folder, or one JSON file to train on.
      key: What the annotations must have, as for `candidates`.
      options: `annotations` names the files outright.
      findings: Takes a problem for a split that has several files, or none that can be used.
    """
    if options.annotations:
        is_valid = set(options.annotations) <= set(spec.SPLITS)
        options.require("annotations", is_valid, "keyed by 'train', 'val' or 'test'")
        by_split = {
            split: errors.existing_path(root / name, "dataset.annotations")
            for split, name in options.annotations.items()
        }
        others = [path for path in _json_files(root) if path not in by_split.values()]
        return by_split, dict.fromkeys(others, "dataset.annotations does not name it")
    if root.is_file():
        return {"train": root}, {}
    paths_by_split = collections.defaultdict(list)
    for path in candidates(root, key):
        paths_by_split[_split_of(root, path) or "train"].append(path)
    for split, paths in paths_by_split.items():
        if len(paths) > 1:
            names = [str(path.relative_to(root)) for path in paths]
            findings.problems.append(
                f"{root} has several COCO files for {split}: {errors.short_list(names, 12)}. "
                f"Choose with --gin_param=\"dataset.annotations={{'{split}': '{names[0]}'}}\", or "
                "point --data_dir at one."
            )
    by_split = {split: paths[0] for split, paths in paths_by_split.items()}
    return by_split, _check_other_files(root, key, by_split, findings)


def _check_other_files(
    root: Path, key: str, by_split: Dict[str, Path], findings: Findings
) -> Dict[Path, str]:
    """Says why each other COCO file is not read. One that would cost a split is a problem."""
    skipped = {}
    for path in _json_files(root):
        if path in by_split.values():
            continue
        split = _split_of(root, path)
        # Or a failed export would pass for a split that is not there.
        loses_split = split is not None and split not in by_split
        if not _mentions(path, "images"):
            if loses_split:
                findings.problems.append(
                    f"{path} is named for {split}, but lists no images. Export it again, or "
                    "remove it."
                )
        elif path.name.startswith("person_keypoints"):
            skipped[path] = "it holds keypoints"
        elif _mentions(path, "bbox") and not _mentions(path, "segmentation"):
            skipped[path] = "it has only boxes"
            if not by_split or (loses_split and split != "test"):
                findings.problems.append(
                    f"{path} has only boxes, and no segmentation. Outline the objects and export "
                    "them for segmentation, or remove the file."
                )
        else:
            skipped[path] = f"it has no annotations with '{key}'"
    return skipped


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


def crowds_are_instances(
    objects: Sequence[JsonObject], options: DatasetOptions, findings: Findings
) -> bool:
    """Decides whether the annotations or segments that are marked `iscrowd` are single objects.

    CVAT, which gives its annotations the attribute 'occluded', marks every brush mask so. Other
    scripts do the same to every run-length mask. In COCO itself, crowds are rare.
    """
    crowds = [entry for entry in objects if is_crowd(entry)]
    if options.crowds or not crowds:
        return options.crowds == "instances"
    is_cvats = all("occluded" in (entry.get("attributes") or ()) for entry in crowds)
    are_instances = is_cvats or 2 * len(crowds) > len(objects)
    if are_instances:
        findings.notes.append(
            f"{len(crowds)} of the {len(objects)} objects are marked as crowds, like brush masks, "
            "and each is read as one instance. dataset.crowds = 'crowds' keeps them as crowds."
        )
    return are_instances


def is_crowd(annotation: JsonObject) -> bool:
    """Whether an annotation or segment is marked as a crowd, which is no instance of its class."""
    return bool(int(annotation.get("iscrowd") or 0))


def _one_entry_an_image(
    path: Path,
    entries: Sequence[JsonObject],
    annotations: Dict[str, List[JsonObject]],
    findings: Findings,
) -> List[JsonObject]:
    """Label Studio lists an image once for each annotator. The last who drew anything is kept."""
    kept: Dict[str, JsonObject] = {}
    repeated = []
    for entry in entries:
        key = repr([entry.get(field) for field in ("file_name", "height", "width")])
        repeated += [entry["file_name"]] if key in kept else []
        if key not in kept or annotations.get(str(entry["id"])):
            kept[key] = entry
    if repeated:
        findings.warnings.append(
            f"Images that {path} lists more than once, as for several annotators: "
            f"{errors.short_list(dict.fromkeys(repeated))}. The last drawn label is used."
        )
    return list(kept.values())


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
        # By a file's loose name, the last parts of its path, and its folder's split. () and None
        # stand for any, so that a look-up costs the same however many files share a name.
        self._index: Dict[_Query, List[Path]] = collections.defaultdict(list)
        skipped = [folder.parts for folder in (*excluded, *folders.unlabeled_folders(root))]
        for path in folders.walk(root, images.SUFFIXES):
            if not any(path.parts[: len(parts)] == parts for parts in skipped):
                name = self._key(path.name)
                split = folders.split_named_in("/".join(path.parts[len(root.parts) : -1]))
                for start, place in itertools.product(range(len(path.parts) + 1), {split, None}):
                    self._index[name, path.parts[start:], place].append(path)

    @staticmethod
    def _key(name: str) -> str:
        return (folders.sample_name(name) + PurePosixPath(name).suffix).lower()

    def _find(self, path: Path, split: str, file_name: str) -> Path:
        relative = PurePosixPath(file_name.replace("\\", "/"))
        if os.path.isfile(path.parent / relative):
            return path.parent / relative
        name = self._key(relative.name)
        ending = relative.parts if (name, relative.parts, None) in self._index else ()
        matches = self._index.get((name, ending, split)) or self._index.get((name, ending, None))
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
    ) -> Iterator[Image]:
        """Lists the images of one COCO file.

        Args:
          path: The JSON file.
          split: Its split, which decides between images of the same name.
          content: The parsed file.
          findings: Takes a problem for each image that is missing or ambiguous, and a warning of
            those that are listed once for each annotator.
        """
        annotations = collections.defaultdict(list)
        for annotation in content["annotations"]:
            annotations[str(annotation["image_id"])].append(annotation)
        entries = _one_entry_an_image(path, content["images"], annotations, findings)
        names, ids = set(), set()
        for entry in entries:
            name, image_id = folders.sample_name(entry["file_name"]), str(entry["id"])
            size = shapes.declared_size(entry.get("height"), entry.get("width"))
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
                yield Image(name, image, size, annotations[image_id])
        orphans = sorted(set(annotations) - {str(entry["id"]) for entry in content["images"]})
        if orphans:
            findings.problems.append(
                f"{path} has annotations for the image ids {errors.short_list(orphans)}, which its "
                "images do not list. Add those images, or remove the annotations."
            )
