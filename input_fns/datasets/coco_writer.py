"""Gives a panoptic model's predictions, with their images, as a COCO panoptic data set."""

import functools
import json
from pathlib import Path
from typing import List, Mapping, Optional, Sequence, Tuple

import numpy as np

from naive_student.input_fns import spec
from naive_student.input_fns.formats import segments
from naive_student.input_fns.media import images
from naive_student.migrations import JsonObject
from naive_student.output_folders import Files, copy_of

INDEX = "coco/panoptic.json"


def image_files(
    name: str,
    pixels: np.ndarray,
    original: Optional[Path],
    prediction: Mapping[str, np.ndarray],
    classes: Sequence[spec.Class],
) -> Tuple[Files, JsonObject]:
    """Returns an image with its PNG of segment ids, and its row for `index`.

    Args:
      name: The sample's name, without an extension.
      pixels: uint8 RGB [H, W, 3].
      original: A file to copy in their place.
      prediction: 'labels', 'instances' and 'confidence', each [h, w]. They are enlarged to [H, W].
      classes: The model's.
    """
    ids, size = segments.pack(prediction, classes), (pixels.shape[0], pixels.shape[1])

    def write_ids(path: Path) -> None:
        # COCO's void is 0, and its ids are spread over the three channels, red lowest.
        coco_ids = np.where(ids == spec.VOID, 0, ids + 1)
        channels = np.dstack([coco_ids & 255, coco_ids >> 8 & 255, coco_ids >> 16]).astype(np.uint8)
        images.write(path, images.resize_labels(channels, size), "PNG")

    file_name = name + (original.suffix if original else ".jpg")
    as_jpeg = functools.partial(images.write, image=pixels, file_format="JPEG", quality=95)
    files: Files = {
        f"coco/images/{file_name}": copy_of(original) if original else as_jpeg,
        f"coco/panoptic/{name}.png": write_ids,
    }
    info = _segments_info(ids, prediction["confidence"], size)
    return files, {
        "image": {"id": 0, "file_name": file_name, "height": size[0], "width": size[1]},
        "annotation": {"image_id": 0, "file_name": f"{name}.png", "segments_info": info},
    }


def _segments_info(ids: np.ndarray, confidence: np.ndarray, size: spec.Size) -> List[JsonObject]:
    """Measures each segment as it is at `size`, without enlarging it."""
    # For each row and each column of the image, the one of the map that it shows.
    row_of, column_of = (
        images.resize_labels(np.arange(own)[:, None], (full, 1))[:, 0]
        for own, full in zip(ids.shape, size)
    )
    pixel_areas = np.outer(np.bincount(row_of), np.bincount(column_of))
    listed = []
    for panoptic_id in np.unique(ids[ids != spec.VOID]).tolist():
        inside = ids == panoptic_id
        top, bottom = np.flatnonzero(inside.any(axis=1)[row_of])[[0, -1]].tolist()
        left, right = np.flatnonzero(inside.any(axis=0)[column_of])[[0, -1]].tolist()
        listed.append(
            {
                "id": panoptic_id + 1,
                "category_id": (panoptic_id & 255) + 1,
                "iscrowd": 0,
                "area": int(pixel_areas[inside].sum()),
                "bbox": [left, top, right - left + 1, bottom - top + 1],
                "score": round(float(confidence[inside].mean()), 4),
            }
        )
    return listed


def index(rows: Sequence[JsonObject], classes: Sequence[spec.Class]) -> Files:
    """Returns panoptic.json, which numbers the images."""
    numbered = list(enumerate(rows, 1))
    content = {
        "images": [{**row["image"], "id": number} for number, row in numbered],
        "annotations": [{**row["annotation"], "image_id": number} for number, row in numbered],
        "categories": [
            {"id": number, "name": each.name, "isthing": int(each.is_thing), "color": each.color}
            for number, each in enumerate(classes, 1)
        ],
    }
    return {INDEX: json.dumps(content, indent=1) + "\n" if rows else None}
