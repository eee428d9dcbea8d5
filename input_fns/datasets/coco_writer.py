"""Writes a panoptic model's predictions, with their images, as a COCO panoptic data set."""

import shutil
from pathlib import Path
from typing import List, Mapping, Sequence, Union

import numpy as np

from naive_student import files
from naive_student.input_fns import spec
from naive_student.input_fns.formats import segments
from naive_student.input_fns.media import images
from naive_student.migrations import JsonObject
from naive_student.output_folders import OutputFolder


class CocoWriter:
    """Fills coco/ with images/, panoptic/ and, on `close`, panoptic.json."""

    def __init__(self, outputs: OutputFolder, classes: Sequence[spec.Class]) -> None:
        self._outputs = outputs
        self._folder = outputs.path / "coco"
        self._classes = classes
        self._images: List[JsonObject] = []
        self._annotations: List[JsonObject] = []

    def add(
        self, name: str, image: Union[Path, np.ndarray], prediction: Mapping[str, np.ndarray]
    ) -> None:
        """Writes one image and its PNG of segment ids.

        Args:
          name: The sample's name, without an extension.
          image: A file to copy, or uint8 RGB [H, W, 3].
          prediction: 'labels', 'instances' and 'confidence', each [H, W].
        """
        file_name = name + (image.suffix if isinstance(image, Path) else ".jpg")
        with self._outputs.replacing(self._folder / "images" / file_name, False) as temporary:
            if isinstance(image, Path):
                shutil.copyfile(image, temporary)
            else:
                images.write(temporary, image, "JPEG", quality=95)
        ids = segments.pack(prediction, self._classes)
        # COCO's void is 0, and its ids are spread over the three channels, red lowest.
        coco_ids = np.where(ids == spec.VOID, 0, ids + 1)
        channels = np.dstack([coco_ids & 255, coco_ids >> 8 & 255, coco_ids >> 16]).astype(np.uint8)
        with self._outputs.replacing(self._folder / "panoptic" / f"{name}.png", False) as temporary:
            images.write(temporary, channels, "PNG")
        image_id, (height, width) = len(self._images) + 1, ids.shape
        self._images.append(
            {"id": image_id, "file_name": file_name, "height": height, "width": width}
        )
        segments_info = [
            self._segment_info(int(panoptic_id), ids == panoptic_id, prediction)
            for panoptic_id in np.unique(ids)
            if panoptic_id != spec.VOID
        ]
        self._annotations.append(
            {"image_id": image_id, "file_name": f"{name}.png", "segments_info": segments_info}
        )

    def _segment_info(
        self, panoptic_id: int, inside: np.ndarray, prediction: Mapping[str, np.ndarray]
    ) -> JsonObject:
        columns, rows = (np.flatnonzero(inside.any(axis=axis)).tolist() for axis in (0, 1))
        return {
            "id": panoptic_id + 1,
            "category_id": (panoptic_id & 255) + 1,
            "iscrowd": 0,
            "area": int(inside.sum()),
            "bbox": [columns[0], rows[0], columns[-1] - columns[0] + 1, rows[-1] - rows[0] + 1],
            "score": round(float(prediction["confidence"][inside].mean()), 4),
        }

    def close(self) -> None:
        """Writes panoptic.json, if any image was added."""
        if self._images:
            categories = [
                {
                    "id": category_id,
                    "name": class_.name,
                    "isthing": int(class_.is_thing),
                    "color": class_.color,
                }
                for category_id, class_ in enumerate(self._classes, 1)
            ]
            content = {
                "images": self._images,
                "annotations": self._annotations,
                "categories": categories,
            }
            with self._outputs.replacing(self._folder / "panoptic.json") as temporary:
                files.write_json(temporary, content)
