"""provenance.json and source/: when, how, on what and with which code a run was trained."""

import dataclasses
import datetime
import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Dict, Optional, Sequence, Union

import numpy as np

import naive_student
from naive_student.base import compat, cores, files, serialization
from naive_student.base.compat import tf
from naive_student.estimators.custom import user_code
from naive_student.experiments.planning import code_digests
from naive_student.experiments.planning.config import Config
from naive_student.experiments.store.run_dir import RunDir

_SECONDS_FOR_GIT = 20


@dataclasses.dataclass(frozen=True)
class Git:
    """The repository's commit, and whether that has the tracked files and the run's code as is."""

    commit: str
    clean: bool


@dataclasses.dataclass(frozen=True)
class Machine:
    """The chief's. `cores` and `gpus` count those that the command may use."""

    name: str
    system: str
    cores: int
    gpus: int


@dataclasses.dataclass(frozen=True)
class Start:
    """One `train` command.

    Attributes:
      started: In ISO 8601, with the time zone.
      command: For a shell.
      folder: The one that it was run in.
      git: None if the code lies in no repository.
      versions: By library.
      machine: What it ran on.
      rounds: The names of all that it planned.
      source: The digest of each file of the user's code, by its name in source/.
    """

    started: str
    command: str
    folder: str
    git: Optional[Git]
    versions: Dict[str, str]
    machine: Machine
    rounds: Sequence[str]
    source: Dict[str, str]


@dataclasses.dataclass(frozen=True)
class Provenance(serialization.StoredRecord):
    """The starts, oldest first."""

    FORMAT = "provenance"

    starts: Sequence[Start] = ()


def starts_of(run: RunDir) -> Sequence[Start]:
    """Returns a run's starts, as far as it has recorded them."""
    return (serialization.read_if_exists(run.provenance, Provenance) or Provenance()).starts


def add_start(run: RunDir, config: Config, command: Sequence[str], rounds: Sequence[str]) -> None:
    """Records a start, and copies the user's code. A copy that differs moves to kept/."""
    starts, sources = starts_of(run), _source_files(run, config)
    digests = {name: files.digest_files([path]) for name, path in sources.items()}
    for name, path in sources.items():
        copy = run.source / name
        old_digest = files.digest_files([copy]) if copy.exists() else None
        if old_digest != digests[name]:
            if old_digest:
                os.renames(copy, run.kept / "source" / old_digest[:12] / name)
            with files.replacing(copy) as temporary:
                shutil.copyfile(path, temporary)
    start = Start(
        started=datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        command=" ".join(map(shlex.quote, command)),
        folder=str(Path.cwd()),
        git=_git_state(list(sources.values())),
        versions={
            "naive_student": naive_student.__version__,
            "python": platform.python_version(),
            "tensorflow": tf.__version__,
            "numpy": np.__version__,
        },
        machine=Machine(
            platform.node(), platform.platform(), cores.available(), compat.gpu_count()
        ),
        rounds=rounds,
        source=digests,
    )
    serialization.write(run.provenance, Provenance([*starts, start]))


def _source_files(run: RunDir, config: Config) -> Dict[str, Path]:
    """Returns the user's modules, calling script and gin files, by their names in source/."""
    sources = {}
    for module in code_digests.modules_in(run.code_digests()):
        path, name = code_digests.source_file(module), module.replace(".", "/")
        if path and user_code.is_users(str(path)):
            sources[f"{name}/__init__.py" if path.stem == "__init__" else f"{name}.py"] = path
    script = user_code.file_of("__main__") if config.script else None
    others = [Path(script)] if script and user_code.is_users(script) else []
    for path in [*others, *config.files]:
        if path.is_file() and path.resolve() != run.config.resolve():
            is_taken = sources.get(path.name, path) != path
            sources[f"{len(sources)}_{path.name}" if is_taken else path.name] = path
    return sources


def _git_state(sources: Sequence[Path]) -> Optional[Git]:
    """Asks the repository of the user's first file, or else that of the current folder."""

    def git(*words: Union[str, Path]) -> str:
        # A repository's own settings could name a program for fsmonitor.
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", *map(str, words)]
        return subprocess.check_output(
            command, cwd=folder, stderr=subprocess.DEVNULL, timeout=_SECONDS_FOR_GIT
        ).decode(errors="replace")

    folder = sources[0].resolve().parent if sources else Path.cwd()
    try:
        root, commit = git("rev-parse", "--show-toplevel", "HEAD").splitlines()
        inside = [path.resolve() for path in sources if Path(root) in path.resolve().parents]
        untracked = git("ls-files", "--others", "--", *inside) if inside else ""
        return Git(commit, not untracked and not git("status", "--porcelain", "-uno"))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
