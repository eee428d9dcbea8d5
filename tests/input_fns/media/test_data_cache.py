"""The on-disk cache of prepared data."""

import shutil

import gin
import pytest
import writers
from helpers import plain_data, prepared, snapshot
from writers import film

from naive_student.base import files
from naive_student.input_fns.datasets import synthetic

DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeros at the end": lambda content: content[:-20].ljust(len(content), b"\0"),
    "garbage": lambda content: b"\xff\xfe\x81" * 9,
    "other JSON": lambda content: b'["a", {"b": 1}]',
}


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("NAIVE_STUDENT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("layout", ["voc", "labelme embedded"])
def test_damaged_entries_are_made_again(layout, damage, cache_dir, tmp_path):
    root = tmp_path / "data"
    writers.FORMATS[layout](root, {"train": [[(1, 0, 0, 5, 5)]], "val": [[(2, 0, 0, 9, 9)]]})
    film(root / "unlabeled/clip.mp4", [500, 501], fps=2)
    gin.parse_config("dataset.working_size = 16")
    data, _ = prepared(root)
    intact = snapshot(cache_dir)
    for suffixes in ([".json"], [".png", ".jpg", ".image"]):
        for name, content in intact.items():
            if name.suffix in suffixes:
                (cache_dir / name).write_bytes(DAMAGE[damage](content))
        assert prepared(root)[0] == data
        assert snapshot(cache_dir) == intact


def test_a_copy_of_the_data_reuses_every_entry(cache_dir, tmp_path):
    def inodes():
        return {path: path.stat().st_ino for path in cache_dir.rglob("*")}

    gin.parse_config("dataset.working_size = 16")
    film(tmp_path / "first/unlabeled/clip.mp4", [500, 501], fps=2)
    data, _ = prepared(plain_data(tmp_path / "first"))
    before = inodes()
    copy, _ = prepared(shutil.copytree(tmp_path / "first", tmp_path / "second"))
    assert (copy.train, copy.unlabeled) == (data.train, data.unlabeled)
    assert inodes() == before
    assert (data.train[0].size, data.val[0].size) == ((16, 21), (24, 32))


def test_a_large_inputs_damaged_digest_is_made_again(cache_dir, tmp_path):
    path = tmp_path / "long.mp4"
    path.write_bytes(bytes(32 << 20))
    digest = files.digest_input(path)
    (entry,) = cache_dir.rglob("*.txt")
    for damage in DAMAGE.values():
        entry.write_bytes(damage(entry.read_bytes()))
        assert files.digest_input(path) == digest


@pytest.mark.slow
def test_damaged_synthetic_scenes_are_generated_again(cache_dir):
    intact = snapshot(synthetic.folder())
    min(synthetic.folder().glob("train/labels/*")).write_bytes(b"")
    assert snapshot(synthetic.folder()) == intact
