"""Tells what an unread file is, so that a lost label is a warning and a README only a note."""

import enum
import os
import re
from pathlib import Path
from typing import AbstractSet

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
