"""The base of the formats that hold polygons. It finds the simplest that still fit the mask.

Each connected region is traced along the cracks between pixels, and thinned by the Douglas-Peucker
method. Points at which three regions meet stay, so neighbours share their border exactly.
"""

import abc
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from scipy import ndimage, spatial

from naive_student.base.output_folders import Files
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import drawing, segments, shapes
from naive_student.input_fns.writers import base

# One step along a pixel's top, right, bottom and left side, clockwise, as (row, column).
_STEPS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
_OUTWARD = np.roll(_STEPS, 1, axis=0)
_FIRST_CORNERS = np.array([(0, 0), (0, 1), (1, 1), (1, 0)])
_OUTSIDE = -1
_WITH_DIAGONALS = np.ones((3, 3), bool)

# The first try, for a shorter side of 360 pixels. Each further one is finer.
_SIDE, _TOLERANCE, _MIN_PIXELS = 360, 1.6, 16
_FINEST_TOLERANCE = 0.2  # In pixels of the mask.
_MIN_AGREEMENT = 0.985
# Hairlines have too few pixels to move the agreement, so each class must also overlap this well.
_MIN_CLASS_IOU, _MIN_CLASS_SHARE = 0.8, 0.0005


class Ring(NamedTuple):
    """A closed line.

    Attributes:
      points: float [N, 2]: x and y, with whole numbers at the pixels' corners.
      inward: float [N, 2]: from each point to the middle of a pixel of the ring's region.
    """

    points: np.ndarray
    inward: np.ndarray

    @property
    def area(self) -> float:
        """The area within, in pixels. It is negative for a hole."""
        (x, y), (next_x, next_y) = self.points.T, np.roll(self.points, -1, axis=0).T
        return float(np.sum(x * next_y - next_x * y) / 2)


class Region(NamedTuple):
    """Connected pixels of one id.

    Attributes:
      panoptic_id: As in `segments`.
      rings: Its outline, and then those of its holes.
    """

    panoptic_id: int
    rings: List[Ring]

    def scaled(self, factors: np.ndarray) -> "Region":
        """Returns the region in a larger image, given the factors of x and y."""
        rings = [ring._replace(points=ring.points * factors) for ring in self.rings]
        return self._replace(rings=rings)


def trace(ids: np.ndarray, tolerance: float, min_pixels: int) -> List[Region]:
    """Outlines every region of a map.

    Args:
      ids: Panoptic ids [h, w]. Void goes to the nearest region.
      tolerance: How far a polygon may lie from its region's border, in the map's pixels.
      min_pixels: Smaller regions go to the nearest one too, but for an instance's largest.

    Returns:
      The regions, each before those that lie in its holes.
    """
    if (ids == spec.VOID).all():
        return []
    ids = _without_specks(ids, min_pixels)
    numbers = _number_regions(ids)
    regions: Dict[int, Region] = {}
    for pixels, sides, starts_at_junction in _borders(numbers):
        row, column = pixels[0]
        region = regions.setdefault(numbers[row, column], Region(int(ids[row, column]), []))
        region.rings.append(_thinned_ring(pixels, sides, starts_at_junction, tolerance))
    # A region's first border starts at its top, and so is its outline.
    return sorted(regions.values(), key=lambda region: -region.rings[0].area)


def joined(rings: Sequence[Ring]) -> np.ndarray:
    """Joins rings into one polygon [N, 2] by seams of no width, for formats that have no holes."""
    polygon = rings[0].points
    for ring in rings[1:]:
        distances, nearest = spatial.cKDTree(ring.points).query(polygon)
        here = int(distances.argmin())
        detour = np.roll(ring.points, -nearest[here], axis=0)
        polygon = np.concatenate([polygon[: here + 1], detour, detour[:1], polygon[here:]])
    return polygon


