"""JSON and YAML files past a limit are refused, and those within it are read."""

import json

import pytest

from naive_student.base import errors
from naive_student.input_fns.media import text_files

ALIAS_CHAIN = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)
)


@pytest.mark.parametrize("read", [text_files.read_json, text_files.read_yaml])
@pytest.mark.parametrize(("start", "end"), [("[", "]"), ('{"a": ', "}")])
def test_the_limit_on_depth_is_exact(read, start, end, tmp_path):
    path = tmp_path / "data"
    path.write_text(start * 100 + '"x"' + end * 100)
    assert read(path) == json.loads(path.read_text())
    for depth in (101, 50_000):
        path.write_text(start * depth + '"x"' + end * depth)
        with pytest.raises(errors.InputError, match="limit of 100 deep"):
            read(path)


def test_brackets_in_json_strings_do_not_count(tmp_path):
    content = ["\\", "[" * 200, '"' + "{" * 200, '\\"' + "[" * 200, "é"]
    (tmp_path / "a.json").write_text(json.dumps(content))
    assert text_files.read_json(tmp_path / "a.json") == content


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("names: &loop [a, *loop]", "inside its own value"),
        (ALIAS_CHAIN, "limit of 100,000 values"),
        ("- " * 500 + "a", "limit of 100 deep"),
        ("#" * 1_000_001, "limit of 1,000,000"),
        ("names: *nowhere", "not valid YAML"),
    ],
    ids=["loop", "chain", "deep", "long", "unknown alias"],
)
def test_yaml_past_a_limit_is_refused(text, message, tmp_path):
    (tmp_path / "data.yaml").write_text(text)
    with pytest.raises(errors.InputError, match=message):
        text_files.read_yaml(tmp_path / "data.yaml")


def test_an_ordinary_alias_is_read(tmp_path):
    (tmp_path / "data.yaml").write_text("train: &both [no, 1]\nval: *both")
    assert text_files.read_yaml(tmp_path / "data.yaml") == {
        "train": ["no", "1"],
        "val": ["no", "1"],
    }
