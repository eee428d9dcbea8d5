"""The command line. Flags say where and which command; gin says what.

TensorFlow is imported only once the flags have been understood, so that --help answers at once.
"""

import importlib
import logging
import math
import os
import signal
import sys
import textwrap
import types
from pathlib import Path
from typing import Any, Dict, NamedTuple, Optional, Sequence

from absl import flags

import naive_student
from naive_student import errors, files
from naive_student.experiments.console import Console, printable


class _Command(NamedTuple):
    purpose: str
    required: Sequence[str]
    optional: Sequence[str]


_DATA_FLAGS = ("data_dir", "unlabeled", "gin_file", "gin_param")
_PATH_FLAGS = ("data_dir", "unlabeled", "run_dir", "output_dir", "model", "input")
_COMMANDS = {
    "train": _Command(
        "Train a teacher and its students. The same command again resumes.",
        ["run_dir"],
        [*_DATA_FLAGS, "workers", "dry_run"],
    ),
    "check": _Command(
        "Say what is in a data set, and what is wrong with it.",
        [],
        [*_DATA_FLAGS, "output_dir", "json"],
    ),
    "predict": _Command(
        "Label images or video.", ["model", "input", "output_dir"], ["round", "fps", "frame_labels"]
    ),
    "evaluate": _Command(
        "Score a model, or with --watch each new checkpoint of some runs.",
        [],
        ["model", "data_dir", "split", "round", "gin_param", "json", "watch", "run_dir", "cpu"],
    ),
    "export": _Command(
        "Write a run's model to a folder, as a SavedModel or for ONNX.",
        ["model", "output_dir"],
        ["round", "format"],
    ),
    "serve": _Command(
        "Answer TensorFlow Serving's REST requests, and show a page to drop photos on.",
        ["model"],
        ["round", "host", "port", "model_name"],
    ),
    "report": _Command(
        "Write a run's report.html, or a page that compares runs or a sweep's.",
        ["run_dir"],
        ["output_dir"],
    ),
    "sweep": _Command(
        "Train over a search space, seeds and folds. The same command again resumes.",
        ["run_dir"],
        [*_DATA_FLAGS, "parallel", "dry_run"],
    ),
    "profile": _Command("Say what limits a round's speed.", ["run_dir"], [*_DATA_FLAGS, "round"]),
}
_FLAGS: Dict[str, Any] = {
    "data_dir": (
        flags.DEFINE_string,
        "The labelled data, in any known layout. Nothing is written there.",
    ),
    "unlabeled": (
        flags.DEFINE_multi_string,
        "An image, a video, or a folder of them. May be repeated.",
    ),
    "gin_file": (
        flags.DEFINE_multi_string,
        "A shipped recipe's name, or a path. May be repeated. Default: default.gin.",
    ),
    "gin_param": (
        flags.DEFINE_multi_string,
        "One binding, such as 'experiment.seed=1'. May be repeated.",
    ),
    "run_dir": (
        flags.DEFINE_multi_string,
        "The run's folder. For `report` and --watch, it may be repeated.",
    ),
    "dry_run": (flags.DEFINE_boolean, "Print the plan and its cost, and stop."),
    "output_dir": (flags.DEFINE_string, "The folder to write to."),
    "json": (flags.DEFINE_boolean, "Print only JSON on standard output."),
    "model": (flags.DEFINE_string, "A run's folder, or an export."),
    "round": (
        flags.DEFINE_string,
        "Take this round, instead of the chosen one or, to profile, the longest.",
    ),
    "input": (flags.DEFINE_string, "An image, a video, or a folder of them."),
    "fps": (flags.DEFINE_float, "Frames to take from each second of video. Default: all."),
    "frame_labels": (flags.DEFINE_boolean, "Also write each video frame's labels."),
    "split": (flags.DEFINE_string, "train, val, test or all. Default: test, or val with --watch."),
    "watch": (flags.DEFINE_boolean, "Follow the runs given by --run_dir until they end."),
    "cpu": (flags.DEFINE_boolean, "Leave the GPU to others."),
    "format": (flags.DEFINE_string, "saved_model, which is the default, or onnx to add that."),
    "host": (flags.DEFINE_string, "The address to listen on. Default: 127.0.0.1."),
    "port": (flags.DEFINE_integer, "Default: 8501. 0 takes a free one."),
    "model_name": (flags.DEFINE_string, "The model's name in URLs. Default: default."),
    "workers": (
        flags.DEFINE_integer,
        "Processes that train together, each on its own cores or GPU. Default: 1.",
    ),
    "parallel": (flags.DEFINE_integer, "Runs at a time, each on its own cores or GPU. Default: 1."),
}


