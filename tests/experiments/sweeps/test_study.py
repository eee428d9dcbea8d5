"""How a sweep draws its trials."""

import statistics

import pytest

from naive_student.experiments.planning import config
from naive_student.experiments.planning.rounds import Sweep
from naive_student.experiments.sweeps import space, study


def drawn(folder, *bindings, score=lambda point: 0.0):
    """Draws every trial, opening the storage anew for each as a restart would."""
    text, options = config.load(["demo.gin"], bindings).text, Sweep()
    searched = space.Space(text, options)
    for _ in range(searched.trial_count):
        trial_store = study.Study(folder, searched, options)
        trial = trial_store.draw()
        trial_store.finish(trial, score(trial.point))
    return [trial.point for trial in trial_store.trials]


def test_a_grid_has_each_point_once_and_keeps_references(tmp_path):
    grid = "{'Network.backbone': [@Tiny(), @ResNet()], 'augment.scales': [(1, 1), (1, 2)]}"
    assert [
        list(point.values()) for point in drawn(tmp_path / "odd?name#", f"sweep.space = {grid}")
    ] == [
        [network, scales] for network in ("@Tiny()", "@ResNet()") for scales in ("(1, 1)", "(1, 2)")
    ]


@pytest.mark.slow
def test_tpe_closes_in_where_random_search_does_not(tmp_path):
    def miss(point):
        return abs(float(point["optimizer.warmup"]) - 0.8)

    late = {}
    for method in ("random", "tpe"):
        bindings = f"sweep.method = '{method}'", "sweep.space = {'optimizer.warmup': (0.0, 1.0)}"
        points = drawn(tmp_path / method, *bindings, score=lambda point: -miss(point))
        assert len({point["optimizer.warmup"] for point in points}) > 17
        late[method] = statistics.median(map(miss, points[10:]))
    assert late["tpe"] < late["random"]
