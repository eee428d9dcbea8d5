"""Runs `train` on the page's folder, as a process of its own, and follows its progress."""

import collections
import itertools
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import Deque, Dict, List, Optional, Sequence

from naive_student.base.migrations import JsonObject
from naive_student.experiments import console
from naive_student.experiments.label_page.folder import Folder
from naive_student.experiments.store.run_dir import RunDir

RECIPES = "quick.gin", "realtime.gin", "default.gin"
_MIN_FRAMES_TO_SCORE = 4
_PROGRESS = re.compile(r": (\d+)/(\d+)")


class Training:
    """The page's latest `train` command.

    Attributes:
      run: Its folder, or that of an earlier one that has a model.
    """

    def __init__(self, folder: Folder, sources: Sequence[Path], bindings: Sequence[str]) -> None:
        """Takes the footage, and the values of --gin_param."""
        self._folder, self._sources, self._bindings = folder, sources, bindings
        earlier = folder.marker.run
        self.run = RunDir(Path(os.path.normpath(folder.path / earlier))) if earlier else None
        self._process: Optional[subprocess.Popen] = None
        self._lines: Deque[str] = collections.deque(maxlen=12)
        self._command, self._is_cancelled = "", False

    @property
    def is_running(self) -> bool:
        """Whether its process is."""
        return self._process is not None and self._process.poll() is None

    @property
    def is_reading(self) -> bool:
        """Whether it has yet to take its copy of the labels, which must not change meanwhile."""
        return self.is_running and self.run is not None and not self.run.data.exists()

    def commands(self) -> Dict[str, str]:
        """Returns what `start` would run for each recipe that can be used, for a terminal."""
        recipes = RECIPES if self._sources else RECIPES[:1]
        return {
            recipe: console.shell_command(["naive-student", *self._words(recipe)])
            for recipe in recipes
        }

    def start(self, recipe: str) -> None:
        """Trains in a new folder, unless a training is under way."""
        if self.is_running:
            return
        words, self._command = self._words(recipe), self.commands()[recipe]
        self.run, self._is_cancelled = RunDir(self._free_run_dir()), False
        self._lines.clear()
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-m", "naive_student", *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, console.PROGRESS_SECONDS: "1"},
            encoding="utf-8",
            errors="replace",
        )
        threading.Thread(target=self._follow, args=[self._process], daemon=True).start()

    def cancel(self) -> None:
        """Stops it at a point from which its command resumes."""
        if self._process and self.is_running:
            self._is_cancelled = True
            self._process.terminate()

    def state(self) -> JsonObject:
        """Describes it for the page."""
        lines, state = list(self._lines), "none"
        if self._process:
            ended = "cancelled" if self._is_cancelled else "failed"
            state = "running" if self.is_running else ended if self._process.returncode else "done"
        progress = _PROGRESS.search(lines[-1]) if lines else None
        return {
            "state": state,
            "lines": lines,
            "share": progress and int(progress[1]) / int(progress[2]),
            "command": self._command,
            "has_report": bool(self.run and self.run.report.exists()),
        }

    def _follow(self, process: subprocess.Popen) -> None:
        for line in filter(None, map(str.rstrip, process.stdout or ())):
            if self._lines and _PROGRESS.search(self._lines[-1]):
                self._lines[-1] = line
            else:
                self._lines.append(line)

    def _free_run_dir(self) -> Path:
        path = self._folder.path
        if path.name in ("", ".."):
            path = path.resolve()
        places = (path.parent / "runs" / f"{path.name}_{number}" for number in itertools.count(1))
        return next(place for place in places if not place.exists())

    def _words(self, recipe: str) -> List[str]:
        bindings = list(self._bindings)
        if len(self._folder.painted_names()) < _MIN_FRAMES_TO_SCORE:
            bindings.append("experiment.twin_folds=0")
        return [
            "train",
            f"--data_dir={self._folder.path}",
            *(f"--unlabeled={path}" for path in self._sources if recipe != RECIPES[0]),
            f"--gin_file={recipe}",
            *(f"--gin_param={binding}" for binding in bindings),
            f"--run_dir={self._free_run_dir()}",
        ]
