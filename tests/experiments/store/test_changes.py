"""Which changes of data files are seen."""

import os
import shutil
import time

from own_runs import inspect

from naive_student.experiments.rounds.custom.workload import CustomWorkload
from naive_student.experiments.store import changes


def edit_unseen(path, content):
    """Keeps the size, and the time that a listing shows."""
    status = path.stat()
    time.sleep(0.02)  # The file system's clock is coarse.
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_content_counts_and_times_places_and_code_do_not(tmp_path):
    root = tmp_path / "data"
    for name in ("data/a.csv", "data/b.csv", "data/model.py", "data/.hidden", "linked/c.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("1,2")
    (root / "more").symlink_to(tmp_path / "linked")
    (root / "loop").symlink_to(root)
    old = changes.DataFiles().rescanned([root])
    assert sorted(old.digests) == ["a.csv", "b.csv", "more/c.csv"]
    (root / "loop").unlink()
    assert old.changes(old.rescanned([shutil.copytree(root, tmp_path / "copy")])) == []
    edit_unseen(root / "more/c.csv", b"2,1")
    (root / "b.csv").rename(root / "d.csv")
    assert old.changes(old.rescanned([root])) == ["more/c.csv", "b.csv", "d.csv"]
    assert old.edits(old.rescanned([root])) == ["more/c.csv"]


def test_an_edit_of_a_file_too_large_to_read_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "_MAX_BYTES_READ", 2)
    path = tmp_path / "large.bin"
    path.write_bytes(b"abc")
    old = changes.DataFiles().rescanned([path])
    assert old.digests["large.bin"][1] == "" and old.changes(old.rescanned([path])) == []
    edit_unseen(path, b"abd")
    assert old.changes(old.rescanned([path])) == ["large.bin"]


def test_a_file_that_a_binding_names_is_watched(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("1,2")
    inspect(f"Workload.params = {{'tables': ['{path}'], 'name': 'none'}}")
    old = changes.DataFiles().rescanned([], CustomWorkload.bound_files())
    edit_unseen(path, b"2,1")
    assert old.changes(old.rescanned([])) == [str(path)]
