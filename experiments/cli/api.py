"""The Python API: `train`, `check`, `evaluate`, `export`, `sweep` and `load`."""

import os
import sys
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence, Union

import numpy as np

from naive_student import errors, serialization
from naive_student.estimators.custom import signature_model
from naive_student.estimators.inference import precisions
from naive_student.experiments.cli import python_bindings
from naive_student.experiments.cli.arguments import flags, parser
from naive_student.experiments.cli.commands import check as check_command
from naive_student.experiments.cli.commands import evaluate as evaluate_command
from naive_student.experiments.cli.commands import export as export_command
from naive_student.experiments.cli.commands import sweep as sweep_command
from naive_student.experiments.cli.commands import train as train_command
from naive_student.experiments.cli.python_bindings import GinParams
from naive_student.experiments.console import Console
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RunDir
from naive_student.files import PathLike

DataDirs = Union[PathLike, Sequence[PathLike], None]


def train(
    run_dir: PathLike,
    data_dir: DataDirs = None,
    *,
    unlabeled: Sequence[PathLike] = (),
    gin_files: Sequence[PathLike] = (),
    gin_params: GinParams = (),
    workers: int = 1,
    previous_run: Optional[PathLike] = None,
) -> Dict[str, Any]:
    """Does what the `train` command does. It replaces this process's gin bindings.

    Args:
      run_dir: A new or empty folder, or a run to resume.
      data_dir: One or more folders of labelled data, or a Workload's `params['data_dir']`.
      unlabeled: Images, videos, or folders of them.
      gin_files: Names of shipped files, or paths. The default is default.gin, unless
        `gin_params` binds a Workload.
      gin_params: Single bindings, applied after the files: lines of gin, or values by key. A value
        may be a function, also one of the calling script or notebook, or text such as '@Tiny()'.
      workers: How many processes train together.
      previous_run: A run with fewer labels to go on from. Its images keep their folds.

    Returns:
      The contents of results.json.

    Raises:
      InputError: Where the command exits with 2.
      Error: Where it exits with 1.
    """
    inputs = _inputs(data_dir, unlabeled, gin_files, gin_params)
    _run(
        train_command, flags.Train(Path(run_dir), inputs, workers, previous_run=_path(previous_run))
    )
    return serialization.as_json_value(RunDir(Path(run_dir)).read_results())


def check(
    data_dir: DataDirs = None,
    *,
    unlabeled: Sequence[PathLike] = (),
    gin_files: Sequence[PathLike] = (),
    gin_params: GinParams = (),
    output_dir: Optional[PathLike] = None,
) -> Dict[str, Any]:
    """Does what the `check` command does, and returns its JSON. It raises at the first problem.

    `output_dir` gets the contact sheet of an image data set. The other arguments are `train`'s.
    """
    inputs = _inputs(data_dir, unlabeled, gin_files, gin_params)
    return _run(check_command, flags.Check(inputs, _path(output_dir)))


def evaluate(
    model: PathLike,
    data_dir: Optional[PathLike] = None,
    *,
    split: Optional[str] = None,
    round: Optional[str] = None,
    gin_params: GinParams = (),
    precision: str = precisions.AUTO,
) -> Dict[str, Any]:
    """Does what the `evaluate` command does, and returns its JSON.

    Args:
      model: A run's folder, or the export of an image task.
      data_dir: The data to score on. A Workload's run remembers its own.
      split: 'train', 'val', 'test' or 'all'. None takes 'test', or 'val' for a Workload with none.
      round: For a run, another round than the one that it exports.
      gin_params: As for `train`. For a Workload they apply on top of the run's.
      precision: As for `load`.
    """
    bindings = python_bindings.as_lines(gin_params)
    return _run(
        evaluate_command,
        flags.Evaluate(
            Path(model), _path(data_dir), split, round, gin_param=bindings, precision=precision
        ),
    )


def export(
    model: PathLike,
    output_dir: PathLike,
    *,
    round: Optional[str] = None,
    format: str = "saved_model",
    size: Optional[str] = None,
) -> Path:
    """Does what the `export` command does, and returns `output_dir`.

    Args:
      model: A run's folder, or an export.
      output_dir: A new or empty folder, or an earlier export.
      round: For a run, another round than the one that it exports.
      format: 'onnx' adds that to the SavedModel of an image task.
      size: Such as '360x480': the only height and width that the ONNX model is to take.
    """
    _run(export_command, flags.Export(Path(model), Path(output_dir), round, format, size))
    return Path(output_dir)


def sweep(
    run_dir: PathLike,
    data_dir: DataDirs = None,
    *,
    unlabeled: Sequence[PathLike] = (),
    gin_files: Sequence[PathLike] = (),
    gin_params: GinParams = (),
    parallel: int = 1,
) -> Dict[str, Any]:
    """Does what the `sweep` command does, with `parallel` runs at a time and `train`'s arguments.

    Returns:
      'metric', the name of the 'best' trial, and 'trials'. Each has its 'name', its 'bindings' as
      gin text, its mean score on 'val' or else its 'failure', and the folders of its 'runs'.
    """
    inputs = _inputs(data_dir, unlabeled, gin_files, gin_params)
    return _run(sweep_command, flags.Sweep(Path(run_dir), inputs, parallel))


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
) -> Union[LoadedModel, signature_model.SignatureModel]:
    """Loads a model for prediction. A Workload's has `signatures` and `predict(inputs, signature)`.

    Args:
      model: A run's folder, or an export.
      round: For a run, another round than the one that it exports.
      precision: 'auto', the fastest that has been checked on the model; 'fp32', which gives the
        SavedModel's answer; or 'bf16'.
    """
    saved_model = models.locate(Path(model), round)
    if signature_model.is_export(saved_model):
        return models.load_signatures(saved_model, precision)
    return LoadedModel(model, round, precision)


def _run(command: Any, command_flags: Any) -> Any:
    parser.check_values(command_flags)
    console = Console(sys.stdout)
    try:
        return command.run(command_flags, console)
    finally:
        console.end_progress()


def _inputs(
    data_dir: DataDirs,
    unlabeled: Sequence[PathLike],
    gin_files: Sequence[PathLike],
    gin_params: GinParams,
) -> flags.Inputs:
    return flags.Inputs(
        [] if data_dir is None else [Path(path) for path in _as_list(data_dir)],
        [Path(path) for path in _as_list(unlabeled)],
        [os.fspath(name) for name in _as_list(gin_files)],
        python_bindings.as_lines(gin_params),
    )


def _path(path: Optional[PathLike]) -> Optional[Path]:
    return None if path is None else Path(path)


def _as_list(one_or_several: Any) -> List[Any]:
    is_one = isinstance(one_or_several, (str, os.PathLike))
    return [one_or_several] if is_one else list(one_or_several)