def _number_regions(ids: np.ndarray) -> np.ndarray:
    """Numbers the regions from 0. Pixels that touch at a corner are connected."""
    ranks = np.searchsorted(np.unique(ids), ids).astype(np.int32) + 1
    numbers, count = np.zeros(ids.shape, np.int32), 0
    for rank, box in enumerate(ndimage.find_objects(ranks), 1):
        parts, part_count = ndimage.label(ranks[box] == rank, _WITH_DIAGONALS)
        np.copyto(numbers[box], parts + (count - 1), where=parts > 0)
        count += part_count
    return numbers


def _without_specks(ids: np.ndarray, min_pixels: int) -> np.ndarray:
    numbers = _number_regions(ids)
    sizes = np.bincount(numbers.ravel())
    id_by_number = np.zeros(len(sizes), np.int64)
    id_by_number[numbers] = ids
    is_kept = sizes >= min_pixels
    for instance in np.unique(id_by_number[id_by_number > spec.VOID]):
        is_kept[np.where(id_by_number == instance, sizes, 0).argmax()] = True
    if not is_kept[id_by_number != spec.VOID].any():
        is_kept[:] = True
    is_kept &= id_by_number != spec.VOID
    if is_kept.all():
        return ids
    nearest = ndimage.distance_transform_edt(
        ~is_kept[numbers], return_distances=False, return_indices=True
    )
    return ids[tuple(nearest)]


