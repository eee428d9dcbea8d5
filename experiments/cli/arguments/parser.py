"""Parses a command's arguments with absl into its record of flags, and writes the --help texts."""

import dataclasses
import os
import textwrap
from pathlib import Path
from typing import Any, Callable, Dict, Mapping, Optional, Sequence

import absl.flags
import cattrs

from naive_student import errors
from naive_student.experiments.cli.arguments import flags

# A record's docstring describes its command. `evaluate` has a second record, for --watch.
COMMANDS: Dict[str, Sequence[type]] = {
    "train": [flags.Train],
    "check": [flags.Check],
    "predict": [flags.Predict],
    "suggest": [flags.Suggest],
    "evaluate": [flags.Evaluate, flags.Watch],
    "export": [flags.Export],
    "serve": [flags.Serve],
    "report": [flags.Report],
    "sweep": [flags.Sweep],
    "profile": [flags.Profile],
}
_DEFINE_BY_TYPE = {
    bool: absl.flags.DEFINE_boolean,
    int: absl.flags.DEFINE_integer,
    Optional[float]: absl.flags.DEFINE_float,
    Sequence[str]: absl.flags.DEFINE_multi_string,
    Sequence[Path]: absl.flags.DEFINE_multi_string,
}

_converter = cattrs.Converter()
# A shell leaves the ~ in --flag=~/x as it is.
_converter.register_structure_hook(Path, lambda text, _: Path(os.path.expanduser(text)))


def parse(command: str, words: Sequence[str], warn: Callable[[str], None] = print) -> Any:
    """Returns the command's record of flags, or raises InputError. `warn` hears of repeats."""
    values = _given_values(command, words, warn)
    record_type = flags.Watch if values.get("watch") else COMMANDS[command][0]
    fields = _fields_of(record_type)
    for name, value in values.items():
        if name not in fields:
            watching = record_type is flags.Watch
            reason = (
                "has no use with --watch"
                if watching
                else "is for --watch, and --model names what to score"
            )
            raise errors.InputError(f"--{name} {reason}. Leave it out.")
        _check_value(name, value, fields[name].metadata)
    for name, field in fields.items():
        if name not in values and field.default is dataclasses.MISSING:
            raise errors.InputError(f"--{name} is missing. {_help_of(field)}")
    return _converter.structure({**values, "inputs": values}, record_type)


def check_values(record: Any) -> None:
    """Checks the choices and bounds of a record of flags that Python code has made."""
    for field in dataclasses.fields(record):
        if field.metadata and getattr(record, field.name) is not None:
            _check_value(field.name, getattr(record, field.name), field.metadata)


def help_text(command: Optional[str]) -> str:
    """Returns a command's usage and flags, or without one the list of commands."""
    if command is None:
        lines = [
            "Usage: naive-student COMMAND [--flag=value]...\n",
            *(f"  {name:10}{record_types[0].__doc__}" for name, record_types in COMMANDS.items()),
            "\n`naive-student COMMAND --help` lists its flags. To try it on synthetic scenes:",
            "  naive-student train --gin_file=demo.gin --run_dir=runs/demo",
        ]
        return "\n".join(lines)
    record_types = COMMANDS[command]
    fields = _fields_of(*record_types)
    required = [
        f"--{name}=..."
        for name, field in fields.items()
        if field.default is dataclasses.MISSING and len(record_types) == 1
    ]
    usage = " ".join([f"Usage: naive-student {command}", *required, "[--flag=value]..."])
    lines = [
        textwrap.fill(
            _help_of(field), 88, initial_indent=f"  --{name:14}", subsequent_indent=" " * 18
        )
        for name, field in fields.items()
    ]
    return "\n".join([usage, "", str(record_types[0].__doc__), "", *lines])


def _help_of(field: dataclasses.Field) -> str:
    return field.metadata.get("help") or flags.HELP[field.name]


def _fields_of(*record_types: type) -> Dict[str, dataclasses.Field]:
    """Returns the field for each flag, with those of `Inputs` in its place."""
    fields: Dict[str, dataclasses.Field] = {}
    for record_type in record_types:
        for field in dataclasses.fields(record_type):
            fields.update(
                _fields_of(flags.Inputs) if field.type is flags.Inputs else {field.name: field}
            )
    return fields


def _given_values(
    command: str, words: Sequence[str], warn: Callable[[str], None]
) -> Dict[str, object]:
    """Returns the value of each flag that the words name."""
    fields, flag_values = _fields_of(*COMMANDS[command]), absl.flags.FlagValues()
    for name, field in fields.items():
        define: Any = _DEFINE_BY_TYPE.get(field.type, absl.flags.DEFINE_string)
        define(name, None, flags.HELP[name], flag_values=flag_values)
    try:
        stray_words = flag_values([command, *words])[1:]
    except absl.flags.UnrecognizedFlagError as error:
        hint = errors.suggest(f"--{error.flagname}", (f"--{name}" for name in fields))
        raise errors.InputError(f"`{command}` has no flag --{error.flagname}. {hint}") from error
    except absl.flags.Error as error:
        raise errors.InputError(f"{error}. See `naive-student {command} --help`.") from error
    if stray_words:
        raise errors.InputError(
            f"'{stray_words[0]}' belongs to no flag. Write --flag=value, and quote values with "
            "spaces."
        )
    for name in fields:
        flag = flag_values[name]
        if flag.present > 1 and not isinstance(flag.value, (list, bool)):
            warn(f"--{name} takes one value, and has {flag.present}. The last wins: {flag.value}")
    return {name: flag_values[name].value for name in fields if flag_values[name].present}


def _check_value(name: str, value: Any, metadata: Mapping[str, Sequence]) -> None:
    if value in ("", [""]) or (
        name in ("data_dir", "input") and isinstance(value, list) and "" in value
    ):
        raise errors.InputError(f"--{name} is empty. {flags.HELP[name]}")
    choices, bounds = metadata.get("choices"), metadata.get("bounds")
    if choices and value not in choices:
        raise errors.InputError(f"--{name} cannot be '{value}'. {errors.suggest(value, choices)}")
    if bounds and not bounds[0] <= value <= bounds[1]:
        raise errors.InputError(f"--{name} must be from {bounds[0]} to {bounds[1]}, not {value}.")
