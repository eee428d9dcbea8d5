"""Accounts for every file: what lies in the data folder is read, or is named with the reason."""

import collections
import contextlib
import enum
import json
import os
import re
from pathlib import Path
from typing import AbstractSet, Dict, Iterable, List, Mapping, Sequence, Set, Tuple

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import file_tree, folders
from naive_student.input_fns.labels.file_tree import Obstacle
from naive_student.input_fns.media import images, video
from naive_student.input_fns.options import DatasetOptions

_ANNOTATION_SUFFIXES = (".json", ".jsonl", ".ndjson", ".geojson", ".xml", ".txt", ".csv")
_ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5")
_OTHER_IMAGE_SUFFIXES = (
    *(".dcm", ".nii", ".nii.gz", ".nrrd", ".mha", ".svs", ".ndpi", ".czi", ".nd2"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".jp2", ".jxl", ".exr", ".tga", ".psd", ".xcf"),
)
_ANNOTATION_KEYS = re.compile(
    rb'"(shapes|segmentation|segments_info|bbox|points|regions|objects|coordinates|rle)"\s*:\s*[\[{]'
    rb'|"(imagePath|image_id)"\s*:|<annotations?[ >]|EncodedPixels'
)
_OUTLINES = re.compile(
    rb'"(points|segmentation|segments_info|all_points_x|coordinates|paths|rle|exterior)"\s*:\s*'
    rb"[\[{]\s*[^\s\]}]|<(polygon|mask|ellipse) |EncodedPixels|\A\d+( [-\d.e]+){6}"
)
_IMAGE_NAME = re.compile(
    rb'["/\\,\n]([^"/\\,\n]{1,255})(?:%s)\b' % "|".join(map(re.escape, images.SUFFIXES)).encode()
)
_SNIFFED_BYTES = 1 << 15

_MAX_GROUPS = 5  # Messages about one kind of file. Past that, folders share one.
_MAX_DEPTH_NAMED = 4
_Parts = Tuple[str, ...]  # A folder's path within the data folder.


class Kind(enum.Enum):
    """A kind of file. The value names it in messages."""

    IMAGE = "Images or masks"
    VIDEO = "Videos"
    ANNOTATION = "Annotation files"
    UNSUPPORTED = "Images or arrays of an unsupported type"
    OTHER = "Other files"


def kind_of(path: Path, image_stems: AbstractSet[str]) -> Kind:
    """Tells a file's kind.

    Args:
      path: The file.
      image_stems: Of the data's images, in lower case. A text file of such a name is a label.
    """
    name = path.name.lower()
    if name.endswith(images.SUFFIXES):
        return Kind.IMAGE
    if name.endswith(video.SUFFIXES):
        return Kind.VIDEO
    if name.endswith(_OTHER_IMAGE_SUFFIXES):
        return Kind.UNSUPPORTED
    stem = path.stem.lower()
    is_named_for_image = stem in image_stems or folders.without_mask_suffix(stem) in image_stems
    if name.endswith(_ARRAY_SUFFIXES) and is_named_for_image:
        return Kind.UNSUPPORTED
    if name.endswith(_ANNOTATION_SUFFIXES) and (is_named_for_image or _has_annotation_keys(path)):
        return Kind.ANNOTATION
    return Kind.OTHER


def outlined_in(path: Path) -> Set[str]:
    """Returns the stems, in lower case, of the images in which an annotation file has outlines."""
    content = path.read_bytes().replace(b"\0", b"") if os.access(path, os.R_OK) else b""
    if not _OUTLINES.search(content):
        return set()
    with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
        coco = json.loads(content)  # It also lists the images in which it has none.
        ids = {annotation["image_id"] for annotation in coco["annotations"]}
        names = [str(image["file_name"]) for image in coco["images"] if image["id"] in ids]
        return {folders.sample_name(name).rpartition("/")[2].lower() for name in names}
    stems = {stem.decode(errors="replace") for stem in _IMAGE_NAME.findall(content.lower())}
    return {path.stem.lower(), *stems}


def _has_annotation_keys(path: Path) -> bool:
    """Looks at both ends of a file, as COCO's annotations follow a long list of images."""
    if path.name.lower().startswith(("readme", "licen")):
        return False
    try:
        with open(path, "rb") as stream:
            content = stream.read(_SNIFFED_BYTES)
            stream.seek(max(os.path.getsize(path) - _SNIFFED_BYTES, len(content)))
            content += stream.read()
    except OSError:
        return False
    return bool(_ANNOTATION_KEYS.search(content.replace(b"\0", b"")))  # UTF-16 matches too.


