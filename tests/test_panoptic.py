"""Instances in the data, targets and grouping, and a whole panoptic run."""

import dataclasses
import json
import resource
import subprocess
import sys

import gin
import numpy as np
import pytest
from helpers import TESTS, Run, cli, events, noise, params, plain_data, prepared, read_json, save

from naive_student.compat import tf
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.panoptic import Panoptic
from naive_student.experiments.planning.runtime import Runtime
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.formats import segments
from naive_student.input_fns.loading import augment, batches
from naive_student.input_fns.media import images, tiles

CLASSES = synthetic.CLASSES
ROAD, CAR, PERSON = 1, 5, 6


def domain_of(side, working_size=None):
    return Domain(CLASSES, [1] * 7, working_size, side, instance_area=1)


def decide(task, scores, domain):
    with tf.Graph().as_default(), tf.Session() as session:
        given = {
            name: tf.placeholder(tf.float32, [None, None, None, value.shape[-1]])
            for name, value in scores.items()
        }
        found = session.run(
            task.decide(given, domain), {given[name]: value[None] for name, value in scores.items()}
        )
    return {name: value[0] for name, value in found.items()}


def test_targets_by_hand():
    ids = np.full((20, 30), ROAD)
    ids[2:7, 3:8], ids[10:20, 8:19], ids[0, 20:25], ids[0, 25:] = CAR + 256, PERSON + 512, CAR, 255
    task = Panoptic(sigma=2, small_instance_area=30)
    heat, offsets, heat_weights, offset_weights, emphasis = (
        x.squeeze() for x in task.targets(ids, domain_of(20))
    )
    assert [heat[4, 5], heat[4, 7], heat[14, 13]] == pytest.approx(
        [1, np.exp(-0.5), np.exp(-1 / 32)]
    )
    assert heat[9, 9] == pytest.approx(np.exp(-41 / 8)), "overlaps merge by their maximum"
    assert [offsets[2, 7].tolist(), offsets[19, 8].tolist()] == [[2, -2], [-4.5, 5]]
    np.testing.assert_array_equal(offset_weights, ids > 255)
    np.testing.assert_array_equal(heat_weights, ~np.isin(ids, [CAR, 255]))
    np.testing.assert_array_equal(emphasis, np.where(ids == CAR + 256, 3, 1))


def test_the_papers_constants_scale_with_the_data():
    assert Panoptic().lengths(domain_of(1024)) == (8, 13, 4096, 2048)
    assert Panoptic().lengths(domain_of(512)) == (4, 7, 1024, 512)
    assert Panoptic().lengths(domain_of(512)._replace(instance_area=100**2)).sigma == 10


def perfect_outputs(task, ids, domain):
    """What a faultless network with a stride of 1 would put out."""
    heat, offsets, *_ = task.targets(ids, domain)
    logits = 20 * np.eye(7, dtype=np.float32)[segments.classes_of(ids)]
    return {"classes": logits[None], "centers": heat[None], "offsets": offsets[None] / 8}


def scene(seed, size):
    _, (classes, instances) = next(synthetic.clip(seed, 1, size))
    return segments.pack({"labels": classes, "instances": instances}, CLASSES)


@pytest.mark.parametrize(
    "views",
    [[(1, False)], [(1, True)], [(2, False)], [(0.75, False), (1, True), (1.5, False), (2, True)]],
    ids=str,
)
def test_perfect_heads_give_back_the_truth(views):
    task, size = Panoptic(), (192, 256)
    domain, total = domain_of(size[0]), task.empty_tally(CLASSES)
    for seed in range(6):
        truth, mean = scene(seed, size), {}
        for scale, mirrored in views:
            seen = images.resize_labels(
                truth[:, ::-1] if mirrored else truth, [int(scale * n) for n in size]
            )
            with tf.Graph().as_default(), tf.Session() as session:
                outputs = {
                    name: tf.constant(value)
                    for name, value in perfect_outputs(task, seen, domain).items()
                }
                scores = {
                    name: value[0]
                    for name, value in session.run(task.scores(outputs, size)).items()
                }
            for name, value in (task.unflip(scores) if mirrored else scores).items():
                mean[name] = mean.get(name, 0) + value / len(views)
        total += task.tally(decide(task, mean, domain), truth, CLASSES)
    found = task.metrics(total, CLASSES)
    assert found["pq"] > 0.95
    assert found["pq_things"] > 0.9


def test_perfect_heads_have_no_loss_and_only_the_hardest_pixels_count():
    task, truth = Panoptic(small_instance_area=0), scene(0, (50, 60))
    outputs = perfect_outputs(task, truth, domain_of(1024))
    wrong = {
        "classes": outputs["classes"].copy(),
        "centers": outputs["centers"] + 0.1,
        "offsets": outputs["offsets"] + 1,
    }
    wrong["classes"][0, :5] = 0
    with tf.Graph().as_default(), tf.Session() as session:
        right, off = session.run(
            [
                task.losses(
                    {name: tf.constant(x) for name, x in heads.items()},
                    tf.constant(truth[None]),
                    domain_of(1024),
                )
                for heads in (outputs, wrong)
            ]
        )
    assert max(right.values()) < 1e-5
    expected = {"cross_entropy": np.log(7) / 2, "centers": 200 * 0.1**2, "offsets": 0.01 * 16}
    assert {name: value[0] for name, value in off.items()} == pytest.approx(expected, rel=1e-3)


