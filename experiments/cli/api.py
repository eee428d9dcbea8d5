"""The Python API for training and prediction: `naive_student.train` and `naive_student.load`."""

import os
import sys
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence, Union

import numpy as np

from naive_student import errors, serialization
from naive_student.estimators.inference import precisions
from naive_student.experiments.cli.arguments import flags
from naive_student.experiments.cli.commands import train as train_command
from naive_student.experiments.console import Console
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RunDir

PathLike = Union[str, os.PathLike]


def train(
    run_dir: PathLike,
    data_dir: Optional[PathLike] = None,
    *,
    unlabeled: Sequence[PathLike] = (),
    gin_files: Sequence[PathLike] = (),
    gin_params: Sequence[str] = (),
    workers: int = 1,
) -> Dict[str, Any]:
    """Does what the `train` command does. It replaces this process's gin bindings.

    Args:
      run_dir: A new or empty folder, or a run to resume.
      data_dir: The labelled data.
      unlabeled: Images, videos, or folders of them.
      gin_files: Names of shipped files, or paths. The default is default.gin.
      gin_params: Single bindings, applied after the files.
      workers: How many processes train together.

    Returns:
      The contents of results.json.

    Raises:
      InputError: Where the command exits with 2.
      Error: Where it exits with 1.
    """
    inputs = flags.Inputs(
        None if data_dir is None else Path(data_dir),
        [Path(path) for path in _as_list(unlabeled)],
        [os.fspath(name) for name in _as_list(gin_files)],
        _as_list(gin_params),
    )
    train_command.run(flags.Train(Path(run_dir), inputs, workers), Console(sys.stdout))
    return serialization.as_json_value(RunDir(Path(run_dir)).read_results())


class LoadedModel:
    """A model to predict with, from any thread.

    Attributes:
      classes: Each one's name, color and is_thing, in id order.
    """

    def __init__(
        self, model: PathLike, round: Optional[str] = None, precision: str = precisions.AUTO
    ) -> None:
        if precision not in precisions.CHOICES:
            raise errors.InputError(
                f"precision cannot be {precision!r}. "
                f"{errors.suggest(str(precision), precisions.CHOICES)}"
            )
        self._predictor = models.load(Path(model), round, precision)
        self.classes = self._predictor.metadata.classes

    def predict(self, images: np.ndarray) -> Dict[str, np.ndarray]:
        """Predicts on one image or on a batch.

        Args:
          images: uint8 RGB as [H, W, 3] or [N, H, W, 3].

        Returns:
          'labels', 'confidence' and any more, as [H, W] or [N, H, W]. A classifier gives one
          value an image.
        """
        images = np.asarray(images)
        has_shape = images.ndim in (3, 4) and images.shape[-1] == 3 and images.size
        if images.dtype != np.uint8 or not has_shape:
            raise errors.InputError(
                f"predict takes uint8 RGB as [H, W, 3] or [N, H, W, 3], not {images.dtype} "
                f"{list(images.shape)}. Convert it, with values from 0 to 255."
            )
        if images.ndim == 3:
            return self._predictor.predict(images)
        predictions = [self._predictor.predict(image) for image in images]
        return {
            name: np.stack([prediction[name] for prediction in predictions])
            for name in predictions[0]
        }


def load(
    model: PathLike, round: Optional[str] = None, precision: str = precisions.AUTO
) -> LoadedModel:
    """Loads a model for prediction.

    Args:
      model: A run's folder, or an export.
      round: For a run, another round than the one that it exports.
      precision: 'auto', the fastest that has been checked on the model; 'fp32', which gives the
        SavedModel's answer; or 'bf16'.
    """
    return LoadedModel(model, round, precision)


def _as_list(one_or_several: Any) -> List[Any]:
    is_one = isinstance(one_or_several, (str, os.PathLike))
    return [one_or_several] if is_one else list(one_or_several)
