"""Finds the classes, splits and images of a YOLO data set, for both of the Ultralytics readers."""

import functools
import os
import re
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, NamedTuple, Optional, Sequence

from naive_student.base import errors
from naive_student.base.migrations import JsonObject
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import folders
from naive_student.input_fns.media import images, text_files

_YAML_SUFFIXES = (".yaml", ".yml")
_NULLS = ("", "~", "null", "Null", "NULL")
_NOT_SUBSETS = ("path", "names", "download", "masks_dir")
# Roboflow names these even in the export of a project that has no such images.
_ROBOFLOW_SOURCES = ("../valid/images", "../test/images")
_MAX_UNNAMED_CLASSES = 10_000


class Sources(NamedTuple):
    """Where the images are. A source is a folder, an image, or a text file that lists images.

    Attributes:
      by_split: Each split's sources.
      skipped: The sources of subsets that belong to no split, each with the reason.
    """

    by_split: Dict[str, List[Path]]
    skipped: Dict[Path, str]

    def list_files(self) -> List[Path]:
        """Returns the sources that are text files."""
        paths = [path for sources in self.by_split.values() for path in sources]
        return [path for path in paths if path.is_file() and not _is_image(path)]


def find_yaml(root: Path) -> Optional[Path]:
    """Returns `root` if it is a YAML file, or else the one in it that describes a data set.

    Raises:
      InputError: If there are several.
    """
    if root.is_file():
        return root if root.suffix.lower() in _YAML_SUFFIXES else None
    texts = {
        path: text_files.read(path)
        for path in folders.children(root)
        if path.suffix.lower() in _YAML_SUFFIXES
    }

    def with_keys(*keys: str) -> List[Path]:
        patterns = [re.compile(rf"\b{key}[\"']? *:") for key in keys]
        return [path for path in texts if all(each.search(texts[path]) for each in patterns)]

    paths = with_keys("names") or with_keys("nc", "train")
    if len(paths) > 1:
        raise errors.InputError(
            f"{root} holds {errors.short_list(path.name for path in paths)}. Point --data_dir at "
            "one of them."
        )
    return paths[0] if paths else None


def text_of(content: JsonObject, key: str) -> str:
    """Returns the scalar that a parsed YAML file has for a key, or '' for none."""
    value = content.get(key, "")
    return value if isinstance(value, str) and value not in _NULLS else ""


