"""Gin files that recurse, nest or expand without bound are refused, and sane ones are not."""

import gin
import pytest

from naive_student.base import errors
from naive_student.experiments.planning import config, gin_parser, planner


def refusal(*bindings, files=("demo.gin",)):
    with pytest.raises(errors.InputError) as error:
        config.load([str(name) for name in files], bindings)
        planner.plans()
    return error.value.text


def chain(length, link):
    macros = [f"M{number} = {link.format(f'%M{number + 1}')}" for number in range(length)]
    return "\n".join([*macros, f"M{length} = 'sky'", "dataset.ignore = [%M0]"])


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("A = %A\ndataset.working_size = %A", "in terms of itself"),
        ("A = [1, %B]\nB = {'a': %A}\ndataset.ignore = %A", "in terms of itself"),
        ("A = %A\nexperiment.rounds = %A", "in terms of itself"),
        ("Network.backbone = @Network()", "in terms of itself"),
        ("teacher/Network.decoder = @Round()", "in terms of itself"),
        (f"Round.task = [{'@FPN(),' * 200}]\nFPN.width = [{'1,' * 200}]", "limit of 20,000"),
        ("dataset.ignore = " + "[" * 5000 + "]" * 5000, "limit of 32 deep"),
        ("dataset.rename = " + "{'a': (" * 500, "limit of 32 deep"),
        (chain(1200, "{}"), "limit of 32 deep"),
        (chain(12, ", ".join(["{0}"] * 10).join("[]")), "over the limit of 20,000"),
        ("augment.flip = false", "Write False."),
        ("augment.flip = TRUE", "Write True."),
        ("Round.teacher = null", "Write None."),
        ("sweep.space = {'Round.teacher': ['teacher', none]}", "Write None."),
        ("augment:\n  flip = true\n", "Write True."),
        ("A = 3\nexperiment.seed = -%A", "cannot negate %A"),
        ("optimizer.kind = adam", "a bare word is no value"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_value_gets_a_short_refusal(binding, message):
    text = refusal(binding)
    assert message in text
    assert len(text) < 300


def test_values_within_the_limits_are_read():
    config.load(["demo.gin"], [chain(25, "{}"), "dataset.rename = {'false': 'null'}"])
    assert gin.get_bindings("dataset")["ignore"] == ["sky"]
    assert gin.get_bindings("dataset")["rename"] == {"false": "null"}
    config.load(["demo.gin"], ["A = %A", "A = 64", "dataset.working_size = %A"])
    assert gin.get_bindings("dataset")["working_size"] == 64


@pytest.mark.parametrize(
    ("count", "repeats", "message"),
    [(400, 1, "limit of 32 deep"), (30, 2, "limit of 256 gin files"), (30, 1, None)],
)
def test_includes_are_bounded(count, repeats, message, tmp_path):
    for number in range(count):
        (tmp_path / f"{number}.gin").write_text(f"include '{number + 1}.gin'\n" * repeats)
    (tmp_path / f"{count}.gin").write_text("experiment.seed = 5")
    if message:
        assert message in refusal(files=[tmp_path / "0.gin"])
    else:
        assert config.load([str(tmp_path / "0.gin")]).text == "experiment.seed = 5\n"


def test_a_loop_of_includes_and_a_huge_file_are_named(tmp_path):
    (tmp_path / "a.gin").write_text("include 'b.gin'")
    (tmp_path / "b.gin").write_text("\ninclude 'a.gin'")
    assert "b.gin, line 2: a.gin ends up including itself" in refusal(files=[tmp_path / "a.gin"])
    (tmp_path / "b.gin").write_bytes(b"#" * (gin_parser.MAX_BYTES + 1))
    assert "limit of 1 MB" in refusal(files=[tmp_path / "b.gin"])
