"""Which files `predict` takes, and what it names their outputs."""

import os

import pytest

from naive_student.base import errors, serialization
from naive_student.experiments.prediction import input_files, output_layout
from naive_student.input_fns.findings import Findings


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def named(source, names_frames=False, findings=None):
    inputs = input_files.find(source, source / "out", names_frames, findings or Findings())
    return {file.relative_path: file.name for file in inputs}


@pytest.mark.parametrize(
    ("expected", "names_frames"),
    [
        ({"a.JPG": "a", "a.MOV": "a", "b/a.png": "b/a"}, True),
        ({"a.jpg": "a.jpg", "a.png": "a.png", "a.mp4": "a"}, True),
        ({"a.mov": "a.mov", "a.mp4": "a.mp4", "a.jpg": "a"}, False),
        ({"a.jpg": "a.jpg", "a.png": "a.png", "a.jpg.png": "a.jpg.png"}, False),
        ({"a.mp4": "a.mp4", "a/000000.png": "a/000000"}, True),
        ({"a.mp4": "a", "a/000000.png": "a/000000"}, False),
    ],
)
def test_a_name_keeps_its_extension_only_where_outputs_clash(expected, names_frames, tmp_path):
    touch(tmp_path, *expected)
    assert named(tmp_path, names_frames) == expected


def test_outputs_of_this_and_of_earlier_commands_are_no_input(tmp_path):
    outputs = (
        "out/labels/a.png",
        "old/overlays/a.mp4",
        "old/labels/a/0.png",
        "old/coco/images/a.jpg",
    )
    touch(tmp_path, *outputs, "old/mine.png", "theirs/labels/b.png")
    serialization.write(tmp_path / "old/predictions.json", output_layout.PredictionsMarker([]))
    (tmp_path / "theirs/predictions.json").write_text('[{"score": 1}]')
    (tmp_path / "link.png").symlink_to(tmp_path / "old/labels/a/0.png")
    (tmp_path / "theirs/loop").symlink_to(tmp_path)
    assert list(named(tmp_path)) == ["old/mine.png", "theirs/labels/b.png"]
    assert list(named(tmp_path / "old/coco/images")) == ["a.jpg"]
    with pytest.raises(errors.InputError, match="`predict` has written|no image"):
        named(tmp_path / "old/overlays")


def test_a_folder_that_cannot_be_listed_is_passed_over_with_a_warning(tmp_path, monkeypatch):
    touch(tmp_path, "a.png", "locked/b.png", "open/c.png")
    (tmp_path / "locked").chmod(0)
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    findings, user = Findings(), os.geteuid()
    os.seteuid(user or 65534)  # The superuser can list any folder.
    try:
        assert list(named(tmp_path.relative_to(tmp_path), findings=findings)) == [
            "a.png",
            "open/c.png",
        ]
    finally:
        os.seteuid(user)
        (tmp_path / "locked").chmod(0o755)
    (warning,) = findings.warnings
    assert "locked" in warning