class _PathSet:
    """Files and folders, which are recognised under any spelling and through any link."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._real_folders: Dict[str, str] = {}
        self._covered_folders: Dict[Path, bool] = {}
        self._paths = {self._real(os.fspath(path)) for path in paths}

    def _real(self, path: str) -> str:
        folder, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], name)

    def __contains__(self, path: Path) -> bool:
        return self._real(str(path)) in self._paths

    def covers(self, path: Path) -> bool:
        """Whether `path`, or a folder above it, is in the set."""
        folder = path.parent
        if folder not in self._covered_folders:
            self._covered_folders[folder] = any(above in self for above in path.parents)
        return self._covered_folders[folder] or path in self


class Listing:
    """The files of a data folder, sorted by whether a reader has used them.

    Attributes:
      root: The data folder. If it is a file, there are no paths.
      dataset: From the reader, before any label is hidden.
      paths: Every file.
      skips: What could not be listed.
      used: The samples' images and labels.
      walked_later: The unlabelled footage.
      unread: The files that nothing accounts for.
    """

    def __init__(self, root: Path, dataset: spec.DatasetSpec, footage: Sequence[Path]) -> None:
        """Takes the further files and folders that the command reads as `footage`."""
        self.root, self.dataset = root, dataset
        self.paths, self.skips = file_tree.scan(root)
        self.used = _PathSet(_files_of(dataset))
        self.walked_later = _PathSet([*dataset.unlabeled, *footage])
        explained = _PathSet([*dataset.other_files, *dataset.skipped, *dataset.unlabeled, *footage])
        self.unread = [
            path for path in self.paths if path not in self.used and not explained.covers(path)
        ]


def report(
    listing: Listing,
    dataset: spec.DatasetSpec,
    other_formats: Iterable[str],
    options: DatasetOptions,
    findings: Findings,
) -> None:
    """Names what a built-in reader has left unread, by kind and folder.

    Args:
      listing: The files.
      dataset: With its final splits, and the lists that gave them among its `other_files`.
      other_formats: The names of other formats that the folder is in. It is read only if needed.
      options: A named `format` says that labels in any other are not wanted.
      findings: Takes a problem for labels that would be lost, warnings of other images, annotations
        and videos, and notes of everything else.
    """
    root, paths = listing.root, listing.paths
    _report_skipped(root, dataset.skipped, findings)
    used_folders = {str(path.parent.absolute()) for path in _files_of(dataset)}

    def is_read_anyway(skip: file_tree.Skip) -> bool:
        if skip.obstacle is Obstacle.PREDICTIONS:  # Corrected masks may lie there.
            prefix = f"{skip.path.absolute()}/"
            return any(f"{folder}/".startswith(prefix) for folder in used_folders)
        return skip.path in listing.used or listing.walked_later.covers(skip.path)

    _report_obstacles([skip for skip in listing.skips if not is_read_anyway(skip)], findings)
    lists = set(dataset.other_files)
    unread = [path for path in listing.unread if path not in lists]
    if not unread:
        return
    image_stems = {path.stem.lower() for path in paths if path.suffix.lower() in images.SUFFIXES}
    by_kind: Dict[Kind, List[Path]] = collections.defaultdict(list)
    for path in unread:
        by_kind[kind_of(path, image_stems)].append(path)
    others = by_kind.pop(Kind.OTHER, [])
    if others:
        findings.notes.append(
            f"Not read, as no part of the {dataset.format} format: {_listed(root, others)}."
        )
    if Kind.ANNOTATION in by_kind and not options.format:
        _refuse_lost_labels(listing, by_kind[Kind.ANNOTATION], findings)
    alternatives = list(other_formats) if Kind.ANNOTATION in by_kind else []
    sample_stems = {sample.image.stem.lower() for sample in dataset.samples()}
    in_use = _folders_above(root, set(paths).difference(unread))
    for kind, kind_paths in by_kind.items():
        for parts, group in _grouped(root, kind_paths, in_use).items():
            folder = root.joinpath(*parts)
            if kind is Kind.IMAGE:
                advice = _advice_on_images(group, parts, dataset, sample_stems)
            else:
                advice = _advice_on(kind, dataset.format, alternatives)
            findings.warnings.append(
                f"{kind.value} in {folder} that are not read: {len(group)} "
                f"({_listed(folder, group, 3)}). {advice}"
            )


def _refuse_lost_labels(listing: Listing, annotations: Sequence[Path], findings: Findings) -> None:
    """Adds a problem if unread files outline objects in images that have no label otherwise."""
    dataset, samples = listing.dataset, listing.dataset.samples()
    unlabeled = {
        path.stem.lower() for path in listing.unread if path.suffix.lower() in images.SUFFIXES
    }
    # An unread image of a labelled one's name is mostly its copy in another export.
    unlabeled -= {sample.image.stem.lower() for sample in samples}
    unlabeled |= {sample.image.stem.lower() for sample in samples if not sample.label}
    if dataset.format == "yolo":  # Its YAML file chooses among its own labels.
        annotations = [path for path in annotations if path.suffix.lower() != ".txt"]
    lost = [path for path in annotations if unlabeled and unlabeled & outlined_in(path)]
    if lost:
        findings.problems.append(
            f"{listing.root} is read in the {dataset.format} format, which would lose the labels "
            f"in {_listed(listing.root, lost, 3)}: their images have no others. Move those files "
            "and their images into a folder of their own, and give it as a further --data_dir. To "
            f"go without them, set dataset.format = '{dataset.format}'."
        )


def note_unused_images(listing: Listing, findings: Findings) -> None:
    """Does as much of `report` as is fair to a user's reader, which need not list its files."""
    root, dataset = listing.root, listing.dataset
    _report_skipped(root, dataset.skipped, findings)
    unlisted = [path for path in listing.unread if path.suffix.lower() in images.SUFFIXES]
    if unlisted:
        findings.notes.append(
            f"Images that the {dataset.format} reader does not list: {len(unlisted)} "
            f"({_listed(root, unlisted, 3)})."
        )