def _help(name: Optional[str]) -> str:
    if name not in _COMMANDS:
        lines = [f"  {other:10}{command.purpose}" for other, command in _COMMANDS.items()]
        return "\n".join(
            [
                "Usage: naive-student COMMAND [--flag=value]...\n",
                *lines,
                "\n`naive-student COMMAND --help` lists its flags. To try it on synthetic scenes:",
                "  naive-student train --gin_file=demo.gin --run_dir=runs/demo",
            ]
        )
    command = _COMMANDS[name]
    usage = " ".join(
        [
            f"Usage: naive-student {name}",
            *(f"--{flag}=..." for flag in command.required),
            "[--flag=value]...",
        ]
    )
    lines = [
        textwrap.fill(
            _FLAGS[flag][1], 88, initial_indent=f"  --{flag:14}", subsequent_indent=" " * 18
        )
        for flag in (*command.required, *command.optional)
    ]
    return "\n".join([usage, "", command.purpose, "", *lines])


def _parse(name: str, words: Sequence[str]) -> flags.FlagValues:
    command, values = _COMMANDS[name], flags.FlagValues()
    known = [*command.required, *command.optional]
    for flag in known:
        define, text = _FLAGS[flag]
        define(flag, False if define is flags.DEFINE_boolean else None, text, flag_values=values)
    try:
        stray = values([name, *words])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = errors.suggest(f"--{error.flagname}", (f"--{flag}" for flag in known))
        raise errors.InputError(f"`{name}` has no flag --{error.flagname}. {hint}") from error
    except flags.Error as error:
        raise errors.InputError(f"{error}. See `naive-student {name} --help`.") from error
    if stray:
        raise errors.InputError(
            f"'{stray[0]}' belongs to no flag. Write --flag=value, and quote values with spaces."
        )
    for flag in known:
        if values[flag].value in ("", [""]):
            raise errors.InputError(f"--{flag} is empty. {_FLAGS[flag][1]}")
    _require(values, *command.required)
    return values


def _require(values: flags.FlagValues, *names: str) -> None:
    for flag in names:
        if not values[flag].value:
            raise errors.InputError(f"--{flag} is missing. {_FLAGS[flag][1]}")


def _refuse(values: flags.FlagValues, reason: str, *names: str) -> None:
    for flag in names:
        if values[flag].present:
            raise errors.InputError(f"--{flag} {reason}. Leave it out.")


def _choice(flag: str, value: Optional[str], choices: Sequence[str]) -> str:
    """Returns the value, or else the first choice."""
    if value is not None and value not in choices:
        raise errors.InputError(f"--{flag} cannot be '{value}'. {errors.suggest(value, choices)}")
    return value or choices[0]


def _within(flag: str, value: Optional[int], default: int, least: int, most: int) -> int:
    if value is not None and not least <= value <= most:
        raise errors.InputError(f"--{flag} must be from {least} to {most}, not {value}.")
    return default if value is None else value


def _as_paths(value: Any) -> Any:
    # A shell leaves the ~ in --flag=~/x as it is.
    if isinstance(value, list):
        return [_as_paths(text) for text in value]
    return value and Path(os.path.expanduser(value))


