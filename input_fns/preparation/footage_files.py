"""Lists the images and videos in a source of footage, without what `predict` wrote there.

Its overlays and label maps are images too, and a model that trains on them learns its own colours.
"""

import json
import os
from pathlib import Path
from typing import Dict, List, Optional, Sequence, Set, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders
from naive_student.input_fns.media import images, video

_SUFFIXES = (*images.SUFFIXES, *video.SUFFIXES)
_MARKER = "predictions.json"
_MAX_MARKER_BYTES = 1 << 20
# What `predict` writes into its output folder, which may hold the user's own files as well.
_OUTPUT_NAMES = ("overlays", "labels", "coco", "predictions.csv", _MARKER)


def list_source(source: Path, findings: Findings) -> Tuple[List[Path], List[str]]:
    """Lists one source of footage.

    Args:
      source: A file, or a folder with any subfolders.
      findings: Takes notes on what is passed over.

    Returns:
      The images and videos, and a message for each folder that cannot be read.
    """
    paths, unreadable = _walk_readable(source) if source.is_dir() else ([source], [])
    predictions = _find_predictions(paths, findings)
    paths = [path for path in paths if path not in predictions]
    others = [path.name for path in paths if path.suffix.lower() not in _SUFFIXES]
    if others:
        findings.notes.append(
            f"{source} also holds what is no image or video: {errors.short_list(others)}."
        )
    return [path for path in paths if path.suffix.lower() in _SUFFIXES], unreadable


def _walk_readable(folder: Path) -> Tuple[List[Path], List[str]]:
    try:
        return folders.walk(folder), []
    except OSError as error:
        return [], [f"{error.filename} cannot be read ({error.strerror})."]


def without_predictions(stills: Sequence[spec.Sample], findings: Findings) -> List[spec.Sample]:
    """Returns the images that `predict` did not write, with a note on any that it did."""
    predictions = _find_predictions([sample.image for sample in stills], findings)
    return [sample for sample in stills if sample.image not in predictions]


def _find_predictions(paths: Sequence[Path], findings: Findings) -> Set[Path]:
    """Returns those of the files that are `predict`'s output, and notes its folders."""
    is_output_dir: Dict[Path, bool] = {}

    def output_dir_of(path: Path) -> Optional[Path]:
        parts = Path(os.path.realpath(path)).parts
        for depth, name in enumerate(parts):
            if name in _OUTPUT_NAMES:
                folder = Path(*parts[:depth])
                if folder not in is_output_dir:
                    is_output_dir[folder] = _is_marker(folder / _MARKER)
                if is_output_dir[folder]:
                    return folder
        return None

    predictions = {path for path in paths if output_dir_of(path)}
    findings.notes += [
        f"What `predict` wrote into {folder} is not taken for footage."
        for folder, is_ours in is_output_dir.items()
        if is_ours
    ]
    return predictions


def _is_marker(path: Path) -> bool:
    """Whether a file is `predict`'s own predictions.json. Other tools use that name too."""
    try:
        if not path.is_file() or path.stat().st_size > _MAX_MARKER_BYTES:
            return False
        content = json.loads(path.read_bytes())
        classes = content["classes"]
        has_our_classes = bool(classes) and all({"name", "color"} <= set(one) for one in classes)
        return has_our_classes and isinstance(content["format_version"], int)
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return False
