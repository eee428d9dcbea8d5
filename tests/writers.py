"""Writes one data set in every format and spelling.

A data set is a list of images, each a list of boxes (class, top, left, bottom, right) that do not
overlap, on class 0. Every format can hold such boxes exactly.
"""

import base64
import io
import json

import numpy as np
from helpers import noise, save
from PIL import Image
from pycocotools import mask as coco_mask

from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import encoding
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import registry

SIZE = (24, 32)
NAMES = ["background", "traffic light", "café", "no"]
COLORS = np.array([(10, 20, 30), (250, 170, 30), (107, 142, 35), (220, 20, 60)], np.uint8)
CITYSCAPES = {"road": 7, "person": 24, "car": 26, "bus": 28}
# A small data set, and a mask of two classes.
TWO_IMAGES = {"train": [[(1, 0, 0, 5, 5), (2, 12, 0, 20, 9)]], "val": [[(3, 0, 0, 5, 5)]]}
HALF = np.repeat(np.uint8([0, 1]), 12)[:, None].repeat(32, 1)


def ids(boxes):
    mask = np.zeros(SIZE, np.uint8)
    for index, top, left, bottom, right in boxes:
        mask[top:bottom, left:right] = index
    return mask


def instances(boxes):
    return ids([(number, *box[1:]) for number, box in enumerate(boxes, 1)])


def corners(box, inset=0):
    _, top, left, bottom, right = box
    return [
        [left, top],
        [right - inset, top],
        [right - inset, bottom - inset],
        [left, bottom - inset],
    ]


def paletted(mask, colors):
    image = Image.fromarray(mask)
    image.putpalette(colors.tobytes())
    return image


ENCODINGS = {
    "grey": lambda mask: mask,
    "palette": lambda mask: paletted(mask, COLORS),
    "palette in another order": lambda mask: paletted(3 - mask, COLORS[::-1]),
    "16-bit": lambda mask: mask.astype(np.uint16),
    "grey three times": lambda mask: np.dstack([mask] * 3),
    "grey with alpha": lambda mask: np.dstack([mask, np.full_like(mask, 255)]),
    "rgb": lambda mask: COLORS[mask],
    "rgba": lambda mask: np.dstack([COLORS[mask], np.full_like(mask, 255)]),
}


def text(path, lines, start="", end="\n", encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((start + "".join(line + end for line in lines)).encode(encoding))


def numbered(splits):
    """Yields (split, name, image, boxes)."""
    for split, box_lists in splits.items():
        split_index = ["train", "val", "test"].index(split)
        for number, boxes in enumerate(box_lists):
            yield split, f"{split}_{number}", noise(100 * split_index + number), boxes


def plain(
    root,
    splits,
    encodings=("grey",),
    val="val",
    images="images",
    labels="labels",
    suffix="",
    **style,
):
    lines = [f"{name} #{bytes(color).hex()}" for name, color in zip(NAMES, COLORS)]
    text(root / "classes.txt", lines, **style)
    for count, (split, name, image, boxes) in enumerate(numbered(splits)):
        folder = root / (val if split == "val" else split)
        # The same file name in each subfolder.
        save(folder / images / name / "é [1].PNG", image)
        encode = ENCODINGS[encodings[count % len(encodings)]]
        save(folder / labels / name / f"é [1]{suffix}.png", encode(ids(boxes)))
        for clutter in (folder / images / ".DS_Store", folder / labels / name / "._é [1].png"):
            clutter.write_bytes(b"\0\5\26\7")


def camvid(root, splits):
    text(
        root / "label_colors.txt",
        [f"{r} {g} {b}\t{name}" for name, (r, g, b) in zip(NAMES, COLORS)],
    )
    for split, name, image, boxes in numbered(splits):
        save(root / split / f"{name}.png", image)
        save(root / f"{split}_labels" / f"{name}_L.png", COLORS[ids(boxes)])


def cvat(root, splits):
    lines = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in zip(NAMES, COLORS)]
    text(root / "labelmap.txt", ["# label:color_rgb:parts:actions", *lines])
    for _, name, image, boxes in numbered(splits):
        save(root / "JPEGImages" / f"{name}.png", image)
        save(root / "SegmentationClass" / f"{name}.png", COLORS[ids(boxes)])
        save(root / "SegmentationObject" / f"{name}.png", instances(boxes))
    for split in splits:
        names = [name for other, name, _, _ in numbered(splits) if other == split]
        text(root / "ImageSets/Segmentation" / f"{split}.txt", names)


