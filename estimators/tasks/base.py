"""What a task must say. It knows no folder and no optimizer."""

import abc
from typing import Any, Dict, Mapping, NamedTuple, Optional, Sequence

import numpy as np

from naive_student.compat import tf
from naive_student.estimators import pictures
from naive_student.estimators.networks import layers
from naive_student.estimators.networks.network import Head
from naive_student.input_fns import records, segments, spec

Tensors = Dict[str, tf.Tensor]
Arrays = Mapping[str, np.ndarray]
Classes = Sequence[spec.Class]
# Fractions, or None where undefined. A dict holds one for each class.
Metrics = Dict[str, Any]


class Domain(NamedTuple):
    """What a model needs to know about its data. Lengths and areas are at the working size.

    Attributes:
      classes: In id order.
      class_pixels: Each one's pixel count in the training labels.
      working_size: The shorter side to which larger images are shrunk.
      side: The shorter side of a typical training image.
      instance_area: The mean area of the training labels' instances, or 0.
    """

    classes: Classes
    class_pixels: Sequence[int]
    working_size: Optional[int]
    side: int
    instance_area: float = 0.0

    @classmethod
    def of(cls, data: records.Data) -> "Domain":
        return cls(
            data.classes,
            data.pixels("train").tolist(),
            data.working_size,
            data.side,
            data.instance_area(),
        )

    def working_shape(self, size: tf.Tensor) -> tf.Tensor:
        """Is `images.working_shape`, in the graph."""
        if self.working_size is None:
            return size
        shorter = tf.reduce_min(size)
        return (size * tf.minimum(shorter, self.working_size) + shorter // 2) // shorter


class Task(abc.ABC):
    """Heads, losses, predictions and metrics. Labels are int32 ids, as `segments` describes.

    Attributes:
      NAME: Identifies the task in an export.
      MAIN_METRICS: Those to show in a table. The first chooses between models by default.
      USES_INSTANCES: Whether its labels carry instances.
      DENSE: Whether it answers for each pixel, and not once for the image.
    """

    NAME: str
    MAIN_METRICS: Sequence[str]
    USES_INSTANCES = False
    DENSE = True

    def check_domain(self, domain: Domain) -> None:  # noqa: B027
        """Raises InputError if the data cannot teach this task."""

    @abc.abstractmethod
    def heads(self, domain: Domain) -> Dict[str, Head]:
        """Returns what the network must put out."""

    @abc.abstractmethod
    def losses(self, outputs: Tensors, labels: tf.Tensor, domain: Domain) -> Tensors:
        """Returns each term as [N], for labels at the scale that the network saw."""

    @abc.abstractmethod
    def scores(self, outputs: Tensors, size: tf.Tensor) -> Tensors:
        """Returns maps [N, *size, channels] that can be averaged over views of an image."""

    def logits(self, outputs: Tensors, size: layers.Size) -> tf.Tensor:
        """Returns [N, *size, classes], or [N, 1, 1, classes]. Only some methods need them."""
        raise NotImplementedError

    def unflip(self, scores: Arrays) -> Arrays:
        """Turns the scores of one mirrored image into those of the image itself."""
        return {name: value[:, ::-1] for name, value in scores.items()}

    @abc.abstractmethod
    def decide(self, scores: Tensors, domain: Domain) -> Tensors:
        """Returns what a served model answers: 'labels', 'confidence', and any more."""

    @abc.abstractmethod
    def tally(self, prediction: Arrays, truth: np.ndarray, classes: Classes) -> Any:
        """Returns one image's counts, which `+` adds up."""

    @abc.abstractmethod
    def metrics(self, tally: Any, classes: Classes) -> Metrics:
        """Derives every metric from the summed counts."""

    def empty_tally(self, classes: Classes) -> Any:
        nothing = np.zeros((0, 0), np.int32)
        return self.tally(
            dict.fromkeys(("labels", "instances", "confidence"), nothing), nothing, classes
        )

    def confusion(self, tally: Any) -> Optional[np.ndarray]:
        """Returns counts as [true class, predicted class], if the task has such."""
        return None

    def rate(self, sample: Arrays, classes: Classes) -> float:
        """Scores one sample: a prediction with its 'image' and 'truth'.

        The lowest are the worst.
        """
        value = self.metrics(self.tally(sample, sample["truth"], classes), classes)
        return 1.0 if value[self.MAIN_METRICS[0]] is None else value[self.MAIN_METRICS[0]]

    def panels(self, sample: Arrays, classes: Classes) -> Dict[str, np.ndarray]:
        """Draws such a sample in RGB panels of one height, 'truth' and 'prediction' among them."""
        predicted = segments.pack(sample, classes)
        return pictures.of_labels(sample["image"], sample["truth"], predicted, classes)
