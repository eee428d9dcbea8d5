"""Writes COCO's instance format, with a polygon for each region."""

import json
from typing import Any, List, Sequence, Tuple

import numpy as np
from pycocotools import mask as coco_mask

from naive_student.base.output_folders import Files
from naive_student.input_fns import spec
from naive_student.input_fns.labels import drawing
from naive_student.input_fns.writers import base, polygons

_FILE = "annotations/instances_default.json"  # Where CVAT and Datumaro look for it.


class CocoWriter(polygons.PolygonWriter):
    """Holes are cut out by seams, as a tool can edit a polygon and often not a run-length mask."""

    HOW_TO_OPEN = (
        f"Import {{folder}}/{_FILE} as COCO, with the images in {{folder}}/images. CVAT needs its "
        "labels created first."
    )
    INDEX = (_FILE,)

    def _geometry(self, regions: Sequence[polygons.Region], size: spec.Size) -> Any:
        return [polygons.joined(region.rings).round(2).ravel().tolist() for region in regions]

    def _draw(self, geometry: Any, size: spec.Size) -> drawing.Patch:
        return drawing.polygons(geometry, size)

    def _store(
        self, image: base.WrittenImage, image_shapes: Sequence[polygons.Shape]
    ) -> Tuple[Files, Any]:
        annotations = []
        for shape in image_shapes:
            points = np.concatenate(shape.geometry).reshape(-1, 2)
            corner = points.min(axis=0)
            runs = coco_mask.merge(coco_mask.frPyObjects(shape.geometry, *image.size))
            annotations.append(
                {
                    "category_id": self._foreground.index(shape.class_index) + 1,
                    "segmentation": shape.geometry,
                    "area": int(coco_mask.area(runs)),
                    "bbox": np.round([*corner, *(points.max(axis=0) - corner)], 2).tolist(),
                    "iscrowd": 0,
                }
            )
        return {}, annotations

    def index(self, rows: Sequence[base.Row]) -> Files:
        listed_images: List[base.Row] = []
        annotations: List[base.Row] = []
        for image_id, row in enumerate((row for row in rows if "label" in row), 1):
            about = {key: row[key] for key in ("file_name", "height", "width")}
            listed_images.append({"id": image_id, **about})
            for annotation in row["label"]:
                annotations.append({"id": len(annotations) + 1, "image_id": image_id, **annotation})
        categories = [
            {"id": category_id, "name": self._classes[index].name, "supercategory": ""}
            for category_id, index in enumerate(self._foreground, 1)
        ]
        content = {
            "info": {"description": "Pre-labels by naive-student"},
            "licenses": [],
            "categories": categories,
            "annotations": annotations,
            "images": listed_images,
        }
        return {_FILE: json.dumps(content) if listed_images else None}
