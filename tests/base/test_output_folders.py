"""`OutputFolder.write`."""

import threading

import pytest
from helpers import snapshot, wait_until

from naive_student.base import errors, output_folders
from naive_student.base.output_folders import Conflict, OutputFolder


def test_one_edited_file_keeps_all_from_being_written(tmp_path):
    OutputFolder(tmp_path).write({"a.png": "1", "b.txt": "1", "a.json": "1"})
    (tmp_path / "a.json").write_text("mine")
    before = snapshot(tmp_path)
    for label in ("2", None):
        with pytest.raises(Conflict, match="a.json has been edited"):
            OutputFolder(tmp_path).write({"a.png": "2", "b.txt": None, "new": "", "a.json": label})
    assert snapshot(tmp_path) == before
    OutputFolder(tmp_path).write({"a.json": "1"}, keep_edits=True)
    assert snapshot(tmp_path) == before


def test_a_correction_that_equals_an_older_output_is_still_the_users(tmp_path):
    for text in ("", "0 0.1 0.1 0.2 0.1 0.2 0.2"):
        OutputFolder(tmp_path).write({"a.txt": text})
    (tmp_path / "a.txt").write_text("")
    assert OutputFolder(tmp_path).edited(["a.txt", "missing.txt"]) == ["a.txt"]


def test_a_second_writer_waits_and_then_knows_the_firsts_files(tmp_path):
    folder, said = tmp_path / "new/out", []

    def second():
        outputs = OutputFolder(folder)
        with outputs.locked(said.append):
            outputs.write({"a": "second"})

    thread, first = threading.Thread(target=second), OutputFolder(folder)
    with first.locked():
        thread.start()
        wait_until(lambda: said)
        first.write({"a": "first"})
        assert (folder / "a").read_text() == "first"
    thread.join()
    assert (folder / "a").read_text() == "second"


def test_a_manifest_of_a_later_release_is_refused(tmp_path):
    (tmp_path / output_folders.MANIFEST).write_text("\nnaive-student manifest, format version 9")
    with pytest.raises(errors.InputError, match="Upgrade naive-student"):
        OutputFolder(tmp_path).write({"a": ""})
