"""The warnings about a teacher's pseudo-labels."""

from naive_student.experiments.rounds.images import labeling
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.experiments.store.stage_records import LabelRecord, LabelResult
from naive_student.input_fns import records, spec


def test_lost_and_swinging_classes_are_pointed_out(tmp_path):
    def labeled(name, pixels):
        folder = RoundDir(tmp_path / name)
        folder.write_record(LabelRecord({}, LabelResult(1, pixels)))
        return folder

    classes = [spec.Class(name, (0, 0, 0)) for name in ("road", "car", "bike", "sky")]
    train = [records.Record("a", "", (10, 100), "", pixels=[600, 100, 10, 290])]
    data = records.Data(classes, None, True, train, train)
    poor, fair = labeled("poor", [700, 10, 0, 290]), labeled("fair", [650, 70, 5, 275])
    lost, swung = labeling.class_share_warnings(data, poor, None)
    assert "the training labels have: bike." in lost
    assert ": car 10.0% to 1.0%." in swung
    assert labeling.class_share_warnings(data, fair, None) == []
    assert "the pseudo-labels of fair have" in labeling.class_share_warnings(data, poor, fair)[0]
