"""Training and prediction from Python. `naive_student` itself offers these names."""

import os
import sys
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence, Union

import numpy as np

from naive_student import errors, files
from naive_student.experiments.cli.commands import train as train_command
from naive_student.experiments.cli.commands.inputs import Inputs
from naive_student.experiments.console import Console
from naive_student.experiments.store import models
from naive_student.experiments.store import run_dir as run_dirs

Place = Union[str, os.PathLike]


def _listed(given: Any) -> List[Any]:
    return [given] if isinstance(given, (str, os.PathLike)) else list(given)


def train(
    run_dir: Place,
    data_dir: Optional[Place] = None,
    *,
    unlabeled: Sequence[Place] = (),
    gin_files: Sequence[Place] = (),
    gin_params: Sequence[str] = (),
    workers: int = 1,
) -> Dict[str, Any]:
    """Is the `train` command, and returns results.json. It replaces this process's gin bindings.

    Raises:
      InputError: Where the command exits with 2.
      Error: Where it exits with 1.
    """
    inputs = Inputs(
        None if data_dir is None else Path(data_dir),
        [Path(path) for path in _listed(unlabeled)],
        [os.fspath(name) for name in _listed(gin_files)],
        _listed(gin_params),
    )
    train_command.run(inputs, Path(run_dir), workers, False, Console(sys.stdout))
    return files.read_stored(run_dirs.RunDir(Path(run_dir)).results, run_dirs.FORMAT_VERSION)


class LoadedModel:
    """A model to predict with, from any thread.

    Attributes:
      classes: Each one's name, color and is_thing, in id order.
    """

    def __init__(self, model: Place, round: Optional[str] = None) -> None:
        self._predictor = models.load(Path(model), round)
        self.classes = self._predictor.metadata.classes

    def predict(self, images: np.ndarray) -> Dict[str, np.ndarray]:
        """Takes uint8 RGB as [H, W, 3] or [N, H, W, 3].

        Returns 'labels', 'confidence' and any more.
        """
        images = np.asarray(images)
        fits = images.ndim in (3, 4) and images.shape[-1] == 3 and images.size
        if images.dtype != np.uint8 or not fits:
            raise errors.InputError(
                f"predict takes uint8 RGB as [H, W, 3] or [N, H, W, 3], not {images.dtype} "
                f"{list(images.shape)}. Convert it, with values from 0 to 255."
            )
        if images.ndim == 3:
            return self._predictor.predict(images)
        each = [self._predictor.predict(image) for image in images]
        return {name: np.stack([found[name] for found in each]) for name in each[0]}


def load(model: Place, round: Optional[str] = None) -> LoadedModel:
    """Takes a run or an export, and for a run perhaps another round than its chosen one."""
    return LoadedModel(model, round)
