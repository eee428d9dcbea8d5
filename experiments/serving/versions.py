"""Holds the model that is served, and swaps in a newer export once that is ready to answer."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple, Optional, Tuple

import numpy as np

from naive_student import errors
from naive_student.estimators.inference import export
from naive_student.estimators.inference.predictor import Predictor
from naive_student.experiments.console import Console
from naive_student.experiments.planning import runtime
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RunDir


class Version(NamedTuple):
    number: int
    predictor: Predictor


class Versions:
    """A request keeps the version that it began with, which is freed after the last such one.

    Attributes:
      current: The newest that has loaded.
    """

    def __init__(self, model: Path, round_name: Optional[str], console: Console) -> None:
        self._console = console
        self._place = models.locate(model, round_name)
        if round_name is None:
            # The folder of numbered versions, where there is one.
            exported = RunDir(model).export
            self._place = exported if any(exported.glob(f"*/{export.GRAPH_FILE}")) else model
            self._place = self._place if self._newest() else models.locate(model, None)
        self._seen = self._newest()
        self.current = _load(models.locate(self._place, None))

    def _newest(self) -> Optional[Tuple[Path, Any]]:
        with contextlib.suppress(errors.InputError, OSError):
            folder = models.locate(self._place, None)
            found = [(folder / name).stat() for name in (export.GRAPH_FILE, export.METADATA_FILE)]
            return folder, [(status.st_mtime_ns, status.st_size) for status in found]
        return None

    def refresh(self) -> None:
        """A half-copied or damaged export is tried again when its files change."""
        newest = self._newest()
        if newest is None or newest == self._seen:
            return
        self._seen = newest
        try:
            self.current = _load(newest[0])
            self._console.say(f"Now serving version {self.current.number}, from {newest[0]}.")
        except Exception as error:  # Whatever is wrong with it, the next one must be seen.
            self._console.warn(f"Still serving version {self.current.number}. {error}")


def _load(folder: Path) -> Version:
    predictor = runtime.Runtime().load_model(folder)
    for skip in (False, True):  # A first call optimizes the graph for its outputs.
        predictor.predict(np.zeros((32, 32, 3), np.uint8), skip)
    return Version(int(folder.name) if folder.name.isdecimal() else 1, predictor)
