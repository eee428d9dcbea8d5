"""The panoptic task's targets, losses and grouping."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import peak_megabytes

from naive_student.base.compat import tf
from naive_student.estimators.networks import layers
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.panoptic import Panoptic
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import images

CLASSES = synthetic.CLASSES
ROAD, CAR, PERSON = 1, 5, 6


def with_small_area(area, **settings):
    class Task(Panoptic):
        def lengths(self, domain):
            return super().lengths(domain)._replace(small_instance_area=area)

    return Task(**settings)


def domain_of(side, working_size=None):
    return Domain(CLASSES, [1] * 7, working_size, side, instance_area=1)


def decide(task, scores, domain):
    with tf.Graph().as_default(), tf.Session() as session:
        inputs = {
            name: tf.placeholder(tf.float32, [None, None, None, value.shape[-1]])
            for name, value in scores.items()
        }
        prediction = session.run(
            task.decide(inputs, domain),
            {inputs[name]: value[None] for name, value in scores.items()},
        )
    return {name: value[0] for name, value in prediction.items()}


def test_targets_by_hand():
    ids = np.full((20, 30), ROAD)
    ids[2:7, 3:8], ids[10:20, 8:19], ids[0, 20:25], ids[0, 25:] = CAR + 256, PERSON + 512, CAR, 255
    task = with_small_area(30, sigma=2)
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
    assert Panoptic().lengths(domain_of(1024)) == (8, 13, 4096, 2048, 0)
    assert Panoptic().lengths(domain_of(512)) == (4, 7, 1024, 512, 0)
    assert Panoptic().lengths(domain_of(512)._replace(instance_area=100**2)).sigma == 10
    sized = Panoptic(thing_area=None, suppression_sigmas=3.0)
    lengths = sized.lengths(domain_of(1024)._replace(least_instance_area=500))
    assert (lengths.suppression, lengths.thing_area) == (25, 50)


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
    for seed in range(3):
        truth, mean = scene(seed, size), {}
        for scale, mirrored in views:
            view = images.resize_labels(
                truth[:, ::-1] if mirrored else truth, [int(scale * n) for n in size]
            )
            with tf.Graph().as_default(), tf.Session() as session:
                outputs = {
                    name: tf.constant(value)
                    for name, value in perfect_outputs(task, view, domain).items()
                }
                scores = {
                    name: value[0]
                    for name, value in session.run(task.scores(outputs, size)).items()
                }
            for name, value in (task.unflip(scores) if mirrored else scores).items():
                mean[name] = mean.get(name, 0) + value / len(views)
        total += task.tally(decide(task, mean, domain), truth, CLASSES)
    metrics = task.metrics(total, CLASSES)
    assert metrics["pq"] > 0.95
    assert metrics["pq_things"] > 0.9


def test_perfect_heads_have_no_loss_and_only_the_hardest_pixels_count():
    task, truth = with_small_area(0), scene(0, (50, 60))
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


def test_the_losses_at_a_coarse_heads_resolution_are_those_of_every_pixel():
    truth = np.full((48, 64), ROAD, np.int32)
    truth[8:32, 12:28], truth[20:44, 36:60] = CAR + 256, PERSON + 512
    domain = domain_of(1024)
    task = Panoptic(own_decoder=False, pool_labels=True, hardest_share=1.0, sigma=6.0)
    heat, offsets, *_ = task.targets(truth[2::4, 2::4], domain, stride=4)
    outputs = {**perfect_outputs(task, truth, domain), "centers": heat[None]}
    outputs["offsets"] = offsets[None] / 8
    wrong = {**outputs, "centers": outputs["centers"] + 0.1, "offsets": outputs["offsets"] + 1}
    with tf.Graph().as_default(), tf.Session() as session:
        right, off = (
            session.run(
                task.losses(
                    tf.nest.map_structure(tf.constant, heads), tf.constant(truth[None]), domain
                )
            )
            for heads in (outputs, wrong)
        )
    assert max(right.values()) < 1e-5
    # The offsets are wrong by 8 cells of 4 pixels, on both axes.
    assert [off["centers"][0], off["offsets"][0]] == pytest.approx([2, 0.01 * 64], rel=1e-3)
    scores = {"probabilities": np.eye(7, dtype=np.float32)[truth % 256]}
    with tf.Graph().as_default(), tf.Session() as session:
        maps = session.run(task.scores(tf.nest.map_structure(tf.constant, outputs), truth.shape))
    scores.update(centers=maps["centers"][0], offsets=maps["offsets"][0])
    lenient = dataclasses.replace(task, stuff_area=0.0)
    found = decide(lenient, scores, domain)["instances"]
    assert sorted(np.bincount(found.ravel())[1:]) == [24 * 16, 24 * 24]
    kept = decide(dataclasses.replace(lenient, thing_area=400.0), scores, domain)
    np.testing.assert_array_equal(kept["instances"], truth == PERSON + 512)
    assert (kept["labels"][truth == CAR + 256] == 255).all()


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
    prediction = decide(task, scores, domain_of(10))
    expected = np.full((10, 20), ROAD)
    expected[2:6, 2:6], expected[2:6, 14:18], expected[9, :3] = CAR + 512, PERSON + 256, 255
    np.testing.assert_array_equal(segments.pack(prediction, CLASSES), expected)
    assert prediction["confidence"][[3, 3, 0], [3, 15, 0]] == pytest.approx(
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
    prediction = decide(task, scores, domain_of(96, working_size=96))
    assert task.metrics(task.tally(prediction, large, CLASSES), CLASSES)["rq_things"] > 0.9


def peak_growth_at_full_size():
    """Returns the megabytes that grouping 1024×2048 thing pixels to 400 centres takes."""
    random = np.random.default_rng(0)
    scores = {
        "centers": random.random((1024, 2048, 1), np.float32),
        "offsets": np.zeros((1024, 2048, 2), np.float32),
    }
    scores["probabilities"] = np.eye(7, dtype=np.float32)[np.full((1024, 2048), CAR)]
    before = peak_megabytes()
    assert decide(Panoptic(max_instances=400), scores, domain_of(1024))["instances"].max() == 400
    return peak_megabytes() - before


@pytest.mark.slow
def test_grouping_takes_bounded_memory():
    program = "import test_panoptic; print(test_panoptic.peak_growth_at_full_size())"
    megabytes = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parent)
    # All distances at once would take 3,200.
    assert float(megabytes) < 600
