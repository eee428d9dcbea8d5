"""Tells what an unread file is, so that a lost label is a warning and a README only a note."""

import contextlib
import enum
import json
import os
import re
from pathlib import Path
from typing import AbstractSet, Set

from naive_student.input_fns.formats import folders
from naive_student.input_fns.media import images, video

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
