"""Images with hundreds of instances, and instances that cross from one tile into another."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import peak_megabytes

from naive_student.base.compat import tf
from naive_student.estimators.tasks import output_types
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.panoptic import Panoptic
from naive_student.input_fns import spec
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import tiles

CLASSES = [spec.Class("background", (0, 0, 0)), spec.Class("cell", (0, 255, 0), True)]
TASK = Panoptic()


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "MAX_PIXELS", 200 * 200)
    monkeypatch.setattr(tiles, "_TILE_SIDE", 200)
    monkeypatch.setattr(tiles, "_MARGIN", 50)


def cells(rows, columns, pitch):
    """Returns the segment ids of discs on a grid."""
    y, x = np.indices((rows * pitch, columns * pitch))
    is_cell = np.hypot(y % pitch - pitch // 2, x % pitch - pitch // 2) < 0.4 * pitch
    return np.where(is_cell, 1 + 256 * (1 + y // pitch * columns + x // pitch), 0).astype(np.int32)


def metrics_from_perfect_scores(truth):
    count = int(truth.max()) // 256
    domain = Domain(CLASSES, [1, 1], None, min(truth.shape), (truth > 0).sum() / count, count)
    heat, offsets, *_ = TASK.targets(truth, domain)
    scores = np.dstack([truth == 0, truth > 0, heat, offsets])
    with tf.Graph().as_default(), tf.Session() as session:
        tile = tf.placeholder(tf.float32, [None, None, 5])
        maps = zip(("probabilities", "centers", "offsets"), tf.split(tile[None], [2, 1, 2], 3))
        outputs = {name: batch[0] for name, batch in TASK.decide(dict(maps), domain).items()}
        prediction = output_types.InstanceMask().predict_in_tiles(
            scores, lambda part: session.run(outputs, {tile: part}), truth.shape
        )
    assert np.unique(prediction["instances"]).tolist() == list(range(count + 1))
    return TASK.metrics(TASK.tally(prediction, truth, CLASSES), CLASSES)


def test_three_hundred_cells_are_all_found_and_all_count():
    metrics = metrics_from_perfect_scores(cells(15, 20, 17))
    assert metrics["pq_things"] == metrics["ap"] == 1


def test_cells_on_seams_come_out_whole(small_tiles):
    assert metrics_from_perfect_scores(cells(15, 20, 17))["pq_things"] == 1


def test_an_instance_over_many_tiles_has_its_largest_pieces_class_and_score(small_tiles):
    truth = np.zeros((300, 300), np.int32)
    # A U whose arms meet in the last row of tiles, and two neighbours that touch along a seam.
    truth[:280, 10:40] = truth[:280, 270:290] = truth[230:280, 10:290] = 1
    truth[120:150, 80:100], truth[120:150, 100:120] = 2, 3
    calls = iter(range(9))

    def predict(part):
        number = next(calls)
        own_numbers = np.where(part > 0, (part + number) % 3 + 1, 0)
        return {
            "labels": np.where(part > 0, number + 1, 0),
            "instances": own_numbers,
            "confidence": np.where(part > 0, (number + 1) / 10, 1).astype(np.float32),
        }

    prediction = output_types.InstanceMask().predict_in_tiles(truth, predict, truth.shape)
    assert np.unique(prediction["instances"]).tolist() == [0, 1, 2, 3]
    assert len(np.unique(4 * truth + prediction["instances"])) == 4
    assert np.unique(prediction["labels"][truth == 1]).tolist() == [7]
    assert np.unique(prediction["confidence"][truth <= 1]) == pytest.approx([0.7, 1])


def test_the_limit_follows_the_data():
    domain = Domain(CLASSES, [1, 1], None, 100)
    limits = [TASK.instance_limit(domain._replace(most_instances=n)) for n in (5, 300, 60000)]
    assert limits == [200, 600, segments.MAX_INSTANCES]
    assert Panoptic(max_instances=7).instance_limit(domain._replace(most_instances=300)) == 7


def score_and_megabytes(pitch):
    pq = metrics_from_perfect_scores(cells(40, 50, pitch))["pq_things"]
    print(pq, peak_megabytes())


@pytest.mark.slow
@pytest.mark.parametrize("pitch, tile_count", [(25, 1), (51, 4)])
def test_two_thousand_cells_take_under_two_gigabytes(pitch, tile_count):
    assert len(tiles.cover((40 * pitch, 50 * pitch))) == tile_count
    program = f"import test_dense_instances as t; t.score_and_megabytes({pitch})"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parent)
    pq, megabytes = map(float, printed.split())
    assert pq > 0.95 and megabytes < 2048
