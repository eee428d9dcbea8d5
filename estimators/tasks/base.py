"""What a task must say. It knows no folder and no optimizer."""

import abc
from typing import Any, Dict, Mapping, Sequence

import numpy as np

from naive_student.compat import tf
from naive_student.input_fns import spec

Tensors = Dict[str, tf.Tensor]
Arrays = Mapping[str, np.ndarray]
Classes = Sequence[spec.Class]
# Fractions, or None where undefined. A dict holds one for each class.
Metrics = Dict[str, Any]


class Task(abc.ABC):
    """Heads, losses, predictions, metrics, pictures and pseudo-labels.

    Attributes:
      NAME: Identifies the task in an export.
      MAIN_METRIC: What chooses between models by default. Higher is better.
    """

    NAME: str
    MAIN_METRIC: str

    @abc.abstractmethod
    def heads(self, classes: Classes) -> Dict[str, int]:
        """Returns the channels of each head."""

    @abc.abstractmethod
    def losses(self, outputs: Tensors, labels: tf.Tensor, class_pixels: np.ndarray) -> Tensors:
        """Returns each term as [N], given each class's pixel count in the training labels."""

    @abc.abstractmethod
    def predictions(self, outputs: Tensors, size: tf.Tensor) -> Tensors:
        """Returns what a served model answers for images of `size`."""

    @abc.abstractmethod
    def scores(self, outputs: Tensors, size: tf.Tensor) -> Tensors:
        """Returns maps of `size` that can be averaged over views of an image."""

    def unflip(self, scores: Arrays) -> Arrays:
        """Turns the scores of one mirrored image into those of the image itself."""
        return {name: value[:, ::-1] for name, value in scores.items()}

    @abc.abstractmethod
    def pseudo_label(self, scores: Arrays) -> np.ndarray:
        """Returns one image's labels from its mean scores."""

    @abc.abstractmethod
    def tally(self, predicted: np.ndarray, truth: np.ndarray, classes: Classes) -> np.ndarray:
        """Returns counts that add up over images."""

    @abc.abstractmethod
    def metrics(self, tally: np.ndarray, classes: Classes) -> Metrics:
        """Derives every metric from the summed counts."""

    @abc.abstractmethod
    def picture(
        self, image: np.ndarray, predicted: np.ndarray, truth: np.ndarray, classes: Classes
    ) -> np.ndarray:
        """Draws one sample's result, as uint8 RGB."""

    def empty_tally(self, classes: Classes) -> np.ndarray:
        nothing = np.zeros((0, 0), np.int32)
        return self.tally(nothing, nothing, classes)
