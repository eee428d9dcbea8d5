"""Writes 'CVAT for images 1.1': annotations.xml."""

from typing import Any, Sequence, Tuple
from xml.etree import ElementTree

from naive_student.base.output_folders import Files
from naive_student.input_fns.labels import class_lists
from naive_student.input_fns.writers import base, polygons

_FILE = "annotations.xml"


class CvatWriter(polygons.PolygonWriter):
    """A hole is a shape with a higher `z_order`, and an instance's parts share a `group_id`."""

    HOW_TO_OPEN = (
        "In CVAT, make a task of {folder}/images, and create its labels first, with the names at "
        "the top of {folder}/annotations.xml. Then upload that file as CVAT 1.1."
    )
    INDEX = (_FILE,)
    HAS_LAYERS = True

    def _store(
        self, image: base.WrittenImage, image_shapes: Sequence[polygons.Shape]
    ) -> Tuple[Files, Any]:
        return {}, [
            {
                "label": self._classes[shape.class_index].name,
                "source": "auto",
                "occluded": "0",
                "points": ";".join(f"{x:.2f},{y:.2f}" for x, y in shape.geometry),
                "z_order": str(layer),
                **({"group_id": str(shape.group)} if shape.group else {}),
            }
            for layer, shape in enumerate(image_shapes)
        ]

    def index(self, rows: Sequence[base.Row]) -> Files:
        rows = [row for row in rows if "label" in row]
        if not rows:
            return {_FILE: None}
        document = ElementTree.Element("annotations")
        _add_texts(document, version="1.1")
        task = ElementTree.SubElement(ElementTree.SubElement(document, "meta"), "task")
        _add_texts(task, name="pre-labels", size=str(len(rows)), mode="annotation")
        labels = ElementTree.SubElement(task, "labels")
        for class_ in self._classes:
            label = ElementTree.SubElement(labels, "label")
            color = class_lists.hex_color(class_.color)
            _add_texts(label, name=class_.name, color=color, type="any", attributes="")
        # CVAT numbers a task's images in the order of their names.
        for number, row in enumerate(sorted(rows, key=lambda row: row["file_name"])):
            size = {side: str(row[side]) for side in ("width", "height")}
            about = {"id": str(number), "name": row["file_name"], **size}
            image = ElementTree.SubElement(document, "image", about)
            image.text = image.tail = "\n"
            for attributes in row["label"]:
                ElementTree.SubElement(image, "polygon", attributes).tail = "\n"
        text = ElementTree.tostring(document, encoding="unicode")
        return {_FILE: f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'}


def _add_texts(parent: ElementTree.Element, **text_by_tag: str) -> None:
    for tag, text in text_by_tag.items():
        child = ElementTree.SubElement(parent, tag)
        child.text, child.tail = text, "\n"