def class_names(content: JsonObject) -> Dict[int, str]:
    """Reads a YAML file's `names` by id, in id order. With only `nc`, they are class_0 and on."""
    names = content.get("names", "")
    if names in _NULLS and text_of(content, "nc"):
        if int(content["nc"]) > _MAX_UNNAMED_CLASSES:
            raise ValueError(f"'nc' is over the limit of {_MAX_UNNAMED_CLASSES:,}")
        names = [f"class_{index}" for index in range(int(content["nc"]))]
    items = list(names.items() if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(isinstance(name, str) for _, name in items):
        raise ValueError("'names' must be a list of names, or a map from ids to names")
    return dict(sorted({int(key): text_files.normalize(name) for key, name in items}.items()))


def find_sources(yaml_path: Path, content: JsonObject, findings: Findings) -> Sources:
    """Finds each split's images.

    CVAT writes a key for each of a project's subsets, under whatever name its users chose. Such a
    subset belongs to the split that its name mentions, or else to train, unless Ultralytics' own
    key gives that split.

    Args:
      yaml_path: The YAML file.
      content: Its parsed content.
      findings: Takes a message for each source that is missing or is not read.
    """
    root = text_of(content, "path")
    texts_by_key = {key: _texts(value) for key, value in content.items() if key not in _NOT_SUBSETS}
    by_split: Dict[str, List[Path]] = {}
    for split, names in folders.SPLIT_NAMES.items():
        keys = [*names, *(key for key in texts_by_key if key.lower() in names)]
        key = next((key for key in keys if texts_by_key.get(key)), "")
        for text in texts_by_key.pop(key, ()):
            source = _find_source(yaml_path, root, text, findings)
            if source:
                by_split.setdefault(split, []).append(source)
            elif text in _ROBOFLOW_SOURCES and split not in folders.split_folders(yaml_path.parent):
                findings.notes.append(f"{yaml_path} names '{text}', but there is no {split} split.")
            else:
                (findings.warnings if split == "test" else findings.problems).append(
                    f"{yaml_path} puts {split} at '{text}', which does not exist. Correct or "
                    "remove that line."
                )
    if "val" in by_split and by_split["val"] == by_split.get("train"):
        findings.notes.append(
            f"{yaml_path} gives val the training images, so it counts as having no val."
        )
        del by_split["val"]

    given_splits, skipped = set(by_split), {}
    for key, texts in texts_by_key.items():
        split = folders.split_named_in(key) or "train"
        for source in (_find_source(yaml_path, root, text, findings) for text in texts):
            is_new = not any(source in sources for sources in by_split.values())
            if not (source and is_new and _holds_images(source)):
                continue
            if split in given_splits:
                skipped[source] = f"{yaml_path.name} puts it in no split, but in '{key}'"
            else:
                by_split.setdefault(split, []).append(source)
                findings.notes.append(f"The subset '{key}' of {yaml_path} is read as {split}.")
    return Sources({split: by_split[split] for split in spec.SPLITS if split in by_split}, skipped)


def pair_splits(
    sources: Sources, base: Path, folder_name: str, suffix: str, findings: Findings
) -> Dict[str, List[folders.Pair]]:
    """Pairs each split's images with their label files.

    Args:
      sources: Where the images are.
      base: The folder in which sample names start, if a split has several sources.
      folder_name: What stands for 'images' in the labels' paths.
      suffix: The label files' extension.
      findings: Takes the problems with single files. A subset in no split is one too, if it has
        labels that no split has, as they may be for training or be set aside.
    """
    pairs_by_split = {
        split: list(_pairs(split_sources, base, folder_name, suffix, findings))
        for split, split_sources in sources.by_split.items()
    }
    read = {image for split_pairs in pairs_by_split.values() for _, image, _ in split_pairs}
    for source, reason in sources.skipped.items():
        own = _pairs([source], source.parent, folder_name, suffix, Findings())
        if any(label and image not in read for _, image, label in own):
            findings.problems.append(
                f"The labels of {source} would be lost, as {reason}. List it under train, val or "
                "test, as in 'train: [a.txt, b.txt]', or remove that line."
            )
    return pairs_by_split


def _texts(value: Any) -> List[str]:
    values = value if isinstance(value, list) else [value]
    return [text for text in values if isinstance(text, str) and text not in _NULLS]


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in images.SUFFIXES


def _holds_images(source: Path) -> bool:
    """Tells a subset from another setting whose value happens to name a file."""
    if source.is_dir():
        return "images" in (source.name.lower(), source.parent.name.lower())
    lines = text_files.lines(source) if source.suffix.lower() == ".txt" else []
    return bool(lines) and _is_image(Path(lines[0][1]))


def _endings(base: Path, text: str) -> Iterator[Path]:
    """Yields a path as if it began in `base`: whole, and then without its first folders."""
    parts = [part for part in text.split("/") if part]
    for start in range(len(parts)):
        if ".." not in parts[start:]:
            yield base.joinpath(*parts[start:])


def _find_path(base: Path, text: str) -> Optional[Path]:
    """Finds a path that may start with '../' or with a folder on another machine."""
    text = text.replace("\\", "/")
    return _existing(*_endings(base, text), base / text)


def _existing(*paths: Path) -> Optional[Path]:
    return next((path for path in paths if os.path.exists(path)), None)


def _find_source(yaml_path: Path, root: str, text: str, findings: Findings) -> Optional[Path]:
    """Finds a split's folder or list under the YAML file's `path`, or else beside that file.

    Ultralytics starts a relative `path` at the working folder or at its own folder of data sets.
    Neither is known here, so the YAML file's folder stands for them, and then its parent.
    """
    base, root, text = yaml_path.parent, root.replace("\\", "/"), text.replace("\\", "/")
    beside = _find_path(base, text)

    def under(*roots: Path) -> Optional[Path]:
        endings = text, text[3:] if text.startswith("../") else text
        return _existing(*(folder / ending for folder in roots for ending in endings))

    if not root or os.path.isabs(text) or os.path.realpath(base / root) == os.path.realpath(base):
        return beside
    source = under(base / root, *_endings(base, root))
    if source is None or (beside and beside.samefile(source)):
        return beside or under(base.absolute().parent / root)
    if beside and not (under(base / root) and base.resolve() in source.resolve().parents):
        # Such a path is often left over from before the folder was copied.
        raise errors.InputError(
            f"{yaml_path} has 'path: {root}', so '{text}' could be {source} or {beside}. For the "
            "second, remove that line. For the first, move the file to that data set's folder."
        )
    if beside:
        findings.notes.append(
            f"{yaml_path} has 'path: {root}', so {source} is read, and not {beside}. To read "
            "that instead, remove the line."
        )
    return source


def label_locator(folder_name: str) -> Callable[[Path], Path]:
    """Returns YOLO's rule for where the labels of a folder of images are.

    The last 'images' in its path becomes `folder_name`. Without one, they lie among the images.
    """

    @functools.lru_cache(maxsize=None)
    def label_root(parent: Path) -> Path:
        return folders.child(parent, folder_name) or parent / folder_name

    def locate(image_folder: Path) -> Path:
        parts = image_folder.parts
        for index in reversed(range(len(parts))):
            if parts[index].lower() == "images":
                return label_root(Path(*parts[:index])).joinpath(*parts[index + 1 :])
        return image_folder

    return locate


def image_folder(source: Path) -> Path:
    """Returns the folder of images that a source stands for, which may be its images/."""
    return folders.child(source, "images") or source


def _pairs(
    sources: Sequence[Path], base: Path, folder_name: str, suffix: str, findings: Findings
) -> Iterator[folders.Pair]:
    """Pairs the images of one split's sources. The other arguments are as for `pair_splits`."""
    locate, listed_images = label_locator(folder_name), []
    for source in sources:
        if not source.is_dir():
            listed_images.append([source] if _is_image(source) else _read_list(source, findings))
            continue
        folder = image_folder(source)
        paths = folders.walk(locate(folder), (suffix,))
        paths = [path for path in paths if path.name != "classes.txt"]
        labels = folders.by_name(paths, locate(folder), findings)
        image_paths = folders.images_in(folder, findings)
        # Images in different folders may share a name.
        prefix = folders.sample_name(os.path.relpath(folder, base)) + "/"
        for name, image, label in folders.pair(image_paths, labels, findings):
            yield (prefix + name if len(sources) > 1 else name), image, label
    named = [folders.by_name_in_common_folder(paths, findings) for paths in listed_images]
    if len({name for each in named for name in each}) < sum(map(len, named)):
        # Names repeat between the lists, as frame numbers do, so they need more of their path.
        every_image = [path for paths in listed_images for path in paths]
        named = [folders.by_name_in_common_folder(every_image, findings)]
    for name, image in (item for each in named for item in each.items()):
        yield name, image, _existing(locate(image.parent) / (image.stem + suffix))


def _read_list(list_file: Path, findings: Findings) -> List[Path]:
    image_paths = []
    for location, line in text_files.lines(list_file):
        path = _find_path(list_file.parent, line)
        if path and _is_image(path):
            image_paths.append(path)
        else:
            findings.problems.append(
                f"{location} names '{line}', which is no image. Correct the line."
            )
    return image_paths
