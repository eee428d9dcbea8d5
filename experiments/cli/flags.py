"""Each command's flags, their --help texts, and their parsing with absl."""

import os
import textwrap
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence

import absl.flags

from naive_student.base import errors

HELP = {
    "data_dir": "Labelled data in any known layout, or a Workload's. Nothing is written there.",
    "previous_run": "A run with fewer labels to go on from. Its images keep their folds.",
    "count": "How many frames to choose.",
    "unlabeled": "An image, a video, or a folder of them. May be repeated.",
    "gin_file": "A shipped recipe's name, or a path. May be repeated. Default: default.gin.",
    "gin_param": "One binding, such as 'experiment.seed=1'. May be repeated.",
    "run_dir": "The run's folder. For `report` and --watch, it may be repeated.",
    "dry_run": "Print the plan, time its first steps, and stop.",
    "rerun": "A round to train again, with all that depend on it. May be repeated.",
    "debug": "Run a few steps of each stage in this process, for a debugger, and keep nothing.",
    "output_dir": "The folder to write to.",
    "json": "Print only JSON on standard output.",
    "model": "A run's folder, or an export.",
    "round": "Take this round, instead of the chosen one or, to profile, the longest.",
    "precision": "auto, the fastest that has been checked on the model; fp32; or bf16.",
    "input": "An image, a video, or a folder of them.",
    "fps": "Frames to take from each second of video. Default: all.",
    "frame_labels": "Also write each video frame's labels.",
    "overlay": "--nooverlay draws none, which is faster.",
    "overlay_size": "Shrinks overlays to this shorter side, in pixels.",
    "steady": "Join each video frame's scores with its neighbours', against flicker.",
    "track": "Follow the objects in a video, into tracks.csv.",
    "track_class": "A class to follow. May be repeated. Default: all but the background.",
    "line": "X1,Y1,X2,Y2 in pixels: count what crosses it, into counts.csv. May be repeated.",
    "seconds": "End a live input after so long.",
    "split": "train, val, test or all. Default: test if there is one, or val with --watch.",
    "watch": "Follow the runs given by --run_dir until they end.",
    "cpu": "Leave the GPU to others.",
    "format": "saved_model, which is the default, or onnx to add that.",
    "size": "HEIGHTxWIDTH, such as 360x480: the only size that the ONNX model is to take.",
    "host": "The address to listen on. Default: 127.0.0.1.",
    "port": "Default: 8501. 0 takes a free one.",
    "model_name": "The model's name in URLs. Default: default.",
    "workers": "Processes that train together, each on its own cores or GPU. Default: 1.",
    "parallel": "Runs at a time, each on its own cores or GPU. Default: 1.",
}
_SWITCHES = "dry_run", "json", "frame_labels", "watch", "cpu", "debug", "overlay", "steady", "track"
_WHOLE_NUMBERS = "count", "port", "workers", "parallel", "overlay_size"
_PATHS = "data_dir", "previous_run", "unlabeled", "run_dir", "output_dir", "model", "input"
_INPUTS = "data_dir* unlabeled* gin_file* gin_param*"
_DATA_DIRS = {
    "data_dir": f"{HELP['data_dir']} May be repeated: classes are matched by name, and a later "
    "label wins."
}
_FORMATS = "Write a data set for a labelling tool: masks, labelme, coco, yolo, cvat, label_studio."


class Command(NamedTuple):
    """One function of `api`, as the command line offers it.

    Attributes:
      summary: What it does.
      required: The names of the flags that it needs. A star marks one that may be repeated.
      optional: Those of the others.
      help: For each flag that means more here than HELP says.
      takes_folder: Whether a folder may follow it without a flag.
    """

    summary: str
    required: str
    optional: str
    help: Dict[str, str] = {}
    takes_folder: bool = False

    @property
    def flags(self) -> List[str]:
        """The names of all, without stars."""
        return f"{self.required} {self.optional}".replace("*", "").split()

    def help_of(self, name: str) -> str:
        """Returns what a flag means."""
        return self.help.get(name, HELP[name])


COMMANDS = {
    "label": Command(
        "Paint labels in the browser, with a model that follows. The same command again goes on.",
        "output_dir",
        "input* data_dir* model round gin_param* host port",
        {
            "input": f"{HELP['input']} May be repeated.",
            "output_dir": "A new folder for the labels, which is then a --data_dir for `train`.",
            "data_dir": "Earlier labels to correct, which are copied. May be repeated.",
            "model": "A run's folder or an export, whose guesses the strokes then correct.",
            "port": "Default: 8502. 0 takes a free one.",
        },
    ),
    "train": Command(
        "Train a teacher and its students. The same command again resumes.",
        "run_dir",
        f"{_INPUTS} workers dry_run previous_run rerun* debug",
        _DATA_DIRS,
    ),
    "check": Command(
        "Say what is in a data set or a Workload, and what is wrong with it.",
        "",
        f"{_INPUTS} output_dir json",
        _DATA_DIRS,
    ),
    "predict": Command(
        "Label images, video or rows. The same command resumes, and another --input adds to it.",
        "model input output_dir",
        "round fps frame_labels precision format "
        "overlay overlay_size steady track track_class* line* seconds",
        {
            "format": _FORMATS,
            "input": f"{HELP['input']} Or live: rtsp://, http://, https://, a camera, a pipe or -. "
            "For a Workload: NPZ, JSON Lines, CSV or TFRecord.",
        },
    ),
    "suggest": Command(
        "Choose the frames to label next, and pre-label them if there is a model.",
        "input* count output_dir",
        "model round data_dir* format gin_param* json",
        {
            "input": f"{HELP['input']} May be repeated.",
            "output_dir": "A new folder for the frames.",
            "data_dir": "What is labelled already, beside a run's own data. May be repeated.",
            "format": f"{_FORMATS} Default: labelme.",
        },
    ),
    "evaluate": Command(
        "Score a model, or with --watch each new checkpoint of some runs.",
        "",
        "model data_dir split round gin_param* json watch cpu precision run_dir*",
    ),
    "export": Command(
        "Write a run's model to a folder, as a SavedModel or for ONNX.",
        "model output_dir",
        "round format size",
    ),
    "serve": Command(
        "Answer TensorFlow Serving's REST requests, and show a page to drop photos on.",
        "model",
        "round host port model_name precision",
    ),
    "report": Command(
        "Write a run's report.html, or a page that compares runs or a sweep's.",
        "run_dir*",
        "output_dir",
    ),
    "runs": Command("List the runs and sweeps under a folder.", "", "json", takes_folder=True),
    "sweep": Command(
        "Train over a search space, seeds and folds. The same command again resumes.",
        "run_dir",
        f"{_INPUTS} parallel dry_run",
        _DATA_DIRS,
    ),
    "profile": Command(
        "Say what limits a round's speed.", "run_dir", f"{_INPUTS} round", _DATA_DIRS
    ),
}