def test_grouping_by_hand():
    classes = np.full((10, 20), ROAD)
    classes[2:6, 2:6], classes[2, 2:6], classes[2:6, 14:18], classes[9, :3] = CAR, PERSON, PERSON, 0
    heat = np.zeros((10, 20, 1), np.float32)
    # Two equal neighbours, one that is too cool, and a hot one that nothing points to.
    heat[4, 3:5], heat[4, 15], heat[2, 17], heat[9, 10] = 0.5, 0.9, 0.09, 1
    scores = {
        "probabilities": np.eye(7)[classes] * 0.8,
        "centers": heat,
        "offsets": np.zeros((10, 20, 2)),
    }
    task = Panoptic(suppression=3, stuff_area=4)
    found = decide(task, scores, domain_of(10))
    expected = np.full((10, 20), ROAD)
    expected[2:6, 2:6], expected[2:6, 14:18], expected[9, :3] = CAR + 512, PERSON + 256, 255
    np.testing.assert_array_equal(segments.pack(found, CLASSES), expected)
    assert found["confidence"][[3, 3, 0], [3, 15, 0]] == pytest.approx(
        [0.8 * 0.75 * 0.5, 0.8 * 0.9, 0.8]
    )
    assert (
        decide(dataclasses.replace(task, max_instances=2), scores, domain_of(10))["instances"].max()
        == 2
    )
    without = decide(task, {**scores, "centers": 0 * heat}, domain_of(10))
    np.testing.assert_array_equal(without["labels"], np.where(classes == ROAD, ROAD, 255))


def test_grouping_an_image_larger_than_the_working_size():
    task, truth = Panoptic(), scene(3, (96, 128))
    large = images.resize_labels(truth, (288, 384))
    with tf.Graph().as_default(), tf.Session() as session:
        outputs = {
            name: tf.constant(x) for name, x in perfect_outputs(task, truth, domain_of(96)).items()
        }
        scores = {
            name: value[0] for name, value in session.run(task.scores(outputs, large.shape)).items()
        }
        assert (
            session.run(layers.resize_labels(truth[None], large.shape))[0].tolist()
            == large.tolist()
        )
    found = decide(task, scores, domain_of(96, working_size=96))
    assert task.metrics(task.tally(found, large, CLASSES), CLASSES)["rq_things"] > 0.9


def peak_growth_at_full_size():
    """Returns the megabytes that grouping 1024×2048 thing pixels to 400 centres takes."""
    random = np.random.default_rng(0)
    scores = {
        "centers": random.random((1024, 2048, 1), np.float32),
        "offsets": np.zeros((1024, 2048, 2), np.float32),
    }
    scores["probabilities"] = np.eye(7, dtype=np.float32)[np.full((1024, 2048), CAR)]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert decide(Panoptic(max_instances=400), scores, domain_of(1024))["instances"].max() == 400
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


@pytest.mark.slow
def test_grouping_takes_bounded_memory():
    program = "import test_panoptic; print(test_panoptic.peak_growth_at_full_size())"
    # All distances at once would take 3,200.
    assert float(subprocess.check_output([sys.executable, "-c", program], cwd=TESTS)) < 600


INSTANCES = np.zeros((24, 32), np.uint16)
INSTANCES[:8, :8], INSTANCES[:8, 8:20] = 7, 300


@pytest.mark.parametrize("folder", ["instances", "labels"])
def test_instance_masks_alone_serve_two_classes(folder, tmp_path):
    plain_data(tmp_path, "back\nfront\n", mask=INSTANCES)
    for split in ("train", "val"):
        (tmp_path / split / "labels").rename(tmp_path / split / folder)
    if folder == "labels":
        cli("check", f"--data_dir={tmp_path}").refused("dataset.mask_values = 'instances'")
        gin.parse_config("dataset.mask_values = 'instances'")
    data, _ = prepared(tmp_path)
    assert [entry.is_thing for entry in data.classes] == [False, True]
    assert data.instance_area() == 80
    assert segments.read(data.val[0], data.classes, True)[[0, 0, 9], [0, 8, 0]].tolist() == [
        257,
        513,
        0,
    ]
    (tmp_path / "classes.txt").write_text("a\nb\nc\n")
    cli("check", f"--data_dir={tmp_path}", *params("dataset.mask_values = 'instances'")).refused(
        "with 3 classes"
    )


def test_things_come_from_the_masks_or_from_gin(scenes, tmp_path):
    def things(*bindings):
        return json.loads(cli("check", f"--data_dir={scenes}", "--json", *params(*bindings)).ok())[
            "things"
        ]

    assert things() == ["car", "person"]
    assert things("dataset.things = ['person']") == ["person"]
    Run(tmp_path / "run", scenes).plan("Round.task = @Panoptic()", "dataset.things = []").refused(
        "needs instances"
    )
    root = plain_data(tmp_path / "data")
    save(root / "train/instances/train0.png", INSTANCES)
    cli("check", f"--data_dir={root}").refused("train1.png has no counterpart")


