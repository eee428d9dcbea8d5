"""Stored records: their versions, their damage, and their migrations."""

import json

import pytest

from naive_student.base import errors, serialization
from naive_student.experiments.store.stage_records import BatchSizeChange, TrainRecord


def test_a_training_record_of_version_1_is_upgraded_and_then_stays_as_it_is(tmp_path):
    stored = {
        "format_version": 1,
        "fingerprint": {"Round.steps": 9, "the train data": "ab", "the teacher's weights": "cd"},
        "result": {"steps": 9, "best_step": 6, "metrics": {}, "rollbacks": 0, "digest": "ef"},
        "seconds": 1.5,
        "notes": {
            "warm_start_from": "pretrained",
            "source": "timm/resnet18.a1_in1k",
            "batch_size_changes": [{"step": 3, "from": 8, "to": 4}],
        },
    }
    path = tmp_path / "train.json"
    path.write_text(json.dumps(stored))
    record = serialization.read(path, TrainRecord)
    assert record.fingerprint == {"Round.steps": 9, "train_data": "ab", "teacher_weights": "cd"}
    assert (record.weights_source, record.result.worker_steps) == ("timm/resnet18.a1_in1k", [9])
    assert list(record.batch_size_changes) == [BatchSizeChange(step=3, old=8, new=4)]
    serialization.write(path, record)
    assert serialization.read(path, TrainRecord) == record


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 99}', "Upgrade naive-student"),
        ('{"format_version": 2, "fingerp', "is damaged"),
        ('{"format_version": 2}', "is damaged"),
        ("[]", "is damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(text, message, tmp_path):
    (tmp_path / "train.json").write_text(text)
    with pytest.raises(errors.InputError, match=f"train.json.*{message}"):
        serialization.read(tmp_path / "train.json", TrainRecord)
