"""Writes labelme's format: a JSON file beside each image, and labels.txt."""

import json
from typing import Any, Sequence, Tuple

import numpy as np

from naive_student.base.output_folders import Files
from naive_student.input_fns import spec
from naive_student.input_fns.labels import drawing, prelabel_manifest
from naive_student.input_fns.readers import labelme
from naive_student.input_fns.writers import base, polygons

_LABELME_VERSION = "5.4.1"


class LabelmeWriter(polygons.PolygonWriter):
    """A hole is a shape of what shows through it, and an instance's parts share a `group_id`."""

    HOW_TO_OPEN = "Open them with `labelme {folder}/images`."
    HAS_LAYERS = True

    def _points(self, regions: Sequence[polygons.Region]) -> np.ndarray:
        # labelme fills every pixel that an outline passes through.
        ring = regions[0].rings[0]
        return ring.points + ring.inward

    def _draw(self, geometry: Any, size: spec.Size) -> drawing.Patch:
        return labelme.draw_shape(("polygon", geometry, None), size)

    def _store(
        self, image: base.WrittenImage, image_shapes: Sequence[polygons.Shape]
    ) -> Tuple[Files, Any]:
        content = {
            "version": _LABELME_VERSION,
            "flags": {},
            "shapes": [
                {
                    "label": self._classes[shape.class_index].name,
                    "points": shape.geometry,
                    "group_id": shape.group,
                    "description": "",
                    "shape_type": "polygon",
                    "flags": {},
                }
                for shape in image_shapes
            ],
            "imagePath": image.file_name,
            "imageData": None,
            "imageHeight": image.size[0],
            "imageWidth": image.size[1],
        }
        return {f"{prelabel_manifest.IMAGES}/{image.stem}.json": json.dumps(content)}, None

    def class_list(self) -> Files:
        return {"labels.txt": "".join(f"{each.name}\n" for each in self._classes)}
