"""The layouts of masks that tools and public data sets use give back what was written."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import writers
from helpers import noise, plain_data, save
from hypothesis import given, settings
from hypothesis import strategies as st
from writers import COLORS, HALF, NAMES, SIZE, TWO_IMAGES, ids, numbered, text

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import registry

LONG_NAMES = {"train": "training", "val": "validation"}


def read(root, **options):
    findings = Findings()
    dataset = registry.read(root, DatasetOptions(**options), findings)
    findings.raise_problems()
    return dataset, findings


def roboflow(root, splits):
    for split, name, image, boxes in numbered(splits):
        folder = root / {"val": "valid"}.get(split, split)
        lines = [f"{2 * index}, {class_name}" for index, class_name in enumerate(NAMES)]
        text(folder / "_classes.csv", ["Pixel Value, Class", *lines], end="\r\n")
        save(folder / f"{name}_mask_jpg.rf.0f.jpg", image)
        save(folder / f"{name}_mask_jpg.rf.0f_mask.png", 2 * ids(boxes))
    text(root / "README.roboflow.txt", ["Exported."])


def cvat_cityscapes(root, splits):
    lines = [f"{r} {g} {b} {name}" for name, (r, g, b) in zip(NAMES, COLORS)]
    text(root / "label_colors.txt", lines)
    for split, name, image, boxes in numbered(splits):
        subset = {"train": "default", "val": "Validation"}[split]
        save(root / "imgsFine/leftImg8bit" / subset / f"{name}_leftImg8bit.jpg", image)
        instances = 1000 * np.uint16(ids(boxes)) + writers.instances(boxes)
        maps = {"labelIds": ids(boxes), "instanceIds": instances, "color": COLORS[ids(boxes)]}
        for kind, values in maps.items():
            save(root / "gtFine" / subset / f"{name}_gtFine_{kind}.png", values)


def ade20k(root, splits):
    lines = [f"{index} \t0.1\t5\t1\t{name}, synonym" for index, name in enumerate(NAMES, 1)]
    text(root / "objectInfo150.txt", ["Idx\tRatio\tTrain\tVal\tName", *lines])
    text(root / "sceneCategories.txt", ["train_0 street"])
    for split, name, image, boxes in numbered(splits):
        save(root / "images" / LONG_NAMES[split] / f"{name}.jpg", image)
        save(root / "annotations" / LONG_NAMES[split] / f"{name}.png", ids(boxes) + 1)


def by_patterns(image_pattern, mask_pattern):
    """Returns a writer of the plain layout. With {class_name}, each class has its own masks."""

    def write(root, splits):
        text(root / "classes.txt", NAMES)
        for split, name, image, boxes in numbered(splits):
            fields = {"split": split, "long": LONG_NAMES[split], "name": name}
            save(root / image_pattern.format(**fields), image)
            if "class_name" not in mask_pattern:
                save(root / mask_pattern.format(**fields), ids(boxes))
                continue
            for index in {box[0] for box in boxes}:
                path = mask_pattern.format(**fields, class_name=NAMES[index].replace(" ", "_"))
                save(root / path, np.uint8(255 * (ids(boxes) == index)))

    return write


IMAGES = "{split}/images/{name}.png"
WRITERS = {
    "roboflow": roboflow,
    "cityscapes": cvat_cityscapes,
    "ade20k": ade20k,
    "plain img_dir": by_patterns("img_dir/{split}/{name}.png", "ann_dir/{split}/{name}.png"),
    "plain ending": by_patterns("images/{long}/{name}.png", "annotations/{long}/{name}_1stHO.png"),
    "plain endings": by_patterns("{long}/images/{name}_rgb.png", "{long}/gt/{name}.ah.png"),
    "plain class folder": by_patterns(IMAGES, "{split}/masks/{class_name}/{name}_mask.png"),
    "plain image folder": by_patterns(IMAGES, "{split}/masks/{name}/{class_name}.png"),
    "plain class suffix": by_patterns(IMAGES, "{split}/masks/{name}_mask-{class_name}.png"),
}
box_lists = st.lists(st.tuples(st.integers(1, 3), st.integers(2, 24)), min_size=1, max_size=4).map(
    lambda columns: [
        (index, 0, 8 * place, bottom, 8 * place + 5)
        for place, (index, bottom) in enumerate(columns)
    ]
)
data_sets = st.fixed_dictionaries(
    {split: st.lists(box_lists, min_size=1, max_size=3) for split in ("train", "val")}
)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=6)
@given(splits=data_sets)
def test_each_layout_gives_back_its_masks_without_a_warning(name, splits):
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[name](Path(folder), splits)
        dataset, findings = read(Path(folder))
        assert (dataset.format, findings.warnings) == (name.split()[0], [])
        assert [class_.name for class_ in dataset.classes] == NAMES
        for split, drawn in splits.items():
            loaded = [sample.label.load(SIZE).classes for sample in dataset.splits[split]]
            np.testing.assert_array_equal(loaded, [ids(boxes) for boxes in drawn])


def test_ade20k_zero_is_void(tmp_path):
    ade20k(tmp_path, TWO_IMAGES)
    save(tmp_path / "annotations/training/train_0.png", HALF)
    classes = read(tmp_path)[0].splits["train"][0].label.load(SIZE).classes
    assert (classes[0, 0], classes[-1, 0]) == (spec.NO_CLASS, 0)


def test_cvat_cityscapes_keeps_instances_and_joins_subsets(tmp_path):
    cvat_cityscapes(tmp_path, TWO_IMAGES)
    for parent in ("gtFine", "imgsFine/leftImg8bit"):
        (tmp_path / parent / "Validation").rename(tmp_path / parent / "night")
    first, second = read(tmp_path)[0].splits["train"]
    assert (first.name, second.name) == ("default/train_0", "night/val_0")
    expected = writers.instances(TWO_IMAGES["train"][0])
    np.testing.assert_array_equal(first.label.load(SIZE).instances, expected)


def test_roboflow_splits_must_agree_on_the_classes(tmp_path):
    roboflow(tmp_path, TWO_IMAGES)
    assert len(read(tmp_path / "valid")[0].splits["train"]) == 1
    text(tmp_path / "valid/_classes.csv", ["Pixel Value, Class", "0, background", "2, other"])
    with pytest.raises(errors.InputError, match="line 3 calls the value 2 'other'"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("listed", "uncovered", "names", "outside"),
    [
        (["crop", "mask"], "background", ["background", "crop", "mask"], 0),
        (["soil", "crop", "mask"], "background", ["soil", "crop", "mask"], 0),
        (["crop", "mask", "background"], "background", ["crop", "mask", "background"], 2),
        (["crop", "mask"], "void", ["crop", "mask"], spec.NO_CLASS),
    ],
)
def test_what_lies_outside_the_masks_of_single_classes(listed, uncovered, names, outside, tmp_path):
    text(tmp_path / "classes.txt", listed)
    save(tmp_path / "images/a.png", noise(0))
    save(tmp_path / "masks/a_crop.png", ids([(255, 0, 0, 5, 5)]))
    save(tmp_path / "masks/a_mask.png", ids([(255, 10, 0, 15, 5)]))
    dataset, _ = read(tmp_path, uncovered=uncovered)
    classes = dataset.splits["train"][0].label.load(SIZE).classes
    assert [class_.name for class_ in dataset.classes] == names
    assert (names[classes[0, 0]], names[classes[10, 0]], classes[20, 0]) == (
        "crop",
        "mask",
        outside,
    )


def drive(root):
    text(root / "classes.txt", ["background", "vessel"])
    rows, columns = np.indices(SIZE)
    disc = np.uint8(255 * (np.hypot(rows - 11.5, columns - 15.5) < 12))
    for number, split in enumerate(["training", "training", "test"], 21):
        save(root / split / f"images/{number}_{split}.tif", noise(number))
        save(root / split / f"mask/{number}_{split}_mask.gif", disc)
        if split == "training":
            save(root / split / f"1st_manual/{number}_manual1.gif", HALF * 255)


def test_a_field_of_view_beside_the_labels_needs_a_choice(tmp_path):
    drive(tmp_path)
    with pytest.raises(errors.InputError, match=r"1st_manual, mask\..*dataset.mask_folder"):
        read(tmp_path)
    with pytest.raises(errors.InputError, match="Did you mean '1st_manual'"):
        read(tmp_path, mask_folder="1st_manul")
    dataset, _ = read(tmp_path, mask_folder="1st_manual")
    labels = [sample.label.path.name for sample in dataset.splits["train"]]
    assert labels == ["21_manual1.gif", "22_manual1.gif"]
    assert dataset.splits["test"][0].label is None


@pytest.mark.parametrize("name", ["mask", "labels"])
def test_a_field_of_view_alone_is_refused_until_it_is_named(name, tmp_path):
    drive(tmp_path)
    (tmp_path / "training/1st_manual").rename(tmp_path / ".elsewhere")
    for folder in list(tmp_path.glob("*/mask")):
        folder.rename(folder.with_name(name))
    with pytest.raises(errors.InputError, match="field of view.*dataset.mask_folder"):
        read(tmp_path)
    assert read(tmp_path, mask_folder=name)[1].warnings == []


@pytest.mark.parametrize("has_class_list", [True, False])
def test_label_studios_brush_files_point_to_its_json(has_class_list, tmp_path):
    if has_class_list:
        text(tmp_path / "classes.txt", NAMES)
    save(tmp_path / "images/a.png", noise(0))
    save(tmp_path / "masks/task-1-annotation-1-by-1-tag-leaf-0.png", HALF * 255)
    with pytest.raises(errors.InputError, match="Label Studio.*as JSON"):
        read(tmp_path)


def test_a_second_annotator_is_named_and_not_used(tmp_path):
    text(tmp_path / "classes.txt", ["background", "vessel"])
    save(tmp_path / "images/01.png", noise(0))
    for number in (1, 2):
        save(tmp_path / f"annotations/01_manual{number}.png", HALF)
    dataset, findings = read(tmp_path)
    assert dataset.splits["train"][0].label.path.name == "01_manual1.png"
    assert "01_manual2.png (it is a second annotator's)" in findings.notes[-1]


def test_frames_are_not_paired_across_numbers(tmp_path):
    text(tmp_path / "classes.txt", ["background", "vessel"])
    save(tmp_path / "images/frame_1.png", noise(0))
    save(tmp_path / "labels/frame_2.png", HALF)
    with pytest.raises(errors.InputError, match="a label with no image"):
        read(tmp_path)


def test_previews_beside_the_masks_change_nothing(tmp_path):
    for path in plain_data(tmp_path).glob("*/labels"):
        path.rename(path.with_name("masks"))
    save(tmp_path / "train/labels_color/train0.png", COLORS[HALF])
    assert read(tmp_path)[0].splits["train"][0].label.path.parent.name == "masks"