def _borders(numbers: np.ndarray) -> Iterator[Tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Follows each closed border with its region on the right.

    Yields:
      For each of a border's N cracks: its pixel's row and column [N, 2], which side of that pixel
      it is [N], and whether it starts where more than two borders meet [N].
    """
    padded, (height, width) = np.pad(numbers, 1, constant_values=_OUTSIDE), numbers.shape

    def number_at(places: np.ndarray) -> np.ndarray:
        return padded[places[:, 0] + 1, places[:, 1] + 1]

    def key_of(places: np.ndarray, their_sides: np.ndarray) -> np.ndarray:
        return (places[:, 0] * width + places[:, 1]) * 4 + their_sides

    neighbours = [padded[1 + down :, 1 + right :][:height, :width] for down, right in _OUTWARD]
    cracks = np.argwhere(np.stack([numbers != other for other in neighbours], axis=2))
    pixels, sides = cracks[:, :2], cracks[:, 2]
    ahead = pixels + _STEPS[sides]
    diagonal = ahead + _OUTWARD[sides]
    own, beside = number_at(pixels), number_at(pixels + _OUTWARD[sides])
    in_ahead, in_diagonal = number_at(ahead), number_at(diagonal)
    turns_left, goes_straight = in_diagonal == own, in_ahead == own
    next_pixels = np.select(
        [turns_left[:, None], goes_straight[:, None]], [diagonal, ahead], pixels
    )
    next_sides = np.select([turns_left, goes_straight], [sides - 1, sides], sides + 1) % 4
    successors = np.searchsorted(key_of(pixels, sides), key_of(next_pixels, next_sides))

    further_cracks = np.sum([own != in_ahead, in_ahead != in_diagonal, in_diagonal != beside], 0)
    ends_at_image_corner = (in_ahead == _OUTSIDE) & (beside == _OUTSIDE)
    starts_at_junction = np.zeros(len(cracks), bool)
    starts_at_junction[successors] = (further_cracks > 1) | ends_at_image_corner

    following, is_visited = successors.tolist(), bytearray(len(cracks))
    for crack in range(len(cracks)):
        border = []
        while not is_visited[crack]:
            is_visited[crack] = True
            border.append(crack)
            crack = following[crack]
        if border:
            yield pixels[border], sides[border], starts_at_junction[border]


def _thinned_ring(
    pixels: np.ndarray, sides: np.ndarray, starts_at_junction: np.ndarray, tolerance: float
) -> Ring:
    """Thins a border's junctions and the middles of its cracks, which smooth its steps."""
    corners = pixels + _FIRST_CORNERS[sides]
    points = np.stack([corners, corners + _STEPS[sides] / 2], axis=1).reshape(-1, 2)
    inward = np.repeat(pixels + 0.5, 2, axis=0) - points
    is_junction = np.stack([starts_at_junction, np.zeros(len(sides), bool)], axis=1).ravel()
    candidates = np.flatnonzero(is_junction | (np.arange(len(points)) % 2 == 1))
    points, inward = points[candidates], inward[candidates]
    anchors = np.flatnonzero(is_junction[candidates]).tolist() or [np.lexsort(points.T)[0]]
    while True:
        kept: List[int] = []
        for start, stop in zip(anchors, [*anchors[1:], anchors[0] + len(points)]):
            stretch = np.arange(start, stop + 1) % len(points)
            kept += stretch[_douglas_peucker(points[stretch], tolerance)][:-1].tolist()
        if len(kept) >= 3:
            return Ring(points[kept, ::-1], inward[kept, ::-1])
        tolerance /= 2  # The region is thinner than that.


def _douglas_peucker(line: np.ndarray, tolerance: float) -> np.ndarray:
    """Returns which points of a line [N, 2] to keep. They are the same from either of its ends."""
    if line[:2].tolist() > line[::-1][:2].tolist():
        return _douglas_peucker(line[::-1], tolerance)[::-1]
    is_kept, stretches = np.zeros(len(line), bool), [(0, len(line) - 1)]
    is_kept[0] = is_kept[-1] = True
    while stretches:
        start, stop = stretches.pop()
        if stop - start < 2:
            continue
        offsets, chord = line[start + 1 : stop] - line[start], line[stop] - line[start]
        along = np.minimum(np.maximum(offsets @ chord / max(chord @ chord, 1e-9), 0), 1)
        squares = np.square(offsets - along[:, None] * chord).sum(axis=1)
        if squares.max() > tolerance**2:
            farthest = start + 1 + int(squares.argmax())
            is_kept[farthest] = True
            stretches += [(start, farthest), (farthest, stop)]
    return is_kept


_Layer = Tuple[int, List[Region], Any]  # A shape's instance, regions and geometry.


class Shape(NamedTuple):
    """What a tool shows as one item.

    Attributes:
      class_index: Into the model's classes.
      group: The number that the shapes of one predicted instance share. None for stuff.
      geometry: Plain values, as the format stores them.
    """

    class_index: int
    group: Optional[int]
    geometry: Any


class PolygonWriter(base.Writer):
    """Leaves out the background, which is what lies outside every shape.

    Attributes:
      HAS_LAYERS: Whether later shapes cover earlier ones, and shapes can be grouped. A hole is then
        a shape on top. Otherwise it is cut out, and an instance's parts are one shape.
    """

    HAS_LAYERS = False

    def __init__(self, folder: Path, classes: Sequence[spec.Class]) -> None:
        super().__init__(folder, classes)
        indices = (i for i, each in enumerate(classes) if shapes.is_background_name(each.name))
        self._background = next(indices, spec.NO_CLASS)
        self._foreground = [index for index in range(len(classes)) if index != self._background]

    def _geometry(self, regions: Sequence[Region], size: spec.Size) -> Any:
        """Returns one shape's geometry. With layers, that is the outline of the one region."""
        return self._points(regions).round(2).tolist()

    def _draw(self, geometry: Any, size: spec.Size) -> drawing.Patch:
        """Draws a geometry as the format's reader does."""
        return drawing.polygons([[number for point in geometry for number in point]], size)

    @abc.abstractmethod
    def _store(self, image: base.WrittenImage, image_shapes: Sequence[Shape]) -> Tuple[Files, Any]:
        """Returns an image's shapes as a file of their own, or as plain JSON for `index`."""

    def _points(self, regions: Sequence[Region]) -> np.ndarray:
        """Returns the points [N, 2] of one shape's geometry, in pixels."""
        rings = all_rings(regions)[: 1 if self.HAS_LAYERS else None]
        return np.concatenate([ring.points for ring in rings])

    def label(self, image: base.WrittenImage, prediction: base.Prediction) -> base.WrittenLabel:
        # All is done at the prediction's size, and only the points are enlarged to the image's.
        ids = segments.pack(prediction, self._classes)
        scale = max(min(ids.shape) / _SIDE, 1)
        while True:
            tolerance = _TOLERANCE * scale
            regions = trace(ids, tolerance, round(_MIN_PIXELS * scale**2))
            layers, drawn = self._layered(regions, ids.shape)
            if tolerance <= _FINEST_TOLERANCE or _fits(drawn.classes, prediction["labels"]):
                break
            scale /= 1.5
        factors, image_shapes, polygons = np.divide(image.size, ids.shape)[::-1], [], []
        for instance, parts, geometry in layers:
            if image.size != ids.shape:
                parts = [part.scaled(factors) for part in parts]
                geometry = self._geometry(parts, image.size)
            group, class_index = divmod(parts[0].panoptic_id, 256)
            image_shapes.append(Shape(class_index, group or None, geometry))
            polygons.append(shapes.Shape(class_index, instance, self._points(parts)))
        return base.WrittenLabel(*self._store(image, image_shapes), drawn, polygons)

    def _layered(
        self, regions: Sequence[Region], size: spec.Size
    ) -> Tuple[List[_Layer], spec.Annotation]:
        """Returns the shapes from back to front, and what they look like when they are drawn."""
        background = self._background
        outlined = [
            (parts, self._geometry(parts, size))
            for parts in self._grouped(regions)
            if self.HAS_LAYERS or parts[0].panoptic_id != background
        ]
        if not self.HAS_LAYERS:  # As the readers draw them, should thinned outlines overlap.
            outlined.sort(key=lambda pair: -np.count_nonzero(self._draw(pair[1], size).inside))
        classes, instances = np.full(size, background, np.int16), np.zeros(size, np.int32)
        layers: List[_Layer] = []
        numbers: Dict[Any, int] = {}
        for parts, geometry in outlined:
            group, class_index = divmod(parts[0].panoptic_id, 256)
            if class_index == background and not _is_covered(parts[0], instances):
                continue
            patch = self._draw(geometry, size)
            identity = (class_index, group) if group else len(layers)
            instance = numbers.setdefault(identity, len(numbers) + 1)
            np.copyto(classes[patch.box], class_index, where=patch.inside)
            np.copyto(instances[patch.box], instance, where=patch.inside)
            layers.append((instance, parts, geometry))
        return layers, spec.Annotation(classes, instances)

    def _grouped(self, regions: Sequence[Region]) -> List[List[Region]]:
        """Returns the regions of each shape."""
        groups: Dict[Any, List[Region]] = {}
        for position, region in enumerate(regions):
            is_part = region.panoptic_id > spec.VOID and not self.HAS_LAYERS
            key = ("part of", region.panoptic_id) if is_part else position
            groups.setdefault(key, []).append(region)
        return list(groups.values())


def _is_covered(region: Region, instances: np.ndarray) -> bool:
    """Whether a region lies in the hole of a shape that has been drawn, going by its points."""
    ring = region.rings[0]
    columns, rows = (ring.points + ring.inward).astype(int).T
    return bool(instances[rows, columns].all())


def _fits(drawn: np.ndarray, labels: np.ndarray) -> bool:
    """Compares two maps of class ids, where `labels` is not void."""
    drawn = np.where(labels == spec.VOID, np.uint8(spec.VOID), drawn.astype(np.uint8))
    agreed = np.where(drawn == labels, labels, np.uint8(spec.VOID))
    own, other, both = (
        np.array(records.count_pixels(ids, spec.MAX_CLASSES)) for ids in (labels, drawn, agreed)
    )
    is_poor = (both < _MIN_CLASS_IOU * (own + other - both)) & (own > _MIN_CLASS_SHARE * own.sum())
    return bool(both.sum() >= _MIN_AGREEMENT * own.sum() and not is_poor.any())


def all_rings(regions: Sequence[Region]) -> List[Ring]:
    """Lists the outlines and the holes of some regions."""
    return [ring for region in regions for ring in region.rings]
