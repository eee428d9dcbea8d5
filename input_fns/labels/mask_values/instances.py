"""Looks at the values of instance masks: which one is the background, and whether they number."""

import functools
from pathlib import Path
from typing import Dict, List, Mapping

import numpy as np
from scipy import ndimage

from naive_student.input_fns.labels.mask_values import census, mask_files
from naive_student.input_fns.labels.mask_values.readings import Masks

_MASKS_SEARCHED_FOR_PIECES = 8
_MANY_PIECES = 1.5  # For each value, on average. An object that is partly hidden may be in two.
_SPECK = 0.02  # Of the largest piece's area.


def find_backgrounds(by_path: Masks) -> Dict[Path, int]:
    """Returns the value that is no instance, for each of a data set's instance masks."""
    # A palette that was made to fit each picture has black, the background, at any index.
    black_indices = {
        path: mask.values[mask.colors.index(0)] if mask.colors.count(0) == 1 else -1
        for path, mask in by_path.items()
        if mask.kind == "palette"
    }
    if not any(0 < index < 255 for index in black_indices.values()):
        black_indices = {}
    return {path: black_indices.get(path, 0) for path in by_path}


def are_joined(
    by_path: Masks, no_instance: Mapping[Path, int], class_masks: Mapping[Path, Path]
) -> bool:
    """Whether instance masks give one value to all objects, or to all of a class.

    Args:
      by_path: All of a data set's instance masks.
      no_instance: From `find_backgrounds`.
      class_masks: The mask of classes that goes with each, if it is readable.
    """
    marked = {}
    for path, mask in by_path.items():
        areas = dict(zip(mask.values, mask.pixels))
        areas.pop(no_instance[path], None)
        classes = class_masks.get(path)
        if len(areas) > 1 and not (
            classes and set(areas.values()) <= set(census.take(classes).pixels)
        ):
            return False
        if areas and mask.is_exact:
            marked[path] = list(areas)
    paths = list(marked)[:: len(marked) // _MASKS_SEARCHED_FOR_PIECES + 1]
    pieces: List[int] = []
    for path in paths:
        with mask_files.decoded(path) as decoded:
            for value in marked[path]:
                inside = decoded.convert(False, functools.partial(np.equal, value))
                piece_areas = np.bincount(ndimage.label(inside, np.ones((3, 3)))[0][inside])
                pieces.append(np.count_nonzero(piece_areas > _SPECK * piece_areas.max()))
    return bool(pieces) and sum(pieces) >= _MANY_PIECES * len(pieces)
