"""Lists the images and videos in a source of footage, without what `predict` wrote there.

Its overlays and label maps are images too, and a model that trains on them learns its own colours.
"""

from pathlib import Path
from typing import List, Optional, Sequence, Set, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import file_tree, prelabel_manifest
from naive_student.input_fns.formats.file_tree import Obstacle
from naive_student.input_fns.media import images, video

_SUFFIXES = (*images.SUFFIXES, *video.SUFFIXES)


def list_source(source: Path, findings: Findings) -> Tuple[List[Path], List[str]]:
    """Lists one source of footage.

    Args:
      source: A file, or a folder with any subfolders.
      findings: Takes notes on what is passed over.

    Returns:
      The images and videos, and a message for each folder that cannot be read.
    """
    paths, skips = file_tree.scan(source) if source.is_dir() else ([source], [])
    unreadable = [skip.message for skip in skips if skip.obstacle is not Obstacle.PREDICTIONS]
    outputs = [skip.path for skip in skips if skip.obstacle is Obstacle.PREDICTIONS]
    _note_predictions({path.parent for path in outputs}, findings)
    predictions = _find_predictions(paths, findings)
    paths = [path for path in paths if path not in predictions and not _is_contact_sheet(path)]
    others = [path.name for path in paths if path.suffix.lower() not in _SUFFIXES]
    if others:
        findings.notes.append(
            f"{source} also holds what is no image or video: {errors.short_list(others)}."
        )
    return [path for path in paths if path.suffix.lower() in _SUFFIXES], unreadable


def without_predictions(stills: Sequence[spec.Sample], findings: Findings) -> List[spec.Sample]:
    """Returns the images that `predict` did not write, with a note on any that it did."""
    predictions = _find_predictions([sample.image for sample in stills], findings)
    return [sample for sample in stills if sample.image not in predictions]


def _is_contact_sheet(path: Path) -> bool:
    return path.name == prelabel_manifest.CONTACT_SHEET and bool(prelabel_manifest.read(path))


def _find_predictions(paths: Sequence[Path], findings: Findings) -> Set[Path]:
    """Returns the files that lie in `predict`'s output, as when a source names its overlays/."""

    def output_around(folder: Path) -> Optional[Path]:
        places = folder.resolve(), *folder.resolve().parents
        return next((place for place in places if file_tree.is_prediction(place)), None)

    output_by_folder = {folder: output_around(folder) for folder in {path.parent for path in paths}}
    _note_predictions({path.parent for path in output_by_folder.values() if path}, findings)
    return {path for path in paths if output_by_folder[path.parent]}


def _note_predictions(output_dirs: Set[Path], findings: Findings) -> None:
    findings.notes += [
        f"What `predict` wrote into {folder} is not taken for footage."
        for folder in sorted(output_dirs)
    ]
