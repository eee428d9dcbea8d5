"""Writes the plain layout: classes.txt, images/, labels/, and a panoptic model's instances/."""

import numpy as np

from naive_student.base.output_folders import Files
from naive_student.input_fns import spec
from naive_student.input_fns.labels import class_lists
from naive_student.input_fns.media import images
from naive_student.input_fns.writers import base


class MasksWriter(base.Writer):
    """Keeps every pixel as it was predicted."""

    HOW_TO_OPEN = "Paint the masks in {folder}/labels, with the colours of classes.txt."

    def label(self, image: base.WrittenImage, prediction: base.Prediction) -> base.WrittenLabel:
        labels = images.resize_labels(prediction["labels"], image.size)
        files: Files = {
            f"labels/{image.stem}.png": lambda to: images.write_labels(to, labels, self._classes)
        }
        instances = prediction.get("instances")
        if instances is not None:
            instances = numbers = images.resize_labels(instances.astype(np.uint16), image.size)
            files[f"instances/{image.stem}.png"] = lambda to: images.write(to, numbers, "PNG")
        return base.WrittenLabel(files, None, spec.Annotation(labels, instances))

    def class_list(self) -> Files:
        rows = [
            (i, one.name, class_lists.hex_color(one.color)) for i, one in enumerate(self._classes)
        ]
        return {"classes.txt": class_lists.as_table(rows)}
