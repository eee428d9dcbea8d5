"""A round's pseudo-labels: palette PNGs, and an index of their digests and pixel counts."""

from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence

import numpy as np

from naive_student import errors, files
from naive_student.experiments.run_dir import RoundDir
from naive_student.input_fns import images, records

FORMAT_VERSION = 1
_SWING = 3.0
_SHARE_WORTH_A_WARNING = 0.005


def path_of(folder: RoundDir, name: str) -> Path:
    return folder.pseudo_labels / f"{name}.png"


def read(folder: RoundDir, record: records.Record) -> Optional[np.ndarray]:
    """Returns a frame's labels, or None if they are absent or torn."""
    try:
        labels = images.read_labels(path_of(folder, record.name))
    except errors.InputError:
        return None
    return labels if labels.shape == record.size else None


def save_index(folder: RoundDir, frames: Dict[str, Dict[str, Any]]) -> None:
    files.write_json(folder.pseudo_index, {"format_version": FORMAT_VERSION, "frames": frames})


def _index(folder: RoundDir) -> Dict[str, Dict[str, Any]]:
    return files.read_stored(folder.pseudo_index, FORMAT_VERSION)["frames"]


def as_records(folder: RoundDir, data: records.Data) -> List[records.Record]:
    index = _index(folder)
    return [
        record._replace(
            label=str(path_of(folder, record.name)), pixels=index[record.name]["pixels"]
        )
        for record in data.unlabeled
    ]


def are_whole(folder: RoundDir, data: records.Data) -> bool:
    """Whether every file is there. One that a person has edited is an error, and is left alone."""
    if not folder.pseudo_index.exists():
        return False
    index, whole, edited = _index(folder), True, []
    for record in data.unlabeled:
        path = path_of(folder, record.name)
        if not path.exists() or files.digest_files([path]) != index[record.name]["digest"]:
            whole = False
            edited += [str(path)] * (read(folder, record) is not None)
    if edited:
        raise errors.InputError(
            "Pseudo-labels have been edited since the teacher made them: "
            f"{errors.some(edited, 3)}. Move them away to have them made again. Corrected ones "
            "belong in the data's train split."
        )
    return whole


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
            f"{errors.some(lost, 12)}. Label more of them, or train the teacher longer."
        )
    if swung:
        warnings.append(
            f"Class shares swing from {reference_name} to the new pseudo-labels: "
            f"{errors.some(swung, 12)}."
        )
    return warnings
