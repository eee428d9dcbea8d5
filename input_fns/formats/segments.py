"""Classes and instances as one map of ids, which can be cut, resized and flipped like any label.

An id is `class + 256 * instance`. Instance 0 is stuff, or a crowd if the class is a thing. A map of
classes alone is therefore a valid one too.
"""

from pathlib import Path
from typing import Dict, Mapping, Sequence

import numpy as np

from naive_student.input_fns import records, spec
from naive_student.input_fns.media import cache, images

MAX_INSTANCES = 65535


def classes_of(ids: np.ndarray) -> np.ndarray:
    return (ids & 255).astype(np.uint8)


def instances_of(ids: np.ndarray) -> np.ndarray:
    return ids >> 8


def pack(maps: Mapping[str, np.ndarray], classes: Sequence[spec.Class]) -> np.ndarray:
    """Joins 'labels' and any 'instances' into int32 ids. Only things keep their instances."""
    labels = maps["labels"].astype(np.int32)
    if "instances" not in maps:
        return labels
    step = np.zeros(256, np.int32)
    step[: len(classes)] = [256 * entry.is_thing for entry in classes]
    return labels + step[labels] * maps["instances"].astype(np.int32)


def read_maps(record: records.Record, with_instances: bool) -> Dict[str, np.ndarray]:
    """Returns a record's 'labels', and its 'instances' if it has them and they are wanted."""
    maps = {"labels": cache.read_labels(Path(str(record.label)))}
    if with_instances and record.instances:
        maps["instances"] = cache.read_labels(Path(record.instances))
    return maps


def read(record: records.Record, classes: Sequence[spec.Class], with_instances: bool) -> np.ndarray:
    maps = read_maps(record, with_instances)
    return pack(maps, classes) if "instances" in maps else maps["labels"]


def paint(ids: np.ndarray, classes: Sequence[spec.Class]) -> np.ndarray:
    """Returns uint8 RGB: each class's colour, with a white outline around each instance."""
    picture = images.palette(classes)[classes_of(ids)]
    if ids.max(initial=0) > spec.VOID:
        edges = np.zeros(ids.shape, bool)
        for outline, along in ((edges, ids), (edges.T, ids.T)):
            differs = along[1:] != along[:-1]
            # One pixel wide between two instances, and inside the instance elsewhere.
            outline[1:] |= differs & (along[1:] > along[:-1])
            outline[:-1] |= differs & (along[1:] < along[:-1])
        picture[edges & (ids > spec.VOID)] = 255
    return picture


def overlay(image: np.ndarray, ids: np.ndarray, classes: Sequence[spec.Class]) -> np.ndarray:
    """Tints an image with its labels' colours. Void pixels are darkened."""
    return image // 2 + paint(ids, classes) // 2
