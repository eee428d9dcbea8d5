"""The base of the formats that hold polygons. It finds the simplest that still fit the mask."""

import abc
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.base.output_folders import Files
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import drawing, segments, shapes
from naive_student.input_fns.writers import base, outlines

# The first try, for a shorter side of 360 pixels. Each further one is finer.
_SIDE, _TOLERANCE, _MIN_PIXELS = 360, 1.6, 16
_FINEST_TOLERANCE = 0.2  # In pixels of the mask.
_MIN_AGREEMENT = 0.985
# Hairlines have too few pixels to move the agreement, so each class must also overlap this well.
_MIN_CLASS_IOU, _MIN_CLASS_SHARE = 0.8, 0.0005

_Layer = Tuple[int, List[outlines.Region], Any]  # A shape's instance, regions and geometry.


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

    @abc.abstractmethod
    def _geometry(self, regions: Sequence[outlines.Region], size: spec.Size) -> Any:
        """Returns one shape's geometry. With layers, that is the outline of the one region."""

    @abc.abstractmethod
    def _draw(self, geometry: Any, size: spec.Size) -> drawing.Patch:
        """Draws a geometry as the format's reader does."""

    @abc.abstractmethod
    def _store(self, image: base.WrittenImage, image_shapes: Sequence[Shape]) -> Tuple[Files, Any]:
        """Returns an image's shapes as a file of their own, or as plain JSON for `index`."""

    def _points(self, regions: Sequence[outlines.Region]) -> np.ndarray:
        """Returns the points [N, 2] of one shape's geometry, in pixels."""
        rings = all_rings(regions)[: 1 if self.HAS_LAYERS else None]
        return np.concatenate([ring.points for ring in rings])

    @property
    def _background(self) -> int:
        indices = (
            i for i, each in enumerate(self._classes) if shapes.is_background_name(each.name)
        )
        return next(indices, spec.NO_CLASS)

    @property
    def _foreground(self) -> List[int]:
        return [index for index in range(len(self._classes)) if index != self._background]

    def label(self, image: base.WrittenImage, prediction: base.Prediction) -> base.WrittenLabel:
        # All is done at the prediction's size, and only the points are enlarged to the image's.
        ids = segments.pack(prediction, self._classes)
        scale = max(min(ids.shape) / _SIDE, 1)
        while True:
            tolerance = _TOLERANCE * scale
            regions = outlines.trace(ids, tolerance, round(_MIN_PIXELS * scale**2))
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
        self, regions: Sequence[outlines.Region], size: spec.Size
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

    def _grouped(self, regions: Sequence[outlines.Region]) -> List[List[outlines.Region]]:
        """Returns the regions of each shape."""
        groups: Dict[Any, List[outlines.Region]] = {}
        for position, region in enumerate(regions):
            is_part = region.panoptic_id > spec.VOID and not self.HAS_LAYERS
            key = ("part of", region.panoptic_id) if is_part else position
            groups.setdefault(key, []).append(region)
        return list(groups.values())


def _is_covered(region: outlines.Region, instances: np.ndarray) -> bool:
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


def all_rings(regions: Sequence[outlines.Region]) -> List[outlines.Ring]:
    """Lists the outlines and the holes of some regions."""
    return [ring for region in regions for ring in region.rings]
