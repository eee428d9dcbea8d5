"""Packs classes and instances into one map of panoptic ids, and draws such maps.

An id is `class + 256 * instance`, so the map can be cropped, resized and flipped like any label.
Instance 0 is stuff, or a crowd if the class is a thing. A map of classes alone is therefore a valid
one too.
"""

from pathlib import Path
from typing import Dict, Mapping, Optional, Sequence

import cv2
import numpy as np
from scipy import ndimage

from naive_student.input_fns import records, spec
from naive_student.input_fns.media import cache, images

_WITH_DIAGONALS = np.ones((3, 3), bool)

MAX_INSTANCES = 65535


def split(instances: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Numbers each part from 1, where a part is 8-connected and has one instance and one class.

    Args:
      instances: Integers [H, W], with 0 for no instance.
      classes: Class ids [H, W].
    """
    parts, count = np.zeros(instances.shape, np.int32), 0
    for number, box in enumerate(ndimage.find_objects(instances), 1):
        if box is None:
            continue
        inside = instances[box] == number
        for class_id in np.unique(classes[box][inside]):
            pieces, found = ndimage.label(inside & (classes[box] == class_id), _WITH_DIAGONALS)
            np.add(pieces, count, out=parts[box], where=pieces > 0)
            count += found
    return parts


def classes_of(ids: np.ndarray) -> np.ndarray:
    """Returns the class of each panoptic id, as uint8."""
    return ids.astype(np.uint8)


def instances_of(ids: np.ndarray) -> np.ndarray:
    """Returns the instance number of each panoptic id."""
    return ids >> 8


def pack(maps: Mapping[str, np.ndarray], classes: Sequence[spec.Class]) -> np.ndarray:
    """Joins classes and instances into panoptic ids.

    Args:
      maps: 'labels' [H, W], and optionally 'instances' [H, W]. Other keys are ignored.
      classes: Only the things among them keep their instances.

    Returns:
      int32 [H, W].
    """
    labels = maps["labels"].astype(np.int32)
    if "instances" not in maps:
        return labels
    multipliers = np.zeros(256, np.int32)
    multipliers[: len(classes)] = [256 if class_.is_thing else 0 for class_ in classes]
    return labels + multipliers[labels] * maps["instances"].astype(np.int32)


def read_maps(record: records.Record, with_instances: bool) -> Dict[str, np.ndarray]:
    """Reads a labelled record's maps, unpacked.

    Returns:
      'labels', uint8 [H, W], and 'instances' [H, W] if `with_instances` and the record has any.
    """
    maps = {"labels": cache.read_labels(Path(str(record.label)))}
    if with_instances and record.instances:
        maps["instances"] = cache.read_labels(Path(record.instances))
    return maps


def read(record: records.Record, classes: Sequence[spec.Class], with_instances: bool) -> np.ndarray:
    """Reads a labelled record's ground truth, which holds no accepted guess.

    Returns:
      int32 panoptic ids [H, W] if `with_instances` and the record has any, or else uint8 classes.
    """
    maps = read_maps(record.as_drawn(), with_instances)
    return pack(maps, classes) if "instances" in maps else maps["labels"]


def paint(ids: np.ndarray, classes: Sequence[spec.Class]) -> np.ndarray:
    """Draws class ids or panoptic ids [H, W].

    Returns:
      uint8 RGB [H, W, 3]: each class's colour, with a white outline around each instance.
    """
    painted = images.palette(classes)[classes_of(ids)]
    if ids.max(initial=0) > spec.VOID:
        painted[_instance_edges(ids)] = 255
    return painted


def _instance_edges(ids: np.ndarray) -> np.ndarray:
    edges = np.zeros(ids.shape, bool)
    for edges_view, ids_view in ((edges, ids), (edges.T, ids.T)):
        # The higher id of two neighbours takes the edge. So it is one pixel wide between two
        # instances, and inside the instance elsewhere.
        edges_view[1:] |= ids_view[1:] > ids_view[:-1]
        edges_view[:-1] |= ids_view[1:] < ids_view[:-1]
    return edges & (ids > spec.VOID)


def clear_class(classes: Sequence[spec.Class]) -> Optional[int]:
    """Returns the class that overlays leave as it is: the background, or the first of only two."""
    index = spec.background_index(classes)
    return 0 if index is None and len(classes) == 2 else index


def overlay(image: np.ndarray, ids: np.ndarray, classes: Sequence[spec.Class]) -> np.ndarray:
    """Tints an image, uint8 [H, W, 3], with the colours of its ids [H, W]. Void is darkened.

    The background stays clear. An instance gets no outline where it is so thin that one would hide
    it.
    """
    class_ids, image = classes_of(ids), np.ascontiguousarray(image)
    tint = cv2.applyColorMap(class_ids, images.palette(classes)[:, None])
    if ids.itemsize > 1 and ids.max(initial=0) > spec.VOID:
        edges = _instance_edges(ids)
        cores = cv2.erode(((ids > spec.VOID) & ~edges).view(np.uint8), np.ones((3, 3), np.uint8))
        tint[edges & cv2.dilate(cores, np.ones((5, 5), np.uint8)).view(bool)] = 255
    tinted, clear = cv2.addWeighted(image, 5 / 8, tint, 3 / 8, 0, dst=tint), clear_class(classes)
    if clear is not None:
        cv2.copyTo(image, (ids == clear).view(np.uint8), tinted)
    return tinted
