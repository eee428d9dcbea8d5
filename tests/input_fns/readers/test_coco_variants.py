"""COCO files as Roboflow, CVAT, Label Studio and people's own scripts write them."""

import json

import gin
import numpy as np
import pytest
import writers
from helpers import labels_of, noise, prepared, read_json, save
from writers import TWO_IMAGES, read_back

from naive_student.base import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.labels import shapes

TRAIN, VAL = "annotations/instances_train.json", "annotations/instances_val.json"
EXPECTED = writers.ids(TWO_IMAGES["train"][0])


@pytest.fixture
def root(tmp_path):
    writers.coco(tmp_path, TWO_IMAGES)
    return tmp_path


def edit(path, change):
    content = read_json(path)
    change(content)
    path.write_text(json.dumps(content))


def add_annotation(root, **fields):
    annotation = {"id": 77, "image_id": 0, "category_id": 30, **fields}
    edit(root / TRAIN, lambda content: content["annotations"].insert(0, annotation))


def test_the_key_of_a_label_is_that_of_its_values_in_the_file(root):
    stored = [annotation["segmentation"] for annotation in read_json(root / TRAIN)["annotations"]]
    outlines = shapes.Shape(1, 1, stored[0]), shapes.Shape(2, 2, stored[1])
    key = files.digest_of(outlines, "_draw_coco", 0, writers.SIZE)
    assert read_back(root).splits["train"][0].label.key() == key


@pytest.mark.parametrize("seed", range(8))
def test_every_spelling_of_polygons_and_sizes_gives_the_same_mask(seed, root):
    random = np.random.RandomState(seed)
    boxes = [(1 + n, *random.randint(0, 4, 2) + [8 * n, 0], 8 * n + 7, 30) for n in range(3)]
    spellings = (
        lambda pairs: pairs,
        lambda pairs: [pairs],
        lambda pairs: np.ravel(pairs).tolist(),
        lambda pairs: [np.ravel(pairs).astype(str).tolist(), [1, 2]],
    )
    annotations = [
        {
            "image_id": 0,
            "category_id": 10 * box[0],
            "segmentation": spellings[random.randint(4)](np.array(writers.corners(box)).tolist()),
        }
        for box in boxes
    ]
    size = [{}, {"height": -1, "width": -1}, {"height": None, "width": None}, {"height": 24}]
    image = {"id": 0, "file_name": "train_0.png", **size[seed % 4]}
    edit(root / TRAIN, lambda content: content.update(annotations=annotations, images=[image]))
    data, findings = prepared(root)
    np.testing.assert_array_equal(labels_of(data.train[0]), writers.ids(boxes))
    assert not [warning for warning in findings.warnings if "annotation" in warning]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"segmentation": []},
        {"segmentation": [[]]},
        {"segmentation": [[20, 2, 10, 8]]},
        {"segmentation": [[20, 2, 21, 3]]},
        {"segmentation": [[20, 2, 30, 2, 30, 10, 20]]},
        {"segmentation": [[20, 2, 30, 2, 30, None]]},
        {"segmentation": [[20, 2, 30, 2, 30, 1e12]]},
        {"segmentation": {"size": [24, 32], "counts": [5, 5]}},
        {"segmentation": {"size": [2, 5], "counts": [5, 5]}},
        {"segmentation": {"size": [24, 32], "counts": "not runs"}},
    ],
)
def test_the_box_of_an_odd_annotation_is_void(fields, root):
    add_annotation(root, bbox=[20, 2, 10, 8], **fields)
    data, findings = prepared(root)
    expected = EXPECTED.copy()
    expected[2:10, 20:30] = spec.VOID
    np.testing.assert_array_equal(labels_of(data.train[0]), expected)
    assert f"void: 1 (annotation 77 of train_0.png in {root / TRAIN})" in findings.warnings[0]


@pytest.mark.parametrize("box", [{}, {"bbox": [1, 2, 2, 2]}])
def test_a_stray_click_is_left_out(box, root):
    add_annotation(root, segmentation=[[1, 2, 3, 4]], **box)
    data, findings = prepared(root)
    np.testing.assert_array_equal(labels_of(data.train[0]), EXPECTED)
    assert "left out: 1 (annotation 77" in findings.warnings[0]


@pytest.mark.parametrize("segmentation", [None, {"size": [24, 32], "counts": [5, 5]}])
def test_an_unreadable_object_without_a_box_is_not_learnt_as_background(segmentation, root):
    add_annotation(root, segmentation=segmentation)
    data, findings = prepared(root)
    np.testing.assert_array_equal(labels_of(data.train[0]), np.where(EXPECTED, EXPECTED, spec.VOID))
    assert spec.VOID not in labels_of(data.val[0])
    assert "their image void: 1 (annotation 77" in findings.warnings[0]


def test_polygons_in_fractions_are_scaled(root):
    box = 1, 6, 8, 12, 16
    outline = (np.array(writers.corners(box)) / writers.SIZE[::-1]).ravel().tolist()
    annotations = [{"image_id": 0, "category_id": 10, "segmentation": [outline]}]
    edit(root / TRAIN, lambda content: content.update(annotations=annotations))
    np.testing.assert_array_equal(labels_of(prepared(root)[0].train[0]), writers.ids([box]))


