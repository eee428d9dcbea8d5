"""Words become a typed record of flags."""

from pathlib import Path

import pytest

from naive_student import errors
from naive_student.experiments.cli.arguments import flags, parser


def test_values_get_their_types_and_the_last_of_a_single_flag_wins():
    words = "--run_dir=a --run_dir ~/b --unlabeled=x --unlabeled=y --workers=2 --dry_run"
    parsed = parser.parse("train", words.split())
    assert (parsed.run_dir, parsed.workers, parsed.dry_run) == (Path.home() / "b", 2, True)
    assert (parsed.inputs.data_dir, list(parsed.inputs.unlabeled)) == ((), [Path("x"), Path("y")])


def test_watching_has_its_own_flags_and_default_split():
    assert parser.parse("evaluate", ["--model=m", "--nowatch"]) == flags.Evaluate(Path("m"))
    parsed = parser.parse("evaluate", ["--watch", "--run_dir=a", "--run_dir=b"])
    assert (list(parsed.run_dir), parsed.split) == ([Path("a"), Path("b")], "val")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate --watch --run_dir=a --model=m", "--model has no use with --watch"),
        ("evaluate --watch --run_dir=a --split=train", "--split cannot be 'train'"),
        ("evaluate --run_dir=a", "--run_dir is for --watch"),
        ("evaluate --watch", "--run_dir is missing"),
        ("serve --model=m --port=70000", "from 0 to 65535"),
        ("train --run_dir=r --workers=two", "See `naive-student train --help`"),
        ("export --model= --output_dir=o", "--model is empty"),
    ],
)
def test_a_bad_flag_is_named(words, message):
    command, *rest = words.split()
    with pytest.raises(errors.InputError, match=message):
        parser.parse(command, rest)
