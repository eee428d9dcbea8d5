"""Writes images and their segments as a COCO panoptic data set, which `readers` can read back."""

import shutil
from pathlib import Path
from typing import Any, Dict, List, Mapping, Sequence, Union

import numpy as np

from naive_student import files
from naive_student.input_fns import spec
from naive_student.input_fns.formats import segments
from naive_student.input_fns.media import images
from naive_student.output_folders import OutputFolder


class CocoWriter:
    """Fills coco/ with images/, panoptic/ and, on `close`, panoptic.json."""

    def __init__(self, outputs: OutputFolder, classes: Sequence[spec.Class]) -> None:
        self._outputs = outputs
        self._folder = outputs.path / "coco"
        self._classes = classes
        self._images: List[Dict[str, Any]] = []
        self._annotations: List[Dict[str, Any]] = []

    def add(
        self, name: str, image: Union[Path, np.ndarray], prediction: Mapping[str, np.ndarray]
    ) -> None:
        """Takes the image as a file to copy or as pixels, and a panoptic model's prediction."""
        file_name = name + (image.suffix if isinstance(image, Path) else ".jpg")
        with self._outputs.replacing(self._folder / "images" / file_name, False) as temporary:
            if isinstance(image, Path):
                shutil.copyfile(image, temporary)
            else:
                images.write(temporary, image, "JPEG", quality=95)
        ids = segments.pack(prediction, self._classes)
        # COCO's void is 0, and its ids are spread over the three channels, red lowest.
        stored = np.where(ids == spec.VOID, 0, ids + 1)
        channels = np.dstack([stored & 255, stored >> 8 & 255, stored >> 16]).astype(np.uint8)
        with self._outputs.replacing(self._folder / "panoptic" / f"{name}.png", False) as temporary:
            images.write(temporary, channels, "PNG")
        number, (height, width) = len(self._images) + 1, ids.shape
        self._images.append(
            {"id": number, "file_name": file_name, "height": height, "width": width}
        )
        found = [
            self._segment(int(value), ids == value, prediction)
            for value in np.unique(ids)
            if value != spec.VOID
        ]
        self._annotations.append(
            {"image_id": number, "file_name": f"{name}.png", "segments_info": found}
        )

    def _segment(
        self, value: int, inside: np.ndarray, prediction: Mapping[str, np.ndarray]
    ) -> Dict[str, Any]:
        columns, rows = (np.flatnonzero(inside.any(axis=axis)).tolist() for axis in (0, 1))
        return {
            "id": value + 1,
            "category_id": (value & 255) + 1,
            "iscrowd": 0,
            "area": int(inside.sum()),
            "bbox": [columns[0], rows[0], columns[-1] - columns[0] + 1, rows[-1] - rows[0] + 1],
            "score": round(float(prediction["confidence"][inside].mean()), 4),
        }

    def close(self) -> None:
        if self._images:
            categories = [
                {
                    "id": number,
                    "name": entry.name,
                    "isthing": int(entry.is_thing),
                    "color": entry.color,
                }
                for number, entry in enumerate(self._classes, 1)
            ]
            content = {
                "images": self._images,
                "annotations": self._annotations,
                "categories": categories,
            }
            with self._outputs.replacing(self._folder / "panoptic.json") as temporary:
                files.write_json(temporary, content)