@pytest.mark.parametrize("has_drawn", [True, False])
def test_of_an_images_two_annotators_the_last_who_drew_counts(has_drawn, root):
    edit(root / TRAIN, lambda content: content["images"].append({**content["images"][0], "id": 9}))
    box = 3, 6, 8, 12, 16
    if has_drawn:
        add_annotation(root, image_id=9, segmentation=writers.corners(box))
    data, findings = prepared(root)
    (record,) = data.train
    np.testing.assert_array_equal(labels_of(record), writers.ids([box]) if has_drawn else EXPECTED)
    assert "more than once" in findings.warnings[0]


@pytest.mark.parametrize("box", [{}, {"segmentation": []}])
@pytest.mark.parametrize("names", [[VAL], [TRAIN, VAL]])
def test_a_file_of_only_boxes_is_refused(box, names, root):
    for name in names:
        image_id = read_json(root / name)["images"][0]["id"]
        boxes = [{"image_id": image_id, "category_id": 10, "bbox": [1, 1, 5, 5], **box}]
        edit(root / name, lambda content, boxes=boxes: content.update(annotations=boxes))
    with pytest.raises(errors.InputError, match=r"instances_val.json has .*boxes"):
        read_back(root)


@pytest.mark.parametrize(
    ("project", "is_used", "names"),
    [
        ("garden", False, writers.NAMES),
        ("garden", True, ["background", "garden", *writers.NAMES[1:]]),
        ("no", False, ["background", "no", *writers.NAMES[1:3]]),
    ],
)
def test_roboflows_project_is_a_class_only_if_it_is_used(project, is_used, names, root):
    def add_project(content):
        for category in content["categories"]:
            category["supercategory"] = project
        content["categories"].append({"id": 0, "name": project, "supercategory": "none"})

    edit(root / TRAIN, add_project)
    edit(root / VAL, add_project)
    if is_used:
        edit(root / VAL, lambda content: content["annotations"][0].update(category_id=0))
    assert [class_.name for class_ in read_back(root).classes] == names


@pytest.mark.parametrize("name", ["coco", "coco_panoptic"])
def test_crowds_are_instances_if_most_objects_are_crowds(name, tmp_path):
    def mark_as_crowds(count):
        def change(content):
            objects = content["annotations"][0].get("segments_info", content["annotations"])
            for entry in objects[-count:]:
                entry["iscrowd"] = 1

        edit(next(tmp_path.glob("annotations/*_train.json")), change)
        data, findings = prepared(tmp_path)
        return sum(data.train[0].instance_counts), "dataset.crowds" in " ".join(findings.notes)

    writers.FORMATS[name](tmp_path, TWO_IMAGES)
    assert mark_as_crowds(1) == (1, False)
    assert mark_as_crowds(2) == (2, True)
    gin.parse_config("dataset.crowds = 'instances'")
    assert mark_as_crowds(2) == (2, False)
    gin.parse_config("dataset.crowds = 'crowds'")
    assert mark_as_crowds(2) == (0, False)


def test_even_one_of_cvats_brush_masks_is_an_instance(root):
    marks = {"iscrowd": 1, "attributes": {"occluded": False}}
    edit(root / TRAIN, lambda content: content["annotations"][1].update(marks))
    assert sum(prepared(root)[0].train[0].instance_counts) == 2


@pytest.mark.parametrize("place", ["val/annotations/labels.json", "annotations/val/labels.json"])
def test_a_split_one_folder_deeper_is_read(place, root):
    (root / place).parent.mkdir()
    (root / VAL).rename(root / place)
    assert [sample.name for sample in read_back(root).splits["val"]] == ["val_0"]


def test_every_json_file_is_accounted_for(root):
    others = {
        "captions_val.json": {"images": [], "annotations": [{"caption": "A cat."}]},
        "person_keypoints_val.json": read_json(root / VAL),
        "boxes_test.json": {"images": [], "annotations": [{"bbox": [0, 0, 1, 1]}]},
    }
    for name, content in others.items():
        (root / "annotations" / name).write_text(json.dumps(content))
    dataset = read_back(root)
    assert set(dataset.other_files) == {root / TRAIN, root / VAL}
    assert {path.name: reason for path, reason in dataset.skipped.items()} == {
        "captions_val.json": "it has no annotations with 'segmentation'",
        "person_keypoints_val.json": "it holds keypoints",
        "boxes_test.json": "it has only boxes",
    }


def test_images_of_one_name_are_told_apart_by_their_folders(root):
    paths = [save(root / "clips" / str(n) / "frame.png", noise(n)) for n in range(3)]
    entries = [{"id": n, "file_name": f"{n}\\frame.png"} for n in range(3)]
    edit(root / TRAIN, lambda content: content.update(images=entries))
    gin.parse_config("dataset.unannotated = 'empty'")
    assert [sample.image for sample in read_back(root).splits["train"]] == paths
    edit(root / TRAIN, lambda content: content["images"][0].update(file_name="frame.png"))
    with pytest.raises(errors.InputError, match="which could be"):
        read_back(root)