def cityscapes(root, splits):
    label_ids = np.array(list(CITYSCAPES.values()), np.uint16)
    for split, name, image, boxes in numbered(splits):
        save(root / "leftImg8bit" / split / "town" / f"{name}_leftImg8bit.png", image)
        classes, numbers = label_ids[ids(boxes)], instances(boxes)
        stem = root / "gtFine" / split / "town" / f"{name}_gtFine"
        save(stem.with_name(f"{stem.name}_labelIds.png"), classes.astype(np.uint8))
        save(
            stem.with_name(f"{stem.name}_instanceIds.png"),
            np.where(numbers, 1000 * classes + numbers, classes),
        )


def _coco_files(root, splits, prefix, categories, annotate):
    for split in splits:
        content = {"images": [], "annotations": [], "categories": categories}
        path = root / "annotations" / f"{prefix}_{split}.json"
        for image_id, (other, name, image, boxes) in enumerate(numbered(splits)):
            if other == split:
                save(root / split / f"{name}.png", image)
                content["images"].append(
                    {"id": image_id, "file_name": f"{name}.png", "height": 24, "width": 32}
                )
                content["annotations"] += [
                    {"image_id": image_id, **fields} for fields in annotate(path, name, boxes)
                ]
        text(path, [json.dumps(content)])


def coco(root, splits):
    def segmentation(number, box):
        inside = np.asfortranarray(ids([(1, *box[1:])]))
        if number % 3 == 0:
            return [np.ravel(corners(box)).tolist()]
        if number % 3 == 1:
            return {"size": SIZE, "counts": coco_mask.encode(inside)["counts"].decode()}
        edges = np.flatnonzero(np.diff(inside.ravel("F"), prepend=0))
        return {"size": SIZE, "counts": np.diff([0, *edges, inside.size]).tolist()}

    def annotate(path, name, boxes):
        return [
            {"category_id": 10 * box[0], "segmentation": segmentation(n, box)}
            for n, box in enumerate(boxes)
        ]

    categories = [{"id": 10 * index, "name": name} for index, name in enumerate(NAMES) if index]
    _coco_files(root, splits, "instances", categories, annotate)


def coco_panoptic(root, splits):
    def annotate(path, name, boxes):
        numbers = instances(boxes)
        save(
            path.with_suffix("") / f"{name}.png", np.dstack([numbers, 0 * numbers + 1, 0 * numbers])
        )
        segments = [
            {"id": 256 + n, "category_id": box[0] + 1} for n, box in enumerate([(0,), *boxes])
        ]
        return [{"file_name": f"{name}.png", "segments_info": segments}]

    categories = [
        {"id": index + 1, "name": name, "isthing": int(index > 0)}
        for index, name in enumerate(NAMES)
    ]
    _coco_files(root, splits, "panoptic", categories, annotate)


def labelme(root, splits, embedded=False):
    text(root / "labels.txt", ["__ignore__", *NAMES])
    for split, name, image, boxes in numbered(splits):
        shapes = [
            {"label": NAMES[box[0]], "points": corners(box, 1), "shape_type": "polygon"}
            for box in boxes
        ]
        for shape in shapes[::2]:
            shape.update(points=shape["points"][::2], shape_type="rectangle")
        content = {
            "shapes": shapes,
            "imagePath": f"{name}.png",
            "imageHeight": 24,
            "imageWidth": 32,
        }
        if embedded:
            stream = io.BytesIO()
            Image.fromarray(image).save(stream, "PNG")
            content["imageData"] = base64.b64encode(stream.getvalue()).decode()
        else:
            save(root / split / f"{name}.png", image)
        text(root / split / f"{name}.json", [json.dumps(content)])


def yolo(root, splits):
    names = [f"  {index}: {name}" for index, name in enumerate(NAMES[1:])]
    text(
        root / "data.yaml", [*(f"{split}: ../{split}/images" for split in splits), "names:", *names]
    )
    for split, name, image, boxes in numbered(splits):
        save(root / split / "images" / f"{name}.png", image)
        lines = [
            " ".join(map(str, [box[0] - 1, *(np.array(corners(box)) / SIZE[::-1]).ravel()]))
            for box in boxes
        ]
        text(root / split / "labels" / f"{name}.txt", lines)


FORMATS = {
    "camvid": camvid,
    "voc": cvat,
    "cityscapes": cityscapes,
    "coco": coco,
    "coco_panoptic": coco_panoptic,
    "labelme": labelme,
    "labelme embedded": lambda root, splits: labelme(root, splits, embedded=True),
    "yolo": yolo,
}


def film(path, seeds, fps=10, size=(48, 64)):
    """Writes a video whose frames are `noise` of the seeds."""
    with encoding.writing(path, size, fps) as add_frame:
        for seed in seeds:
            add_frame(noise(seed, size))
    return path


def read_back(root):
    """Returns a data set as its reader gives it."""
    findings = Findings()
    dataset = registry.read(root, DatasetOptions(), findings)
    findings.raise_problems()
    return dataset
