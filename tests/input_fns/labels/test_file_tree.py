"""Listing folders with loops, broken links, fans of links, great depth and no permission."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

from naive_student.base import errors, serialization
from naive_student.experiments.prediction.output_layout import PredictionsMarker
from naive_student.input_fns import spec
from naive_student.input_fns.labels import file_tree, folders


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def relative(paths, root):
    return [path.relative_to(root).as_posix() for path in paths]


@contextlib.contextmanager
def without_privileges():
    """Makes permissions count even if the tests run as root."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_loops_broken_links_and_pipes_are_named_and_passed_over(tmp_path):
    touch(tmp_path, "images/a.png", "labels/a.png")
    folder = tmp_path / "images"
    for name, target in {"here": ".", "up": "..", "self.png": "self.png", "lost.png": "x"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.png")
    paths, skips = file_tree.scan(folder)
    assert relative(paths, folder) == ["a.png"]
    named = [skip.path.name for skip in skips]
    assert named == ["here", "lost.png", "pipe.png", "self.png", "up"]
    assert relative(folders.walk(folder), folder) == ["a.png", "lost.png"]


def test_two_links_to_one_folder_are_both_followed(tmp_path):
    touch(tmp_path, "store/a.png")
    (tmp_path / "data").mkdir()
    for name in ("one", "two"):
        (tmp_path / "data" / name).symlink_to("../store")
    assert relative(folders.walk(tmp_path / "data"), tmp_path) == [
        "data/one/a.png",
        "data/two/a.png",
    ]


def test_a_fan_of_links_is_refused_or_listed_once(tmp_path):
    for level in range(30):
        touch(tmp_path, f"{level}/a.png")
        for name in ("left", "right") if level else ():
            (tmp_path / str(level - 1) / name).symlink_to(f"../{level}")
    with pytest.raises(errors.InputError, match="over 32 times"):
        folders.walk(tmp_path / "0")
    paths, (skip,) = file_tree.scan(tmp_path / "0")
    assert len(paths) == 30
    assert "over 32 times" in skip.message


def test_depth_has_a_limit(tmp_path):
    touch(tmp_path, "d/" * file_tree.MAX_DEPTH + "a.png")
    assert len(folders.walk(tmp_path)) == 1
    touch(tmp_path, "d/" * 100 + "b.png")
    with pytest.raises(errors.InputError, match="over 64 folders deep"):
        folders.walk(tmp_path)
    assert [len(part) for part in file_tree.scan(tmp_path)] == [1, 1]


def test_an_unreadable_folder_is_refused_or_named():
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        touch(root, "locked/a.png", "open/b.png")
        root.chmod(0o755)
        (root / "locked").chmod(0)
        with without_privileges():
            paths, (skip,) = file_tree.scan(root)
            with pytest.raises(errors.InputError, match="locked cannot be opened"):
                folders.walk(root)
            with pytest.raises(errors.InputError, match="locked cannot be opened"):
                folders.children(root / "locked")
        (root / "locked").chmod(0o755)
    assert relative(paths, root) == ["open/b.png"]
    assert "locked cannot be opened" in skip.message


def test_only_our_own_predictions_are_left_out(tmp_path):
    for name in ("ours", "theirs"):
        touch(tmp_path / name, "photo.jpg", "labels/photo.png", "overlays/photo.png")
    marker = PredictionsMarker([spec.Class("sky", (0, 0, 0))])
    serialization.write(tmp_path / "ours/predictions.json", marker)
    (tmp_path / "theirs/predictions.json").write_text('{"classes": ["sky"]}')
    assert file_tree.is_predictions_folder(tmp_path / "ours")
    assert not file_tree.is_predictions_folder(tmp_path / "theirs")
    assert folders.walk(tmp_path / "ours") == [tmp_path / "ours/photo.jpg"]
    assert len(folders.walk(tmp_path / "theirs")) == 4
