"""Writes Ultralytics' YOLO segmentation format: data.yaml, and a text file for each image."""

from typing import Any, Sequence, Tuple

import numpy as np
import yaml

from naive_student.base.output_folders import Files
from naive_student.input_fns import spec
from naive_student.input_fns.labels import drawing, prelabel_manifest
from naive_student.input_fns.writers import base, polygons


class YoloWriter(polygons.PolygonWriter):
    """A line holds one polygon, so seams join an instance's parts and holes."""

    HOW_TO_OPEN = (
        "Import {folder}/data.yaml as Ultralytics YOLO segmentation. CVAT takes the folder as a "
        "zip, and needs its labels created first."
    )
    INDEX = ("train.txt", "val.txt")

    def _geometry(self, regions: Sequence[polygons.Region], size: spec.Size) -> Any:
        fractions = polygons.joined(polygons.all_rings(regions)) / size[::-1]
        return [f"{number:.6f}" for number in fractions.ravel()]

    def _draw(self, geometry: Any, size: spec.Size) -> drawing.Patch:
        points = np.array(geometry, float).reshape(-1, 2) * size[::-1]
        return drawing.polygons([points.ravel().tolist()], size)

    def _store(
        self, image: base.WrittenImage, image_shapes: Sequence[polygons.Shape]
    ) -> Tuple[Files, Any]:
        lines = [
            f"{self._foreground.index(shape.class_index)} {' '.join(shape.geometry)}\n"
            for shape in image_shapes
        ]
        return {f"labels/{image.stem}.txt": "".join(lines)}, None

    def index(self, rows: Sequence[base.Row]) -> Files:
        """Ultralytics insists on a val split, so that is the last fifth of the images."""
        lines = sorted(f"./{prelabel_manifest.IMAGES}/{row['file_name']}\n" for row in rows)
        cut = max(1, len(lines) * 4 // 5)
        return {"train.txt": "".join(lines[:cut]), "val.txt": "".join(lines[cut:])}

    def class_list(self) -> Files:
        content = {
            "train": "train.txt",
            "val": "val.txt",
            "names": dict(enumerate(self._classes[index].name for index in self._foreground)),
        }
        return {"data.yaml": yaml.safe_dump(content, sort_keys=False, allow_unicode=True)}
