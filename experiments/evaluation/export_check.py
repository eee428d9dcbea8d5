"""Checks that an exported model answers as the checkpoint does, on the run's own images."""

from pathlib import Path
from typing import Callable, Dict, List

import gin
import numpy as np

from naive_student import errors, serialization
from naive_student.compat import tf
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Console
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records
from naive_student.input_fns.media import images

_IMAGES = 3
_LEAST_AGREEMENT = 0.999
_LARGEST_SIDE = 720

Predict = Callable[[np.ndarray], Dict[str, np.ndarray]]


def _validation_images(run: RunDir, name: str) -> List[np.ndarray]:
    """If the data has moved, the pictures that were kept for the report stand in."""
    data = serialization.read(run.data, records.Data)
    paths = [Path(record.image) for record in data.val if Path(record.image).exists()]
    paths = paths or sorted(run.round(name).details.glob("same*_input.jpg"))
    read = (images.read(path, data.upright) for path in paths[:: -(-len(paths) // _IMAGES) or 1])
    return [images.resize(one, images.working_shape(one.shape, _LARGEST_SIDE)) for one in read]


def _drawn_images() -> List[np.ndarray]:
    blobs = np.random.RandomState(0).randint(0, 256, (_IMAGES, 6, 8, 3), np.uint8)
    return [images.resize(small, (181, 243)) for small in blobs]


def _from_checkpoint(run: RunDir, name: str, samples: List[np.ndarray]) -> List[np.ndarray]:
    plan, data = models.stored_plan(run, name)
    model, prefix = plan.model(data), run.round(name).weights
    checkpoints.check_path(prefix, "--model")
    checkpoints.read(prefix)
    with tf.Graph().as_default(), gin.config_scope(plan.scope):
        image = tf.placeholder(tf.uint8, [1, None, None, 3])
        scores = model.task.scores(model.infer(image), tf.shape(image)[1:3])
        labels = model.task.decide(scores, model.domain)["labels"]
        with tf.Session(config=plan.runtime.session_config()) as session:
            tf.train.Saver().restore(session, str(prefix))
            return [session.run(labels, {image: sample[None]})[0] for sample in samples]


class Reference:
    """The right answers on a few images.

    Attributes:
      is_checkpoint: Whether they are the checkpoint's. Without its run, they are the SavedModel's.
    """

    def __init__(self, saved_model: Path, served: Predictor, console: Console) -> None:
        self._console = console
        within = models.run_of(saved_model)
        real = _validation_images(*within) if within else []
        self._samples = real or _drawn_images()
        self._shown_on = f"{len(self._samples)} {'validation' if real else 'generated'} images"
        self.is_checkpoint = False
        try:
            if within is None:
                raise errors.InputError("--model is not a run.")
            self._answers = _from_checkpoint(*within, self._samples)
            self.is_checkpoint = True
        except (errors.InputError, checkpoints.DamagedCheckpoint) as error:
            console.say(f"Note: There is no checkpoint to compare with: {error}")
            self._answers = [served.predict(sample)["labels"] for sample in self._samples]

    def compare(self, what: str, predict: Predict) -> None:
        """Says how well a model agrees, and raises if that is not well enough."""
        same = [
            np.ravel(predict(sample)["labels"] == answer)
            for sample, answer in zip(self._samples, self._answers)
        ]
        share, source = (
            np.concatenate(same).mean(),
            "checkpoint" if self.is_checkpoint else "SavedModel",
        )
        found = f"{what} agrees with the {source} on {share:.3%} of the labels of {self._shown_on}"
        if share < _LEAST_AGREEMENT:
            raise errors.RunError(
                f"{found}, which is under {_LEAST_AGREEMENT:.1%}, so nothing is written. If the "
                "network is your own, look for an op that behaves differently outside training."
            )
        self._console.say(f"{found}.")
