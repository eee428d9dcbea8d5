"""The bootstrap that scoring keeps for the report."""

import numpy as np
import pytest

from naive_student.estimators.tasks.semantic import Semantic
from naive_student.experiments.store import eval_artifacts
from naive_student.input_fns import records, spec


@pytest.mark.parametrize("count", [100, 2000])
def test_resamples_vary_as_a_proportion_does(count):
    class Accuracy(Semantic):
        MAIN_METRICS = ["accuracy"]

    task, classes = Accuracy(), [spec.Class(name, (0, 0, 0)) for name in "ab"]
    scored = [records.Record(str(number), "", (1, 1), "") for number in range(count)]
    collector = eval_artifacts.Collector(task, classes, scored, with_examples=False)
    for number, record in enumerate(scored):
        predicted = np.full((1, 1), number < 0.3 * count, np.uint8)
        collector.add(
            record, {}, task.tally({"labels": predicted}, np.zeros_like(predicted), classes)
        )
    resampled = collector.summary(lambda: None).resampled
    assert np.mean(resampled) == pytest.approx(0.7, abs=0.01)
    assert np.std(resampled) == pytest.approx((0.7 * 0.3 / count) ** 0.5, rel=0.15)