def _arguments(name: str, values: flags.FlagValues) -> Sequence[Any]:
    """Returns what the command's `run` takes, but for the console."""
    from naive_student.experiments.cli.commands.inputs import Inputs

    given = {**dict.fromkeys(_FLAGS), **values.flag_values_dict()}
    given.update({flag: _as_paths(given[flag]) for flag in _PATH_FLAGS})
    flag = types.SimpleNamespace(**given)
    inputs = Inputs(flag.data_dir, *(given[key] or () for key in _DATA_FLAGS[1:]))
    model = flag.model, flag.round
    if name == "watch":
        _require(values, "run_dir")
        _refuse(values, "has no use with --watch", "model", "data_dir", "round", "gin_param")
        return flag.run_dir, _choice("split", flag.split, ["val", "test"]), flag.json
    if name == "evaluate":
        _refuse(values, "is for --watch, and --model names what to score", "run_dir")
        _require(values, "model")
        split = _choice("split", flag.split, ["test", "val", "train", "all"])
        return (*model, inputs, split, flag.json)
    if flag.fps is not None and not 0 < flag.fps < math.inf:
        raise errors.InputError(f"--fps must be above 0, not {flag.fps:g}.")
    run_dir = flag.run_dir and flag.run_dir[-1]
    address = flag.host or "127.0.0.1", _within("port", flag.port, 8501, 0, 65535)
    with_onnx = _choice("format", flag.format, ["saved_model", "onnx"]) == "onnx"
    return {
        "train": (inputs, run_dir, _within("workers", flag.workers, 1, 1, 1024), flag.dry_run),
        "check": (inputs, flag.output_dir, flag.json),
        "predict": (*model, flag.input, flag.output_dir, flag.fps, flag.frame_labels),
        "export": (*model, flag.output_dir, with_onnx),
        "serve": (*model, *address, flag.model_name or "default"),
        "report": (flag.run_dir, flag.output_dir),
        "sweep": (inputs, run_dir, _within("parallel", flag.parallel, 1, 1, 1024), flag.dry_run),
        "profile": (inputs, run_dir, flag.round),
    }[name]


def _dispatch(name: str, values: flags.FlagValues) -> None:
    given = values.flag_values_dict()
    console = Console(sys.stderr if given.get("json") else sys.stdout)
    if given.get("cpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    name = "watch" if given.get("watch") else name
    command = importlib.import_module(f"naive_student.experiments.cli.commands.{name}")
    try:
        command.run(*_arguments(name, values), console)
    finally:
        console.end_progress()


def _explain(error: OSError) -> errors.Error:
    place = Path(os.fsdecode(error.filename)).parent if error.filename else Path()
    if error.errno in files.DISK_FULL_ERRNOS:
        return errors.RunError(files.disk_full_message(place))
    if files.cache_dir() in (place, *place.parents):
        return errors.RunError(
            f"The cache cannot be used ({error}). Set NAIVE_STUDENT_CACHE to another folder."
        )
    return errors.RunError(f"{error}. Fix that, and run the command again.")


def main(words: Sequence[str]) -> int:
    """Runs a command, and returns its exit status."""
    name = words[0] if words else None
    try:
        if "--version" in words:
            print(f"naive-student {naive_student.__version__}")
        elif name in (None, "help") or {"--help", "-h", "--helpfull", "--helpshort"}.intersection(
            words
        ):
            print(_help(next((word for word in words if word in _COMMANDS), None)))
            return 0 if words else 2
        elif name in _COMMANDS:
            _dispatch(name, _parse(name, words[1:]))
        else:
            raise errors.InputError(
                f"There is no command '{name}'. {errors.suggest(str(name), _COMMANDS)}"
            )
        return 0
    except errors.Error as error:
        failure = error
    except KeyboardInterrupt:
        failure = errors.Interrupted("Interrupted. The same command carries on.")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        failure = _explain(error)
    prefix = "" if isinstance(failure, errors.Interrupted) else "Error: "
    print(prefix + printable(failure.text), file=sys.stderr)
    return failure.exit_status


def run() -> None:
    """The entry point of the `naive-student` command."""
    # TensorFlow's notices belong in the stages' logs, and only `train` joins a cluster.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if sys.argv[1:2] != ["train"]:
        os.environ.pop("TF_CONFIG", None)
    logging.getLogger("tensorflow").propagate = False
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[attr-defined]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main(sys.argv[1:]))
