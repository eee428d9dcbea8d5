"""The readers on files from the real tools and data sets."""

import json
from pathlib import Path

import numpy as np
import PIL
import pytest
from helpers import cli, read_json
from PIL import Image
from pycocotools.coco import COCO
from writers import read_back

from naive_student.input_fns import spec
from naive_student.input_fns.media import images


def loaded(root):
    return {
        sample.image.stem: sample.label.load(images.read(sample.image).shape[:2])
        for sample in read_back(root).splits["train"]
    }


@pytest.mark.parametrize(
    ("place", "kind", "labeled"),
    [
        ("camvid_rgb", "camvid", 3),
        ("pascal_voc", "voc", 3),
        ("coco_instances/instances.json", "coco", 2),
        ("coco_panoptic", "coco_panoptic", 2),
        ("yolo_seg", "yolo", 2),
        ("labelme/semantic_segmentation", "labelme", 3),
        ("labelme/instance_segmentation/data_dataset_voc", "voc", 3),
        ("labelme/instance_segmentation/data_dataset_coco", "coco", 3),
        ("labelme/tutorial", "labelme", 1),
        ("labelme/primitives", "labelme", 1),
        ("layouts/cityscapes_dataset/dataset", "cityscapes", 4),
        ("layouts/cityscapes_dataset/train_dataset", "cityscapes", 4),
    ],
)
def test_the_real_samples_are_read(place, kind, labeled, real_data):
    report = json.loads(cli("check", f"--data_dir={real_data}/formats/{place}", "--json").ok())
    assert report["format"] == kind
    assert sum(split["labeled"] for split in report["splits"].values()) == labeled
    assert sum(report["splits"]["train"]["pixels"].values()) > 0


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("coco_instances/instances_with_binary_mask.json", "000000374545.jpg"),
        ("layouts/mapillary_vistas_dataset", "no layout that we know"),
        ("layouts/kitti_dataset/kitti_segmentation", "no layout that we know"),
    ],
)
def test_the_real_samples_that_cannot_be_read_say_why(place, message, real_data):
    cli("check", f"--data_dir={real_data}/formats/{place}").refused(message)


@pytest.mark.parametrize("example", ["semantic_segmentation", "instance_segmentation"])
def test_our_masks_match_labelmes_own(example, real_data):
    root = real_data / "formats/labelme" / example
    for name, label in loaded(root).items():
        expected = np.asarray(
            Image.open(root / "data_dataset_voc/SegmentationClass" / f"{name}.png")
        )
        # labelme draws with Pillow, whose later releases fill a corner differently.
        assert (label.classes.astype(np.uint8) != expected).sum() <= (PIL.__version__[:2] != "9.")


def test_our_masks_match_pycocotools_and_the_yolo_copy(real_data):
    path = real_data / "formats/coco_instances/instances.json"
    reference, from_yolo, names = (
        COCO(str(path)),
        loaded(real_data / "formats/yolo_seg"),
        read_back(path).classes,
    )
    labels = loaded(path)
    for image in reference.imgs.values():
        label = labels[Path(image["file_name"]).stem]
        annotations = reference.imgToAnns[image["id"]]
        masks = np.array([reference.annToMask(annotation) for annotation in annotations], bool)
        np.testing.assert_array_equal(label.classes > 0, masks.any(axis=0))
        for mask, annotation in zip(masks, annotations):
            alone = label.classes[mask & (masks.sum(axis=0) == 1)]
            assert {names[index].name for index in np.unique(alone)} == {
                reference.cats[annotation["category_id"]]["name"]
            }
        np.testing.assert_array_equal(
            from_yolo[Path(image["file_name"]).stem].classes, label.classes
        )


def test_real_panoptic_segments_have_their_declared_areas(real_data):
    root = real_data / "formats/coco_panoptic"
    labels = loaded(root)
    things = tuple(i for i, class_ in enumerate(read_back(root).classes) if class_.is_thing)
    content = read_json(root / "panoptic_examples.json")
    index_of = {
        category_id: index
        for index, category_id in enumerate(sorted(entry["id"] for entry in content["categories"]))
    }
    for annotation in content["annotations"]:
        label, segments = labels[Path(annotation["file_name"]).stem], annotation["segments_info"]
        areas = [
            s["area"] for s in segments if index_of[s["category_id"]] in things and not s["iscrowd"]
        ]
        assert np.bincount(label.instances.ravel())[1:].tolist() == areas
        assert np.count_nonzero(label.classes != spec.NO_CLASS) == sum(s["area"] for s in segments)
