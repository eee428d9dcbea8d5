"""PQ equals cityscapesscripts', and AP equals pycocotools'."""

import numpy as np
import pytest
from cityscapesscripts.evaluation import evalPanopticSemanticLabeling as cityscapes
from helpers import read_json, save
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from naive_student.estimators.tasks.panoptic import Panoptic
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, segments
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import registry

CLASSES = [entry._replace(is_thing=entry.name > "b") for entry in class_lists.named("abcde")]


def is_crowd(value, classes):
    return int(value < 256 and classes[value].is_thing)


def present(ids):
    return [int(value) for value in np.unique(ids) if value != spec.VOID]


def score_of(image_number, value):
    return np.random.RandomState([image_number, value]).uniform(0.1, 1)


def metrics_of(pairs, classes):
    task = Panoptic()
    total = task.empty_tally(classes)
    for number, (truth, ids) in enumerate(pairs):
        confidence = sum(score_of(number, value) * (ids == value) for value in np.unique(ids))
        prediction = {
            "labels": segments.classes_of(ids),
            "instances": segments.instances_of(ids),
            "confidence": confidence,
        }
        total += task.tally(prediction, truth, classes)
    return task.metrics(total, classes)


def annotation(path, ids, classes):
    stored = np.where(ids == spec.VOID, 0, ids + 1)
    save(path, np.dstack([stored & 255, stored >> 8 & 255, stored >> 16]).astype(np.uint8))
    segments_info = [
        {
            "id": value + 1,
            "category_id": value & 255,
            "iscrowd": is_crowd(value, classes),
            "area": (ids == value).sum(),
        }
        for value in present(ids)
    ]
    return {"image_id": 0, "file_name": str(path), "segments_info": segments_info}


def assert_pq_is_the_references(metrics, annotations, folders, categories):
    counts = cityscapes.pq_compute_single_core(0, annotations, *folders, categories)
    expected = cityscapes.average_pq(counts, categories)
    for suffix, group in (("", "All"), ("_things", "Things"), ("_stuff", "Stuff")):
        for name in ("pq", "sq", "rq"):
            assert metrics[name + suffix] == pytest.approx(expected[group][name], abs=1e-9)
    by_class = [expected["per_class"][key]["pq"] for key in sorted(categories)]
    assert [value or 0 for value in metrics["class_pq"].values()] == pytest.approx(
        by_class, abs=1e-9
    )


def reference_ap(pairs, classes):
    def listed(side):
        return [
            {
                "image_id": number,
                "category_id": value & 255,
                "segmentation": coco_mask.encode(np.asfortranarray(pair[side] == value, np.uint8)),
                "area": (pair[side] == value).sum(),
                **(
                    {"score": score_of(number, value)}
                    if side
                    else {"iscrowd": is_crowd(value, classes)}
                ),
            }
            for number, pair in enumerate(pairs)
            for value in present(pair[side])
            if classes[value & 255].is_thing
        ]

    truth = COCO()
    truth.dataset = {
        "images": [
            {"id": n, "height": len(ids), "width": ids.shape[1]} for n, (ids, _) in enumerate(pairs)
        ],
        "categories": [{"id": index} for index in range(len(classes))],
        "annotations": [{**entry, "id": number} for number, entry in enumerate(listed(0), 1)],
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(listed(1)), "segm")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


def scribble(ids, random, count, classes, first_instance, crowds):
    """Paints boxes of stuff, things, void and, if asked, crowds."""
    for number in range(first_instance, first_instance + count):
        index = random.randint(len(classes))
        alone = classes[index].is_thing and not (crowds and random.rand() < 0.2)
        (top, left), (height, width) = (
            random.randint(ids.shape),
            1 + random.randint(np.array(ids.shape) // 3),
        )
        ids[top : top + height, left : left + width] = (
            spec.VOID if random.rand() < 0.1 else index + 256 * number * alone
        )
    return ids


def disturbed(truth, random, classes, shift):
    ids = np.roll(truth, random.randint(-shift, shift + 1, 2), (0, 1))
    for value in present(ids):
        if is_crowd(value, classes):  # Cut in two, as a model would find instances there.
            inside = ids == value
            ids[inside] += 256 * (900 + np.arange(inside.sum()) * 2 // inside.sum())
    return scribble(ids, random, 4, classes, 1000, crowds=False)


@pytest.mark.parametrize("seed", range(25))
def test_random_cases_with_void_and_crowds(seed, tmp_path):
    random, size = np.random.RandomState(seed), (60, 80) if seed % 2 else (9, 12)
    truths = [
        scribble(np.zeros(size, np.int32), random, 25, CLASSES, 1, crowds=True) for _ in range(4)
    ]
    pairs = [(truth, disturbed(truth, random, CLASSES, shift=seed % 2)) for truth in truths]
    metrics = metrics_of(pairs, CLASSES)
    annotations = [
        [
            annotation(tmp_path / f"{number}_{side}.png", ids, CLASSES)
            for side, ids in enumerate(pair)
        ]
        for number, pair in enumerate(pairs)
    ]
    categories = {index: {"isthing": int(entry.is_thing)} for index, entry in enumerate(CLASSES)}
    assert_pq_is_the_references(metrics, annotations, ("", ""), categories)
    assert metrics["ap"] == pytest.approx(reference_ap(pairs, CLASSES), abs=1e-9)
    assert 0 < metrics["pq"] < 1


def test_only_the_hundred_surest_instances_count_for_ap_unless_the_truth_has_more():
    ids = (2 + 256 * np.arange(1, 131)).reshape(10, 13)
    fewer = np.where(np.arange(13) < 7, ids, 0)
    assert metrics_of([(fewer, ids)], CLASSES)["ap"] == pytest.approx(
        reference_ap([(fewer, ids)], CLASSES)
    )
    assert metrics_of([(ids, ids)], CLASSES)["ap"] == 1
    assert metrics_of([(ids, ids)], CLASSES)["pq"] == 1


@pytest.mark.parametrize("seed", range(3))
def test_the_real_samples_with_disturbed_predictions(seed, real_data, tmp_path):
    """The reference reads the truth from COCO's own files, so this checks our reader too."""
    root, random = real_data / "formats/coco_panoptic", np.random.RandomState(seed)
    content, dataset = (
        read_json(root / "panoptic_examples.json"),
        registry.read(root, DatasetOptions(), Findings()),
    )
    categories = {entry["id"]: entry for entry in content["categories"]}
    pairs, annotations = [], []
    for sample in dataset.splits["train"]:
        label = sample.label.load(images.read(sample.image).shape[:2])
        truth = segments.pack(
            {"labels": label.classes.astype(np.uint8), "instances": label.instances},
            dataset.classes,
        )
        pairs.append((truth, disturbed(truth, random, dataset.classes, shift=4)))
        predicted = annotation(tmp_path / f"{sample.name}.png", pairs[-1][1], dataset.classes)
        for segment in predicted["segments_info"]:
            segment["category_id"] = sorted(categories)[segment["category_id"]]
        true = next(entry for entry in content["annotations"] if sample.name in entry["file_name"])
        annotations.append((true, predicted))
    metrics = metrics_of(pairs, dataset.classes)
    assert_pq_is_the_references(metrics, annotations, (root / "panoptic_examples", ""), categories)
    assert metrics["ap"] == pytest.approx(reference_ap(pairs, dataset.classes), abs=1e-9)
    assert 0.1 < metrics["pq"] < 0.9
