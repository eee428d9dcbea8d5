"""`predict` on a short video, in this process."""

import dataclasses

import color_model
import pytest
from color_model import scene, traffic
from helpers import save
from kills import visible

import naive_student as ns
from naive_student.experiments.prediction import clips, journal, video_files


def test_an_interrupted_video_gives_what_a_whole_one_does(once, tmp_path, monkeypatch):
    clip, follow = traffic(tmp_path / "road.mp4"), clips.Clip.follow
    monkeypatch.setattr(video_files, "FRAMES_PER_PIECE", 15)

    def predict(name):
        ns.predict(
            color_model.get(once), clip, tmp_path / name, line="80,0,80,96", frame_labels=True
        )
        return visible(tmp_path / name)

    def interrupted(self, prediction, size, number, seconds):
        if number == 20:
            raise KeyboardInterrupt
        return follow(self, prediction, size, number, seconds)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(clips.Clip, "follow", interrupted)
        predict("out")
    assert predict("out") == predict("whole")
    assert "car,right,1" in (tmp_path / "out/counts.csv").read_text()


def test_an_earlier_video_with_other_classes_is_left_out_of_the_chart(once, tmp_path):
    model, out = color_model.get(once), tmp_path / "out"
    ns.predict(model, traffic(tmp_path / "road.mp4", 3), out)
    records = journal.Journal(out)
    (done,) = records.inputs.values()
    records.add(dataclasses.replace(done, rows=[{**row, "areas": [5, 5]} for row in done.rows]))
    save(tmp_path / "photo.png", scene())
    assert ns.predict(model, tmp_path / "photo.png", out)["predicted"] == 1
    assert not (out / "chart.html").exists()
