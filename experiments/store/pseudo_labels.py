"""A round's pseudo-labels: palette PNGs of classes, any 16-bit ones of instances, and an index."""

import contextlib
import dataclasses
import math
from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Sequence

import numpy as np

from naive_student import errors, files
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.input_fns import records, spec
from naive_student.input_fns.formats import soft_labels
from naive_student.input_fns.media import images

FORMAT_VERSION = 1
_SWING = 3.0
_SHARE_WORTH_A_WARNING = 0.005


def _paths(folder: RoundDir, name: str, with_instances: bool) -> List[Path]:
    kinds = (
        [folder.pseudo_labels, folder.pseudo_instances]
        if with_instances
        else [folder.pseudo_labels]
    )
    return [kind / f"{name}.png" for kind in kinds]


def write(
    folder: RoundDir, name: str, found: Mapping[str, np.ndarray], classes: Sequence[spec.Class]
) -> Dict[str, Any]:
    """Returns the frame's entry for the index. Its mean confidence is a note in the PNG."""
    labels_path, *instances_paths = paths = _paths(folder, name, "instances" in found)
    for path in instances_paths:
        images.write(path, found["instances"].astype(np.uint16), "PNG", compress_level=3)
    confidence = f"{found['confidence'].mean():.5f}"
    images.write_labels(labels_path, found["labels"], classes, confidence=confidence)
    return _entry(paths, found["labels"], len(classes), confidence)


def _entry(
    paths: Sequence[Path], labels: np.ndarray, class_count: int, confidence: Optional[str]
) -> Dict[str, Any]:
    return {
        "digest": files.digest_files(paths),
        "pixels": records.count_pixels(labels, class_count),
        "instances": len(paths) > 1,
        "confidence": confidence and float(confidence),
    }


def entry(
    folder: RoundDir, record: records.Record, class_count: int, with_instances: bool
) -> Optional[Dict[str, Any]]:
    """Returns a frame's entry for the index, or None if one of its files is absent or torn."""
    paths = _paths(folder, record.name, with_instances)
    try:
        maps = [images.read_labels(path) for path in paths]
    except errors.InputError:
        return None
    if any(found.shape != record.size for found in maps):
        return None
    with images.opened(paths[0]) as image:
        return _entry(paths, maps[0], class_count, image.info.get("confidence"))


def save_index(folder: RoundDir, frames: Dict[str, Dict[str, Any]]) -> None:
    files.write_json(folder.pseudo_index, {"format_version": FORMAT_VERSION, "frames": frames})


def read_index(folder: RoundDir) -> Dict[str, Dict[str, Any]]:
    return files.read_stored(folder.pseudo_index, FORMAT_VERSION)["frames"]


def as_records(
    folder: RoundDir, data: records.Data, keep_share: float = 1.0
) -> List[records.Record]:
    """Returns the frames of which the teacher was surest, in the data's order."""
    index, labeled = read_index(folder), []
    surest = sorted(index, key=lambda name: -(index[name].get("confidence") or 0))
    kept = set(surest[: math.ceil(keep_share * len(surest))])
    for record in (record for record in data.unlabeled if record.name in kept):
        found = index[record.name]
        paths = [str(path) for path in _paths(folder, record.name, found["instances"])]
        instances = paths[1] if found["instances"] else None
        labeled.append(
            dataclasses.replace(record, label=paths[0], pixels=found["pixels"], instances=instances)
        )
    return labeled


def scores_path(folder: RoundDir, name: str) -> Path:
    return folder.pseudo_scores / f"{name}.npz"


def read_scores(folder: RoundDir, record: records.Record) -> Optional[np.ndarray]:
    return soft_labels.read(scores_path(folder, record.name), record.size)


def _altered_frames(folder: RoundDir) -> List[List[Path]]:
    """Returns the files of each frame that no longer has the digest in the index."""
    index = read_index(folder) if folder.pseudo_index.exists() else {}
    frames = [(_paths(folder, name, frame["instances"]), frame) for name, frame in index.items()]
    return [
        paths
        for paths, frame in frames
        if files.digest_files(filter(Path.exists, paths)) != frame["digest"]
    ]


def refuse_edited(folder: RoundDir) -> None:
    """Raises InputError if a person has edited a file. One that is torn or absent is no edit."""
    edited = []
    for paths in _altered_frames(folder):
        with contextlib.suppress(errors.InputError):
            for path in paths:
                images.read_labels(path)
            edited.append(" or ".join(map(str, paths)))
    if edited:
        raise errors.InputError(
            "Pseudo-labels have been edited since the teacher made them: "
            f"{errors.short_list(edited, 3)}. Move them away to have them made again. Corrected ones "
            "belong in the data's train split."
        )


def are_whole(folder: RoundDir, data: records.Data, with_scores: bool = False) -> bool:
    """Whether every file is there, as the teacher wrote it."""
    if not folder.pseudo_index.exists() or _altered_frames(folder):
        return False
    return not with_scores or all(
        read_scores(folder, record) is not None for record in data.unlabeled
    )


def review(
    pixels: Sequence[int], reference: Sequence[int], reference_name: str, names: Sequence[str]
) -> List[str]:
    """Warns of classes that have vanished, or whose share is far from that in `reference`."""
    now, before = (np.array(counts) / max(sum(counts), 1) for counts in (pixels, reference))
    lost = [name for name, new, old in zip(names, now, before) if old and not new]
    swung = [
        f"{name} {old:.1%} to {new:.1%}"
        for name, new, old in zip(names, now, before)
        if new and max(new, old) > max(_SHARE_WORTH_A_WARNING, _SWING * min(new, old))
    ]
    warnings = []
    if lost:
        warnings.append(
            f"The pseudo-labels have lost classes that {reference_name} have: "
            f"{errors.short_list(lost, 12)}. Label more of them, or train the teacher longer."
        )
    if swung:
        warnings.append(
            f"Class shares swing from {reference_name} to the new pseudo-labels: "
            f"{errors.short_list(swung, 12)}."
        )
    return warnings
