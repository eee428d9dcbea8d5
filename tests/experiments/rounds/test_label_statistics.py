"""The warnings about a teacher's pseudo-labels."""

from naive_student.experiments.planning import config, planner
from naive_student.experiments.rounds import label_statistics
from naive_student.experiments.store.stage_records import LabelResult


def test_lost_and_swinging_classes_are_pointed_out():
    def warnings(pixels):
        result = LabelResult(1, pixels, 1, ["road", "car", "bike", "sky"], pixels, [0] * 4)
        reference = "the training labels", [600, 100, 10, 290]
        nouns = label_statistics.Nouns("pixel", "frame")
        return label_statistics.warnings(planner.plan("student_1"), result, *reference, nouns)

    config.load(["demo.gin"])
    lost, swung = warnings([700, 10, 0, 290])
    assert "the training labels have: bike." in lost
    assert ": car 10.0% to 1.0%." in swung
    assert warnings([650, 70, 5, 275]) == []
