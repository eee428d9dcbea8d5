"""Looks at the values of instance masks: which one is the background, and whether they number."""

import functools
from pathlib import Path
from typing import Dict, List, Mapping, Sequence

import numpy as np

from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats.mask_values import census, mask_files

_MASKS_SEARCHED_FOR_PIECES = 3
_MANY_PIECES = 3  # An object that is partly hidden may well be in two.


def find_backgrounds(
    paths: Sequence[Path], findings: Findings, will_be_split: bool
) -> Dict[Path, int]:
    """Returns the value that is no instance, for each mask that can be read.

    Args:
      paths: All of a data set's instance masks.
      findings: Takes a problem for each unreadable one, and a warning if they are black and white.
      will_be_split: Whether their connected parts will be numbered, so that this does no harm.
    """
    by_path = census.take_all(paths, findings)
    # A palette that was made to fit each picture has black, the background, at any index.
    black_indices = {
        path: mask.values[mask.colors.index(0)] if mask.colors.count(0) == 1 else -1
        for path, mask in by_path.items()
        if mask.kind == "palette"
    }
    if not any(0 < index < 255 for index in black_indices.values()):
        black_indices = {}
    no_instance = {path: black_indices.get(path, 0) for path in by_path}
    counts = {path: len(set(mask.values) - {no_instance[path]}) for path, mask in by_path.items()}
    if max(counts.values(), default=0) == 1 and not will_be_split:
        marked = [path for path, count in counts.items() if count and by_path[path].is_exact]
        _warn_if_in_pieces(marked[:_MASKS_SEARCHED_FOR_PIECES], no_instance, findings)
    return no_instance


def _warn_if_in_pieces(
    paths: List[Path], no_instance: Mapping[Path, int], findings: Findings
) -> None:
    for path in paths:
        with mask_files.decoded(path) as mask:
            marked = mask.convert(False, functools.partial(np.not_equal, no_instance[path]))
        pieces = _count_pieces(marked)
        if pieces >= _MANY_PIECES:
            findings.warnings.append(
                f"No instance mask holds more than one value, so each image has one instance, yet "
                f"{path} shows {pieces} separate pieces. If those are objects, set "
                "dataset.split_instances = True, which makes each piece an instance."
            )
            return


def _count_pieces(marked: np.ndarray) -> int:
    """Returns the number of 8-connected pieces in bool [H, W], less their holes.

    That is the Euler number: the runs in all rows, less the pairs of runs that touch.
    """
    pieces = 0
    above_starts = above_ends = np.zeros(0, int)
    for row in marked:
        starts, ends = np.flatnonzero(np.diff(row, prepend=False, append=False)).reshape(-1, 2).T
        touching = np.searchsorted(above_starts, ends, "right") - np.searchsorted(
            above_ends, starts
        )
        pieces += len(starts) - int(touching.sum())
        above_starts, above_ends = starts, ends
    return pieces
