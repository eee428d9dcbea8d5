"""The `naive-student` command: parses its flags, runs a subcommand, and turns errors into messages.

TensorFlow is imported only once the flags have been understood, so that --help answers at once.
"""

import importlib
import logging
import os
import signal
import sys
from pathlib import Path
from typing import List, Sequence

import naive_student
from naive_student import errors, files
from naive_student.experiments.cli.arguments import parser
from naive_student.experiments.console import Console, printable

_HELP_FLAGS = {"--help", "-h", "--helpfull", "--helpshort"}


def run() -> None:
    """The entry point of the installed command."""
    # TensorFlow's notices belong in the stages' logs, and only `train` joins a cluster.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if sys.argv[1:2] != ["train"]:
        os.environ.pop("TF_CONFIG", None)
    logging.getLogger("tensorflow").propagate = False
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[attr-defined]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main(sys.argv[1:]))


def main(words: Sequence[str]) -> int:
    """Runs a command, given its words after the program's name, and returns its exit status."""
    command = words[0] if words else "help"
    try:
        if "--version" in words:
            print(f"naive-student {naive_student.__version__}")
        elif command == "help" or _HELP_FLAGS.intersection(words):
            print(parser.help_text(next((word for word in words if word in parser.COMMANDS), None)))
            return 0 if words else 2
        elif command in parser.COMMANDS:
            _run_command(command, words[1:])
        else:
            suggestion = errors.suggest(command, parser.COMMANDS)
            raise errors.InputError(f"There is no command '{command}'. {suggestion}")
        return 0
    except errors.Error as error:
        failure = error
    except KeyboardInterrupt:
        failure = errors.Interrupted("Interrupted. The same command resumes.")
    except MemoryError:
        failure = errors.RunError("The memory ran out. Allow more, or use smaller images.")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        failure = _explain(error)
    prefix = "" if isinstance(failure, errors.Interrupted) else "Error: "
    print(prefix + printable(failure.text), file=sys.stderr)
    return failure.exit_status


def _run_command(command: str, words: Sequence[str]) -> None:
    warnings: List[str] = []
    flags = parser.parse(command, words, warnings.append)
    console = Console(sys.stderr if getattr(flags, "json", False) else sys.stdout)
    for warning in warnings:
        console.warn(warning)
    if getattr(flags, "cpu", False):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # Each record of flags has a module of its name.
    module = f"naive_student.experiments.cli.commands.{type(flags).__name__.lower()}"
    try:
        importlib.import_module(module).run(flags, console)
    finally:
        console.end_progress()


def _explain(error: OSError) -> errors.Error:
    folder = Path(os.fsdecode(error.filename)).parent if error.filename else Path()
    if error.errno in files.DISK_FULL_ERRNOS:
        return errors.RunError(files.disk_full_message(folder))
    if files.cache_dir() in (folder, *folder.parents):
        return errors.RunError(
            f"The cache cannot be used ({error}). Set NAIVE_STUDENT_CACHE to another folder."
        )
    return errors.RunError(f"{error}. Fix that, and run the command again.")
