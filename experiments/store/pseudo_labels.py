"""Reads, writes and verifies the pseudo-labels that a teacher makes for a round.

Each frame has a palette PNG of classes, and from a panoptic teacher a 16-bit one of instances.
"""

import contextlib
import dataclasses
import itertools
import math
from pathlib import Path
from typing import Dict, List, Mapping, Optional, Sequence, Set

import numpy as np

from naive_student.base import errors, files, serialization
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import soft_labels
from naive_student.input_fns.media import images


@dataclasses.dataclass(frozen=True)
class Frame:
    """What the index says about one frame's pseudo-label.

    Attributes:
      digest: Of its files.
      pixels: The count of each class.
      instances: Whether it has a file of instances.
      confidence: The teacher's mean confidence, where it is known.
      below_threshold: Each class's pixels that `labeling.threshold` made void. Empty if none.
    """

    digest: str
    pixels: List[int]
    instances: bool
    confidence: Optional[float] = None
    below_threshold: List[int] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Index(serialization.StoredRecord):
    """pseudo_labels.json, which is written when all frames are labelled.

    Attributes:
      frames: By name.
      held_out: The names of those that the student does not train on.
    """

    FORMAT = "pseudo_labels"

    frames: Dict[str, Frame]
    held_out: Sequence[str] = ()

    def trained_on(self, keep_share: float) -> List[str]:
        """Returns the names of the other frames that are `most_confident`."""
        names = [name for name in self.frames if name not in self.held_out]
        confidences = np.array([self.frames[name].confidence or 0 for name in names])
        return list(itertools.compress(names, most_confident(confidences, keep_share)))


def write(
    folder: RoundDir,
    name: str,
    prediction: Mapping[str, np.ndarray],
    classes: Sequence[spec.Class],
    below_threshold: Sequence[int] = (),
) -> Frame:
    """Writes one frame's files.

    Args:
      folder: The student's.
      name: The frame's.
      prediction: 'labels' and 'confidence', and any 'instances', each [H, W].
      classes: For the palette.
      below_threshold: For each class, how many pixels were made void for their low confidence.
    """
    labels_path, *instances_paths = paths = _paths(folder, name, "instances" in prediction)
    for path in instances_paths:
        images.write(path, prediction["instances"].astype(np.uint16), "PNG", compress_level=3)
    # They are notes in the PNG too, so that a resumed stage can rebuild the index.
    notes = {"confidence": f"{prediction['confidence'].mean():.5f}"}
    if any(below_threshold):
        notes["below_threshold"] = " ".join(map(str, below_threshold))
    images.write_labels(labels_path, prediction["labels"], classes, **notes)
    return _frame(paths, prediction["labels"], len(classes), notes)


def read_frame(
    folder: RoundDir, record: records.Record, class_count: int, with_instances: bool
) -> Optional[Frame]:
    """Returns what `write` did for a frame, or None if one of its files is absent or torn."""
    paths = _paths(folder, record.name, with_instances)
    try:
        maps = [images.read_labels(path) for path in paths]
    except errors.InputError:
        return None
    if any(values.shape != record.size for values in maps):
        return None
    with images.opened(paths[0]) as image:
        return _frame(paths, maps[0], class_count, image.info)


def read_index(folder: RoundDir) -> Dict[str, Frame]:
    """Returns the labelled frames by name. There are none until the labelling is done."""
    return _index(folder).frames


def _index(folder: RoundDir) -> Index:
    return serialization.read_if_exists(folder.pseudo_index, Index) or Index({})


def most_confident(confidences: np.ndarray, keep_share: float) -> np.ndarray:
    """Marks the `keep_share` of some examples with the highest confidence. The first win a tie."""
    count = math.ceil(keep_share * len(confidences))
    lowest = np.partition(confidences, -count)[-count] if count else np.inf
    is_chosen = confidences > lowest
    is_chosen[np.flatnonzero(confidences == lowest)[: count - is_chosen.sum()]] = True
    return is_chosen


def as_records(folder: RoundDir, data: records.Data, keep_share: float) -> List[records.Record]:
    """Returns the frames that the round trains on, with their labels, in the data's order."""
    return _with_labels(folder, data, set(_index(folder).trained_on(keep_share)))


def held_out_records(folder: RoundDir, data: records.Data) -> List[records.Record]:
    """Returns the labelled frames that neither the round nor its warm starts have trained on."""
    unseen, source = set(_index(folder).held_out), folder.warm_start_round()
    while source and unseen:
        unseen.difference_update(_index(source).trained_on(1.0))
        source = source.warm_start_round()
    return _with_labels(folder, data, unseen)


def _with_labels(folder: RoundDir, data: records.Data, chosen: Set[str]) -> List[records.Record]:
    index, labeled = read_index(folder), []
    for record in data.unlabeled:
        if record.name in chosen:
            frame = index[record.name]
            label, instances = map(str, _paths(folder, record.name, with_instances=True))
            paths: Dict = {"label": label, "instances": instances if frame.instances else None}
            labeled.append(dataclasses.replace(record, pixels=frame.pixels, **paths))
    return labeled


def scores_path(folder: RoundDir, name: str) -> Path:
    """Returns the file for the teacher's probabilities of a frame."""
    return folder.pseudo_scores / f"{name}.npz"


def read_scores(folder: RoundDir, record: records.Record) -> Optional[np.ndarray]:
    """Returns a frame's soft labels as uint8 [H, W, classes], or None if absent or torn."""
    return soft_labels.read(scores_path(folder, record.name), record.size)


def are_intact(folder: RoundDir, data: records.Data, with_scores: bool) -> bool:
    """Whether every file is there, as the teacher wrote it."""
    if not folder.pseudo_index.exists() or _altered_frames(folder):
        return False
    index = read_index(folder)
    labeled = (record for record in data.unlabeled if record.name in index)
    return not with_scores or all(read_scores(folder, record) is not None for record in labeled)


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
            f"{errors.short_list(edited, 3)}. Move them away to have them made again. Corrected "
            "ones belong in the data's train split."
        )


def remove(folder: RoundDir) -> None:
    """Deletes a round's pseudo-labels, unless a person has edited some."""
    refuse_edited(folder)
    files.remove(folder.pseudo_index)
    for path in (folder.pseudo_labels, folder.pseudo_instances, folder.pseudo_scores):
        files.remove(path)


def _paths(folder: RoundDir, name: str, with_instances: bool) -> List[Path]:
    labels, instances = folder.pseudo_labels, folder.pseudo_instances
    return [kind / f"{name}.png" for kind in ([labels, instances] if with_instances else [labels])]


def _frame(
    paths: Sequence[Path], labels: np.ndarray, class_count: int, notes: Mapping[str, str]
) -> Frame:
    confidence = notes.get("confidence")
    return Frame(
        digest=files.digest_files(paths),
        pixels=records.count_pixels(labels, class_count),
        instances=len(paths) > 1,
        confidence=float(confidence) if confidence else None,
        below_threshold=list(map(int, notes.get("below_threshold", "").split())),
    )


def _altered_frames(folder: RoundDir) -> List[List[Path]]:
    """Returns the files of each frame that no longer has the digest in the index."""
    altered = []
    for name, frame in read_index(folder).items():
        paths = _paths(folder, name, frame.instances)
        if files.digest_files(filter(Path.exists, paths)) != frame.digest:
            altered.append(paths)
    return altered
