"""The `naive-student` command: parses its flags, runs a subcommand, and turns errors into messages.

TensorFlow is imported only once the flags have been understood, so that --help answers at once.
"""

import contextlib
import importlib
import json
import logging
import os
import signal
import sys
from pathlib import Path
from typing import List, Sequence

import naive_student
from naive_student.base import errors, files, gpu_trial
from naive_student.experiments import fork_server
from naive_student.experiments.cli import flags
from naive_student.experiments.console import Console, printable

_HELP_FLAGS = {"--help", "-h", "--helpfull", "--helpshort"}
_API = "naive_student.experiments.api"
_ARGUMENT_OF_FLAG = {"gin_file": "gin_files", "gin_param": "gin_params"}


def run() -> None:
    """The entry point of the installed command."""
    if sys.getfilesystemencoding() == "ascii":  # As under LC_ALL=C, which would garble names.
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, "-m", "naive_student", *sys.argv[1:]])
    # TensorFlow's notices belong in the stages' logs, and only `train` joins a cluster.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    if sys.argv[1:2] != ["train"]:
        os.environ.pop("TF_CONFIG", None)
    logging.getLogger("tensorflow").propagate = False
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[attr-defined]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = main(sys.argv[1:])
    if sys.argv[1:2] == ["label"]:
        # Its background thread may be inside a library that is being torn down.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def main(words: Sequence[str]) -> int:
    """Runs a command, given its words after the program's name, and returns its exit status."""
    command = words[0] if words else "help"
    try:
        if "--version" in words:
            print(f"naive-student {naive_student.__version__}")
        elif command == "help" or _HELP_FLAGS.intersection(words):
            print(flags.help_text(next((word for word in words if word in flags.COMMANDS), None)))
            return 0 if words else 2
        elif command in flags.COMMANDS:
            _run_command(command, words[1:])
        else:
            suggestion = errors.suggest(command, flags.COMMANDS)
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
    """Hands the flags to the function of `api` that has the command's name."""
    warnings: List[str] = []
    values = flags.parse(command, words, warnings.append)
    as_json, name = values.pop("json", False), "watch" if values.pop("watch", False) else command
    if values.pop("cpu", False):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    arguments = {_ARGUMENT_OF_FLAG.get(flag, flag): value for flag, value in values.items()}
    try:
        with contextlib.ExitStack() as stack:
            if as_json:
                stack.enter_context(contextlib.redirect_stdout(sys.stderr))
            if command == "train" and not (values.get("dry_run") or values.get("debug")):
                gpu_trial.run_once()  # The fork server must see what it decides.
                stack.enter_context(fork_server.running())  # It imports TensorFlow while we do.
            for warning in warnings:
                Console(sys.stdout).warn(warning)
            result = getattr(importlib.import_module(_API), name)(**arguments)
    except errors.InputError as error:
        if as_json and command == "check":
            found = error if isinstance(error, errors.DataError) else errors.DataError(error.text)
            content = {"format_version": 1, "problems": found.problems, "warnings": found.warnings}
            print(json.dumps(content, indent=1))
        raise
    if as_json:
        print(json.dumps(result, indent=1))


def _explain(error: OSError) -> errors.Error:
    folder = Path(os.fsdecode(error.filename)).parent if error.filename else Path()
    if error.errno in files.DISK_FULL_ERRNOS:
        return errors.RunError(files.disk_full_message(folder))
    if files.cache_dir() in (folder, *folder.parents):
        return errors.RunError(
            f"The cache cannot be used ({error}). Set NAIVE_STUDENT_CACHE to another folder."
        )
    return errors.RunError(f"{error}. Fix that, and run the command again.")
