"""Checks that an exported model predicts what its checkpoint does, on a few validation images."""

import math
from pathlib import Path
from typing import Callable, List, Optional

import gin
import numpy as np

from naive_student import errors, serialization
from naive_student.compat import tf
from naive_student.estimators.inference import precisions
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Console
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records, spec
from naive_student.input_fns.media import images

_IMAGE_COUNT = 3
_MIN_AGREEMENT = 0.999
_MAX_SIDE = 720


class Reference:
    """The labels that an export should give on a few images.

    Attributes:
      is_checkpoint: Whether they are the checkpoint's. Without its run, they are the SavedModel's.
    """

    def __init__(
        self,
        saved_model: Path,
        predictor: Predictor,
        console: Console,
        size: Optional[spec.Size] = None,
    ) -> None:
        """Resizes the images to `size`, for a model that takes no other."""
        self._console, self._classes = console, predictor.metadata.classes
        run_and_round = models.run_of(saved_model)
        real_images = _validation_images(*run_and_round) if run_and_round else []
        self._images = real_images or _generated_images()
        if size:
            self._images = [images.resize(image, size) for image in self._images]
        self._image_kind = "validation" if real_images else "generated"
        self.is_checkpoint = False
        try:
            if run_and_round is None:
                raise errors.InputError("--model is not a run.")
            self._labels = _labels_from_checkpoint(*run_and_round, self._images)
            self.is_checkpoint = True
        except (errors.InputError, checkpoints.DamagedCheckpoint) as error:
            console.say(f"Note: There is no checkpoint to compare with: {error}")
            self._labels = [predictor.predict(image)["labels"] for image in self._images]

    def compare(self, model_name: str, predict: Callable[[np.ndarray], Prediction]) -> None:
        """Prints how well a model agrees, and raises RunError if that is not well enough."""
        actual = np.concatenate([np.ravel(predict(image)["labels"]) for image in self._images])
        expected = np.concatenate([np.ravel(labels) for labels in self._labels])
        agreement = np.mean(actual == expected)
        changed = precisions.changed_classes(expected, actual, self._classes)
        statement = (
            f"{model_name} agrees with the {'checkpoint' if self.is_checkpoint else 'SavedModel'} "
            f"on {agreement:.3%} of the labels of {len(self._images)} {self._image_kind} images"
        )
        fault = f"which is under {_MIN_AGREEMENT:.1%}"
        if agreement >= _MIN_AGREEMENT:
            fault = f"but not on {errors.short_list(changed)}"
        if agreement < _MIN_AGREEMENT or changed:
            raise errors.RunError(
                f"{statement}, {fault}, so nothing is written. If the "
                "network is your own, look for an op that behaves differently outside training."
            )
        self._console.say(f"{statement}.")


def _validation_images(run: RunDir, round_name: str) -> List[np.ndarray]:
    """If the data has moved, the examples that were kept for the report stand in."""
    data = serialization.read(run.data, records.Data)
    paths = [Path(record.image) for record in data.scored if Path(record.image).exists()]
    paths = paths or sorted(run.round(round_name).eval_artifacts.glob("same*_input.jpg"))
    stride = math.ceil(len(paths) / _IMAGE_COUNT) or 1
    loaded = (images.read(path, data.decoding) for path in paths[::stride])
    return [images.resize(image, images.working_shape(image.shape, _MAX_SIDE)) for image in loaded]


def _generated_images() -> List[np.ndarray]:
    blobs = np.random.RandomState(0).randint(0, 256, (_IMAGE_COUNT, 6, 8, 3), np.uint8)
    return [images.resize(small, (181, 243)) for small in blobs]


def _labels_from_checkpoint(
    run: RunDir, round_name: str, samples: List[np.ndarray]
) -> List[np.ndarray]:
    plan, data = models.stored_plan(run, round_name)
    model, prefix = plan.model(data), run.round(round_name).weights
    checkpoints.check_path(prefix, "--model")
    checkpoints.read(prefix)
    with tf.Graph().as_default(), gin.config_scope(plan.scope):
        image = tf.placeholder(tf.uint8, [1, None, None, 3])
        scores = model.task.scores(model.infer(image), tf.shape(image)[1:3])
        labels = model.task.decide(scores, model.domain)["labels"]
        with tf.Session(config=plan.runtime.session_config()) as session:
            tf.train.Saver().restore(session, str(prefix))
            return [session.run(labels, {image: sample[None]})[0] for sample in samples]