def parse(name: str, words: Sequence[str], warn: Callable[[str], None] = print) -> Dict[str, Any]:
    """Returns each given flag's value, or raises InputError. `warn` hears of repeats."""
    command, values = COMMANDS[name], _given_values(name, words, warn)
    required = command.required.replace("*", "").split()
    if name == "evaluate":
        required = [_check_evaluate(values)]
    elif values.get("debug"):
        required = []
    for flag, value in values.items():
        members = value if isinstance(value, list) else [value]
        if members == [""] or (flag in _PATHS and "" in members):
            raise errors.InputError(f"--{flag} is empty. {HELP[flag]}")
        if flag in _PATHS:  # A shell leaves the ~ in --flag=~/x as it is.
            paths = list(map(os.path.expanduser, members))
            values[flag] = paths if members is value else paths[0]
    for flag in required:
        if flag not in values:
            raise errors.InputError(f"--{flag} is missing. {command.help_of(flag)}")
    return values


def help_text(name: Optional[str]) -> str:
    """Returns a command's usage and flags, or without one the list of commands."""
    if name is None:
        lines = [
            "Usage: naive-student COMMAND [--flag=value]...\n",
            *(f"  {name:10}{command.summary}" for name, command in COMMANDS.items()),
            "\n`naive-student COMMAND --help` lists its flags. To try it on synthetic scenes:",
            "  naive-student train --gin_file=demo.gin --run_dir=runs/demo",
        ]
        return "\n".join(lines)
    command = COMMANDS[name]
    required = [f"--{flag.rstrip('*')}=..." for flag in command.required.split()]
    required += ["[DIR]"] if command.takes_folder else []
    usage = " ".join([f"Usage: naive-student {name}", *required, "[--flag=value]..."])
    lines = [
        textwrap.fill(
            command.help_of(flag), 88, initial_indent=f"  --{flag:14}", subsequent_indent=" " * 18
        )
        for flag in command.flags
    ]
    return "\n".join([usage, "", command.summary, "", *lines])


def _given_values(name: str, words: Sequence[str], warn: Callable[[str], None]) -> Dict[str, Any]:
    command, flag_values = COMMANDS[name], absl.flags.FlagValues()
    flag_values.set_gnu_getopt()
    definers: Dict[str, Any] = {
        **dict.fromkeys(_SWITCHES, absl.flags.DEFINE_boolean),
        **dict.fromkeys(_WHOLE_NUMBERS, absl.flags.DEFINE_integer),
        **dict.fromkeys(("fps", "seconds"), absl.flags.DEFINE_float),
    }
    for flag in f"{command.required} {command.optional}".split():
        define = absl.flags.DEFINE_multi_string if flag.endswith("*") else absl.flags.DEFINE_string
        definers.get(flag, define)(flag.rstrip("*"), None, "", flag_values=flag_values)
    try:
        stray_words = flag_values([name, *words])[1:]
    except absl.flags.UnrecognizedFlagError as error:
        hint = errors.suggest(f"--{error.flagname}", (f"--{flag}" for flag in command.flags))
        raise errors.InputError(f"`{name}` has no flag --{error.flagname}. {hint}") from error
    except absl.flags.Error as error:
        raise errors.InputError(f"{error}. See `naive-student {name} --help`.") from error
    folder = {"folder": stray_words.pop(0)} if command.takes_folder and stray_words else {}
    if stray_words:
        raise errors.InputError(
            f"'{stray_words[0]}' belongs to no flag. Write --flag=value, and quote values with "
            "spaces."
        )
    given = [flag_values[flag] for flag in command.flags if flag_values[flag].present]
    for one in given:
        if one.present > 1 and not isinstance(one.value, (list, bool)):
            warn(f"--{one.name} takes one value, and has {one.present}. The last wins: {one.value}")
    return {**folder, **{one.name: one.value for one in given}}


def _check_evaluate(values: Dict[str, Any]) -> str:
    """With --watch it is another command. Returns the flag that the one or the other needs."""
    if values.get("watch"):
        for flag in sorted(set(values) - {"run_dir", "split", "json", "watch", "cpu"}):
            raise errors.InputError(f"--{flag} has no use with --watch. Leave it out.")
        return "run_dir"
    if "run_dir" in values:
        raise errors.InputError(
            "--run_dir is for --watch, and --model names what to score. Leave it out."
        )
    return "model"
