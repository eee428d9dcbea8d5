"""What is taken for footage, and what is said about it."""

import pytest
from helpers import noise, plain_data, prepared, save
from writers import film

from naive_student.base import serialization
from naive_student.experiments.prediction import output_layout
from naive_student.input_fns import spec
from naive_student.input_fns.media import video_streams


@pytest.fixture
def footage(tmp_path):
    for seed, name in enumerate(["own", "overlays/own", "labels/own"]):
        save(tmp_path / f"footage/{name}.png", noise(500 + seed))
    return tmp_path / "footage"


def test_the_output_of_predict_is_no_footage(footage, tmp_path):
    marker = output_layout.PredictionsMarker([spec.Class("road", (1, 2, 3))])
    serialization.write(footage / "predictions.json", marker)
    root = plain_data(tmp_path / "data")
    data, findings = prepared(root, footage)
    assert [record.name for record in data.unlabeled] == ["footage/own"]
    assert findings.notes == [f"What `predict` wrote into {footage} is not taken for footage."]
    assert prepared(root, footage / "overlays")[0].unlabeled == []


@pytest.mark.parametrize("text", ['[{"image_id": 1}]', '{"classes": ["road"]}', "{"])
def test_another_tools_predictions_hide_nothing(text, footage, tmp_path):
    (footage / "predictions.json").write_text(text)
    assert len(prepared(plain_data(tmp_path / "data"), footage)[0].unlabeled) == 3


def test_a_cut_video_is_used_and_is_reported_from_the_cache_too(tmp_path):
    whole, cut = film(tmp_path / "whole.mp4", range(100, 120), fps=2), tmp_path / "cut.mkv"
    video_streams.run("-i", str(whole), "-c", "copy", str(cut)).check_returncode()
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 2 // 3])
    root = plain_data(tmp_path / "data")
    for _ in range(2):
        data, findings = prepared(root, cut)
        assert f"{cut} is cut short: it gave {len(data.unlabeled)} of 20" in findings.warnings[0]
