"""Evaluation on a real Estimator gives the same scores and images at any batch size."""

import numpy as np
import pytest
from helpers import events, plain_data, prepared, save

from naive_student.base.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators import model_fn
from naive_student.estimators.networks import (
    decoders,
    network,
    tiny,
)
from naive_student.estimators.tasks.base import Domain
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.tasks.semantic import Semantic
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.hooks import image_summaries
from naive_student.input_fns.loading import pipeline


@pytest.fixture
def evaluate(tmp_path):
    """Evaluates random weights on seven images whose brightness rises with their number."""
    plain_data(tmp_path / "data", val=7)
    for number in range(7):
        save(
            tmp_path / f"data/val/images/val{number}.png",
            np.full((24, 32, 3), 30 * number, np.uint8),
        )
        save(
            tmp_path / f"data/val/labels/val{number}.png",
            (np.arange(24 * 32) < 100 * number).reshape(24, 32),
        )
    data, _ = prepared(tmp_path / "data")
    model = Model(network.Network(tiny.Tiny(4, 1), decoders.FPN(4)), Semantic(), Domain.of(data))

    def run(batch_size, **choice):
        folder = tmp_path / f"model_{len(list(tmp_path.iterdir()))}"
        function = model_fn.ModelFn(model, Optimizer(), 1, image_summaries.Choice(**choice))
        source = pipeline.eval_input(data, data.val, batch_size)
        result = estimators.build(function, folder, tf.ConfigProto()).evaluate(
            source, name=estimators.EVAL_NAME
        )
        values = [value for event in events(folder / "eval_val") for value in event.summary.value]
        return result, sorted(
            value.tag[len("samples/") :] for value in values if value.HasField("image")
        )

    return run


def test_scores_and_pictures_do_not_depend_on_the_batch_size(evaluate):
    scores = {}

    def is_bright(sample):
        scores[sample["name"]] = sample["score"]
        return 80 < sample["image"].mean() < 100

    alone, shown = evaluate(1, samples=["val6"], predicate=is_bright)
    assert shown == ["val3", "val6"]
    for batch_size in (3, 100):
        result, shown = evaluate(batch_size, samples=["val6"], predicate=is_bright)
        assert shown == ["val3", "val6"]
        assert result == pytest.approx(alone, rel=1e-5, nan_ok=True)
    assert evaluate(3)[1] == []
    assert evaluate(3, predicate=lambda sample: True, max_matches=2)[1] == ["val0", "val1"]
    evaluate(3, predicate=is_bright)
    assert evaluate(3, worst=2)[1] == sorted(
        sorted(scores, key=lambda name: (scores[name], name))[:2]
    )
