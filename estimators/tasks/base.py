"""What a task must say. It knows no folder and no optimizer."""

import abc
from typing import Any, Dict, Mapping, NamedTuple, Optional, Sequence

import numpy as np

from naive_student.compat import tf
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.estimators.networks import layers
from naive_student.estimators.networks.network import Head
from naive_student.estimators.tasks import output_types, visualization
from naive_student.input_fns import records, spec
from naive_student.input_fns.formats import segments

Tensors = Dict[str, tf.Tensor]
Arrays = Mapping[str, np.ndarray]
Classes = Sequence[spec.Class]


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
            data.class_pixels("train").tolist(),
            data.working_size,
            data.typical_side,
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
      CONVERTS_TO_ONNX: False if the converter cannot handle its `decide`.
    """

    NAME: str
    MAIN_METRICS: Sequence[str]
    USES_INSTANCES = False
    DENSE = True
    CONVERTS_TO_ONNX = True

    @property
    def output_type(self) -> output_types.ClassMask:
        """How its predictions are cropped, tiled, drawn and saved."""
        return output_types.choose(self.DENSE, self.USES_INSTANCES)

    @property
    def learns_from_logits_alone(self) -> bool:
        """Whether a method may train it through `logits`, with no other target."""
        return not self.USES_INSTANCES and type(self).logits is not Task.logits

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
        return visualization.of_labels(sample["image"], sample["truth"], predicted, classes)
