"""A labelling setting that leaves nothing to learn from is named."""

import dataclasses

import numpy as np
import pytest

from naive_student.experiments.planning import config, planner
from naive_student.experiments.rounds import label_statistics
from naive_student.experiments.rounds.images import labeling
from naive_student.experiments.store import pseudo_labels
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.input_fns import records, spec

CLASSES = [spec.Class(name, (0, 0, 0)) for name in ("road", "car")]


def warnings(folder, frames, keep_share=1.0):
    """Each frame is (its 200 labels, their confidence, each class's pixels below the threshold)."""
    folder, index = RoundDir(folder / "student"), {}
    for number, (labels, confidence, below) in enumerate(frames):
        record = records.Record(str(number), "", (1, 200), "")
        prediction = {"labels": np.uint8([labels]), "confidence": np.array(confidence)}
        written = pseudo_labels.write(folder, record.name, prediction, CLASSES, below)
        index[record.name] = pseudo_labels.read_frame(folder, record, 2, with_instances=False)
        assert index[record.name] == written
    settings = "labeling.threshold = 0.9", f"labeling.keep_share = {keep_share}"
    config.load(["demo.gin"], settings)
    plan = dataclasses.replace(planner.plan("student_1"), name="student")
    result = labeling.result_of(pseudo_labels.Index(index), ["road", "car"], keep_share)
    lines = label_statistics.warnings(plan, result, "the training labels", [1, 1], labeling.NOUNS)
    return " ".join(lines)


@pytest.mark.parametrize(
    ("labels", "below", "message"),
    [
        (
            [0] + [255] * 199,
            [99, 100],
            "student: labeling.threshold = 0.9 keeps under 1% of the pixels",
        ),
        ([0] * 100 + [255] * 100, [0, 100], "labeling.threshold = 0.9 keeps no pixel of car,"),
    ],
)
def test_the_threshold_is_named_in_place_of_the_teacher(labels, below, message, tmp_path):
    said = warnings(tmp_path, [(labels, 0.5, below)])
    assert message in said
    assert "train the teacher longer" not in said


def test_the_threshold_is_not_blamed_for_what_it_did_not_remove(tmp_path):
    said = warnings(tmp_path, [([0] * 150 + [255] * 50, 0.9, [50, 0])])
    assert "have lost classes" in said and "labeling.threshold" not in said
    assert warnings(tmp_path, [([0] * 50 + [1] * 50 + [255] * 100, 0.9, [50, 50])]) == ""


def test_a_share_of_the_frames_that_leaves_out_a_class_is_named(tmp_path):
    frames = [([0] * 200, 0.9, []), ([1] * 200, 0.6, [])]
    assert "labeling.keep_share = 0.5 keeps no frame with car." in warnings(tmp_path, frames, 0.5)
    assert warnings(tmp_path, frames) == ""
