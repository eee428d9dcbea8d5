"""Joins the instances that an image's tiles found, so that one on a seam comes out whole."""

from typing import Dict, List, Sequence, Tuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from naive_student.input_fns.media import tiles

# Tiles are compared this many pixels beyond a core. Further out, a tile has too little context.
_BAND = 32


class InstanceStitcher:
    """Numbers the pieces of instances across tiles, which must come row by row.

    Two pieces are one instance if their IoU is above a half in a band that both tiles saw.
    """

    def __init__(self, size: Sequence[int]) -> None:
        self._pieces = np.zeros(size[:2], np.int32)
        self._count = 0
        self._links: List[Tuple[int, int]] = []

    def add(self, tile: tiles.Tile, instances: np.ndarray) -> None:
        """Takes one tile's instances: integers the size of its window, 0 or from 1 up."""
        pieces = np.where(instances > 0, instances + self._count, 0)
        self._count += int(instances.max())
        (rows, columns), (top, left) = tile.core, (axis.start for axis in tile.window)
        above = slice(max(rows.start - _BAND, top), rows.start), columns
        beside = rows, slice(max(columns.start - _BAND, left), columns.start)
        for ys, xs in (above, beside):
            own = pieces[ys.start - top : ys.stop - top, xs.start - left : xs.stop - left]
            self._links += _matches(self._pieces[ys, xs], own)
        self._pieces[tile.core] = pieces[tile.core_in_window]

    def joined(self, maps: Dict[str, np.ndarray]) -> Dict[str, np.ndarray]:
        """Adds 'instances', 1…n, to the stitched maps, which it changes in place.

        An instance takes its 'labels' and 'confidence' from its largest piece.
        """
        size = self._count + 1
        links = np.array(self._links, int).reshape(-1, 2).T
        graph = sparse.coo_matrix((np.ones(links.shape[1]), tuple(links)), (size, size))
        _, instance_of_piece = csgraph.connected_components(graph, directed=False)
        areas = np.zeros(size, np.int64)
        values = {name: np.zeros(size, maps[name].dtype) for name in ("labels", "confidence")}
        for tile in tiles.cover(self._pieces.shape):
            pieces = self._pieces[tile.core]
            areas += np.bincount(pieces.ravel(), minlength=size)
            for name, by_piece in values.items():
                by_piece[pieces] = maps[name][tile.core]
        areas[0] = 0
        largest_piece = np.zeros(size, int)
        for piece in np.argsort(areas, kind="stable"):
            largest_piece[instance_of_piece[piece]] = piece
        # An instance that lies wholly in a tile's margin takes no number.
        numbers = np.cumsum(np.bincount(instance_of_piece, areas) > 0)[instance_of_piece]
        for tile in tiles.cover(self._pieces.shape):
            pieces = self._pieces[tile.core]
            for name, by_piece in values.items():
                leading = by_piece[largest_piece[instance_of_piece]]
                np.copyto(maps[name][tile.core], leading[pieces], where=pieces > 0)
            self._pieces[tile.core] = numbers[pieces]
        return {**maps, "instances": self._pieces}


def _matches(earlier: np.ndarray, later: np.ndarray) -> List[Tuple[int, int]]:
    """Returns the pairs of numbers, one from each map of the same pixels, with an IoU above 0.5."""
    in_both = (earlier > 0) & (later > 0)
    if not in_both.any():
        return []
    pairs, overlaps = np.unique([earlier[in_both], later[in_both]], axis=1, return_counts=True)
    unions = (
        np.bincount(earlier.ravel())[pairs[0]] + np.bincount(later.ravel())[pairs[1]] - overlaps
    )
    return list(zip(*pairs[:, 2 * overlaps > unions]))
