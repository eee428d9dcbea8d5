"""Words become typed values for a function of the API."""

import inspect
from pathlib import Path

import pytest
from helpers import cli

from naive_student.experiments import api
from naive_student.experiments.cli import flags


def test_values_get_their_types_and_the_last_of_a_single_flag_wins():
    words = "--run_dir=a --run_dir ~/b --unlabeled=x --unlabeled=y --workers=2 --dry_run"
    assert flags.parse("train", words.split()) == {
        "run_dir": str(Path.home() / "b"),
        "unlabeled": ["x", "y"],
        "workers": 2,
        "dry_run": True,
    }


def test_watching_has_its_own_flags_and_default_split():
    assert flags.parse("evaluate", ["--model=m", "--nowatch"]) == {"model": "m", "watch": False}
    assert flags.parse("evaluate", ["--watch", "--run_dir=a", "--run_dir=b"])["run_dir"] == [
        "a",
        "b",
    ]
    assert inspect.signature(api.watch).parameters["split"].default == "val"


@pytest.mark.parametrize("command", flags.COMMANDS)
def test_the_flags_are_the_arguments_of_the_commands_function(command):
    functions = [getattr(api, command), *[api.watch] * (command == "evaluate")]
    arguments = {name for one in functions for name in inspect.signature(one).parameters}
    names = {name + "s" * name.startswith("gin_") for name in flags.COMMANDS[command].flags}
    names |= {"folder"} if flags.COMMANDS[command].takes_folder else set()
    assert names - {"json", "watch", "cpu"} == arguments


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
    cli(*words.split()).refused(message)
