"""Text files in the encodings that editors save."""

import pytest

from naive_student.base import errors
from naive_student.input_fns.media import text_files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "é", "Ø\nÅ", "road\ncafé\n", "größe – ½ €\nœuf\nseñal", "día À"]
)
def test_short_lists_of_names_are_not_misread(text, encoding, tmp_path):
    path = tmp_path / "classes.txt"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert text_files.read(path) == text


@pytest.mark.parametrize("content", ["road".encode("utf-16-le"), b"\x81\x8d"])
def test_other_bytes_are_refused(content, tmp_path):
    path = tmp_path / "classes.txt"
    path.write_bytes(content)
    with pytest.raises(errors.InputError, match="Save it as UTF-8"):
        text_files.read(path)


def test_utf_8_is_never_taken_for_windows_1252(tmp_path):
    (tmp_path / "classes.txt").write_text("🚗 car", encoding="utf-8")
    assert text_files.read(tmp_path / "classes.txt") == "🚗 car"