def _files_of(dataset: spec.DatasetSpec) -> Set[Path]:
    # A user's label may be computed, and have no file.
    stored = [label for label in dataset.labels() if getattr(label, "path", None)]
    paths = {path for label in stored for path in label.files()}
    return paths.union(sample.image for sample in dataset.samples())


def _listed(folder: Path, paths: Sequence[Path], limit: int = 5) -> str:
    """Lists a few paths as seen from `folder`, and counts the rest."""
    names = [os.path.relpath(path, folder) for path in paths[:limit]]
    return ", ".join(names) + (f" and {len(paths) - limit} more" if len(paths) > limit else "")


def _report_skipped(root: Path, skipped: Mapping[Path, str], findings: Findings) -> None:
    paths_by_reason = collections.defaultdict(list)
    for path, reason in skipped.items():
        paths_by_reason[reason].append(path)
    folder = root if root.is_dir() else root.parent
    for reason, paths in paths_by_reason.items():
        findings.notes.append(f"Not read: {_listed(folder, paths, 3)} ({reason}).")


def _report_obstacles(skips: Sequence[file_tree.Skip], findings: Findings) -> None:
    by_obstacle = collections.defaultdict(list)
    for skip in skips:
        by_obstacle[skip.obstacle].append(skip)
    for obstacle, (first, *rest) in by_obstacle.items():
        more = errors.short_list((str(skip.path) for skip in rest), 3)
        message = first.message + (f" The same goes for {more}." if rest else "")
        (findings.notes if obstacle is Obstacle.PREDICTIONS else findings.warnings).append(message)


def _folder_parts(root: Path, path: Path) -> _Parts:
    return path.parts[len(root.parts) : -1]


def _folders_above(root: Path, paths: Iterable[Path]) -> Set[_Parts]:
    parents = {_folder_parts(root, path) for path in paths}
    return {parts[:depth] for parts in parents for depth in range(len(parts) + 1)}


def _grouped(root: Path, paths: Sequence[Path], in_use: Set[_Parts]) -> Dict[_Parts, List[Path]]:
    """Groups files by the highest folder of which nothing is read, or else by their own.

    If that makes too many groups, they are joined in folders further up.
    """
    for limit in range(_MAX_DEPTH_NAMED, -1, -1):
        groups = collections.defaultdict(list)
        for path in paths:
            parts = _folder_parts(root, path)[:limit]
            prefixes = (parts[:depth] for depth in range(1, len(parts) + 1))
            groups[next((start for start in prefixes if start not in in_use), parts)].append(path)
        if len(groups) <= (_MAX_GROUPS if limit > 1 else 4 * _MAX_GROUPS):
            break
    return groups


def _advice_on(kind: Kind, format_name: str, other_formats: Sequence[str]) -> str:
    """Says why files other than images were not read, and what is the likeliest fix."""
    if kind is Kind.VIDEO:
        return "To train on their frames, move them to unlabeled/, or pass --unlabeled."
    if kind is Kind.UNSUPPORTED:
        return "Convert them to PNG or TIFF."
    reason = f"They are no part of the {format_name} format"
    if other_formats:
        choices = " or ".join(f"'{other}'" for other in other_formats)
        return (
            f"{reason}. Export all labels in one format, or read the folder as another with "
            f"dataset.format = {choices}."
        )
    return f"{reason}. If they hold labels that you need, export all labels in one format."


def _advice_on_images(
    paths: Sequence[Path], parts: _Parts, dataset: spec.DatasetSpec, sample_stems: Set[str]
) -> str:
    """Does the same for images in the folder `parts`. `sample_stems` are in lower case."""
    reason = f"They are no part of the {dataset.format} format"
    stems = (path.stem.lower() for path in paths)
    # A mask has its image's name, with or without one more word at the end.
    matches = sum(stem in sample_stems or stem.rpartition("_")[0] in sample_stems for stem in stems)
    if 2 * matches > len(paths):
        if dataset.format == "plain":
            return (
                "They are named like the images. If they are the labels, and the masks that "
                "are read are something else, set dataset.mask_folder to their folder's name."
            )
        return f"{reason}, and are named like its images. If they are labels, export again."
    if parts and parts[-1].lower() in (*folders.SPLIT_NAMES["val"], *folders.SPLIT_NAMES["test"]):
        return f"{reason}, and are not scored. To score them, label them as in train."
    missing = [split for split in spec.SPLITS if split not in dataset.splits]
    names = [name for split in missing for name in folders.SPLIT_NAMES[split]]
    meant = errors.closest_name(parts[-1], [*names, "unlabeled"]) if parts else None
    guess = f" Did you mean '{meant}' for the folder's name?" if meant else ""
    return f"{reason}.{guess} To train on them without labels, move them to unlabeled/."