def test_crops_keep_instances_apart(scenes):
    data, _ = prepared(scenes)
    options = augment.Augment(crop_size=96, cutmix=1)
    ids = batches.TrainBatches(data, data.val, (8, 8), options, 0, "round", with_instances=True)(0)[
        "labels"
    ]
    assert set(segments.classes_of(ids[ids > 255])) == {CAR, PERSON}
    assert not np.isin(ids, [CAR, PERSON]).any()
    same = {"image": noise(0, (32, 32)), "labels": np.full((32, 32), CAR + 256)}
    assert np.unique(augment.cutmix(same, same, np.random.default_rng(0))["labels"]).tolist() == [
        CAR + 256,
        CAR + 512,
    ]


ROUNDS = """
experiment.rounds = ['first', 'student']
Round.task = @Panoptic()
Round.steps = 150
evaluation.every = 75
checkpoints.every = 75
image_summaries.samples = ['synthetic_00_0']
student/Round.teacher = 'first'
student/Round.warm_start_from = 'first'
labeling.scales = (1.0, 1.5)
"""


@pytest.fixture(scope="module")
def trained(once, scenes):
    return Run(
        once("panoptic", lambda path: Run(path, scenes, ROUNDS).train().ok()), scenes, ROUNDS
    )


def test_a_panoptic_run_chooses_by_pq_and_teaches_instances(trained):
    for row in trained.results()["rounds"]:
        measured = max(found["pq"] for found in trained.evaluations(row["name"]).values())
        assert row["metrics"]["val"]["pq"] == pytest.approx(measured, abs=1e-3)
        assert row["metrics"]["test"]["pq"] > 0.2
        assert {"sq", "rq", "pq_things", "pq_stuff", "ap", "miou"} < set(row["metrics"]["test"])
    numbers = [
        images.read_labels(path)
        for path in (trained.round("student") / "pseudo_instances").rglob("*.png")
    ]
    assert len(numbers) == 12
    assert np.max(numbers) > 1
    assert any(
        value.HasField("image")
        for event in events(trained.round() / "eval_val")
        for value in event.summary.value
    )


def test_the_export_holds_the_grouping_and_evaluate_repeats_the_results(
    trained, scenes, monkeypatch
):
    results = trained.results()
    expected = next(row for row in results["rounds"] if row["name"] == results["exported_round"])[
        "metrics"
    ]["test"]
    found = json.loads(
        cli("evaluate", f"--model={trained.path}/export", f"--data_dir={scenes}", "--json").ok()
    )
    assert [found["pq"], found["ap"]] == pytest.approx([expected["pq"], expected["ap"]], abs=1e-3)
    (export,) = (trained.path / "export").iterdir()
    batch = np.array([images.read(path) for path in sorted((scenes / "test/images").iterdir())])
    with tf.Session(graph=tf.Graph()) as session:
        signature = tf.saved_model.load(session, ["serve"], str(export)).signature_def[
            "serving_default"
        ]
        assert set(signature.outputs) == {"labels", "instances", "confidence"}
        served = session.run(
            signature.outputs["instances"].name, {signature.inputs["image"].name: batch}
        )
    predictor = Runtime().load_model(export)
    np.testing.assert_array_equal(
        served, [predictor.predict(image)["instances"] for image in batch]
    )

    monkeypatch.setattr(tiles, "MAX_PIXELS", 100_000)
    numbers = predictor.predict(np.concatenate([*batch] * 4, axis=1))["instances"]
    assert set(numbers[:, :1280].flat) & set(numbers[:, 1280:].flat) == {0}, "tiles share no number"


def test_predictions_in_coco_format_read_back_unchanged(trained, scenes, tmp_path):
    cli(
        "predict",
        f"--model={trained.path}",
        f"--input={scenes}/test/images",
        f"--output_dir={tmp_path}",
    ).ok()
    annotations = read_json(tmp_path / "coco/panoptic.json")["annotations"]
    assert len(annotations) == 10
    assert all(
        sum(segment["area"] for segment in entry["segments_info"]) <= 48 * 64
        for entry in annotations
    )
    flags = f"--model={trained.path}", f"--data_dir={tmp_path}/coco", "--split=all", "--json"
    found = json.loads(cli("evaluate", *flags).ok())
    assert [found[name] for name in ("images", "pq", "pq_things", "ap", "miou")] == [10, 1, 1, 1, 1]


def test_overlays_outline_each_instance():
    ids = np.full((6, 9), ROAD)
    ids[1:5, 1:5], ids[1:5, 5:8] = CAR + 256, CAR + 512
    is_white = (segments.paint(ids, CLASSES) == 255).all(axis=-1)
    assert is_white[2].tolist() == [False, True, False, False, False, True, False, True, False]
