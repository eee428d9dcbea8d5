"""Writes Label Studio's tasks, with predictions, and the labelling interface that shows them."""

import json
import urllib.parse
from typing import Any, Sequence, Tuple
from xml.etree import ElementTree

from naive_student.base.output_folders import Files
from naive_student.input_fns import spec
from naive_student.input_fns.labels import class_lists, drawing, prelabel_manifest
from naive_student.input_fns.writers import base, polygons

_IMAGE_TAG, _LABELS_TAG = "image", "label"


class LabelStudioWriter(polygons.PolygonWriter):
    """A region is one polygon, so seams join an instance's parts and holes."""

    HOW_TO_OPEN = (
        "In Label Studio, paste {folder}/labeling_config.xml as the labelling interface. Add "
        "{folder}/images as local storage, with the folder above {folder} as the document root, "
        "and import {folder}/tasks.json."
    )
    INDEX = (prelabel_manifest.LABEL_STUDIO_TASKS,)

    def _geometry(self, regions: Sequence[polygons.Region], size: spec.Size) -> Any:
        return (100 * polygons.joined(polygons.all_rings(regions)) / size[::-1]).round(4).tolist()

    def _draw(self, geometry: Any, size: spec.Size) -> drawing.Patch:
        numbers = [number for x, y in geometry for number in (x * size[1] / 100, y * size[0] / 100)]
        return drawing.polygons([numbers], size)

    def _store(
        self, image: base.WrittenImage, image_shapes: Sequence[polygons.Shape]
    ) -> Tuple[Files, Any]:
        return {}, [
            {
                "id": f"region{number}",
                "type": "polygonlabels",
                "from_name": _LABELS_TAG,
                "to_name": _IMAGE_TAG,
                "original_width": image.size[1],
                "original_height": image.size[0],
                "image_rotation": 0,
                "value": {
                    "points": shape.geometry,
                    "closed": True,
                    "polygonlabels": [self._classes[shape.class_index].name],
                },
            }
            for number, shape in enumerate(image_shapes, 1)
        ]

    def index(self, rows: Sequence[base.Row]) -> Files:
        folder, tasks = f"{self._folder.resolve().name}/{prelabel_manifest.IMAGES}", []
        for row in rows:
            path = urllib.parse.quote(f"{folder}/{row['file_name']}", errors="surrogateescape")
            task: base.Row = {"data": {_IMAGE_TAG: f"/data/local-files/?d={path}"}}
            if "label" in row:
                task["predictions"] = [{"model_version": "naive-student", "result": row["label"]}]
            tasks.append(task)
        return {prelabel_manifest.LABEL_STUDIO_TASKS: json.dumps(tasks)}

    def class_list(self) -> Files:
        view = ElementTree.Element("View")
        ElementTree.SubElement(view, "Image", name=_IMAGE_TAG, value=f"${_IMAGE_TAG}", zoom="true")
        labels = ElementTree.SubElement(view, "PolygonLabels", name=_LABELS_TAG, toName=_IMAGE_TAG)
        for class_ in (self._classes[index] for index in self._foreground):
            color = class_lists.hex_color(class_.color)
            ElementTree.SubElement(labels, "Label", value=class_.name, background=color).tail = "\n"
        text = ElementTree.tostring(view, encoding="unicode")
        return {prelabel_manifest.LABEL_STUDIO_CONFIG: f"{text}\n"}
