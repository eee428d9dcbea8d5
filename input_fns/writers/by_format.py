"""Lists the writers by their values of --format."""

from typing import Dict, Type

from naive_student.input_fns.writers import base, coco, cvat, label_studio, labelme, masks, yolo

WRITERS: Dict[str, Type[base.Writer]] = {
    "masks": masks.MasksWriter,
    "labelme": labelme.LabelmeWriter,
    "coco": coco.CocoWriter,
    "yolo": yolo.YoloWriter,
    "cvat": cvat.CvatWriter,
    "label_studio": label_studio.LabelStudioWriter,
}
