"""The base class of tasks, which defines a model's heads, losses, predictions and metrics.

A task reads no files and knows no optimizer. What it needs to know of the data is in a Domain.
"""

import abc
import math
from typing import Any, Dict, Mapping, NamedTuple, Optional, Sequence

import numpy as np

from naive_student.base.compat import tf
from naive_student.estimators.metrics.metric_values import Metrics
from naive_student.estimators.networks import layers
from naive_student.estimators.networks.network import Head
from naive_student.estimators.tasks import output_types
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import segments

Tensors = Dict[str, tf.Tensor]
Arrays = Mapping[str, np.ndarray]
Classes = Sequence[spec.Class]


class Domain(NamedTuple):
    """What a model needs to know about its data. Lengths and areas are at the working size.

    Attributes:
      classes: In id order.
      class_pixels: Each class's pixel count in the training labels.
      working_size: The shorter side to which larger images are shrunk.
      side: The shorter side of a typical training image.
      instance_area: The mean area of the training labels' instances, or 0.
      most_instances: The most that one training or validation image has.
      least_instance_area: The least mean area that a thing's instances have in one training
        image.
      is_sparse: Whether the labels are strokes or clicks.
    """

    classes: Classes
    class_pixels: Sequence[int]
    working_size: Optional[int]
    side: int
    instance_area: float = 0.0
    most_instances: int = 0
    least_instance_area: float = 0.0
    is_sparse: bool = False

    @classmethod
    def of(cls, data: records.Data) -> "Domain":
        """Returns the domain of a prepared data set."""
        return cls(
            data.classes,
            data.class_pixels("train").tolist(),
            data.working_size,
            data.typical_side,
            data.instance_area(),
            max(map(data.instance_count, (*data.train, *data.val)), default=0),
            data.least_instance_area(),
            data.is_sparse,
        )

    def shrunk_to(self, working_size: Optional[int]) -> "Domain":
        """Returns the domain of a model that works at no more than this size."""
        if working_size is None or working_size >= (self.working_size or math.inf):
            return self
        ratio = min(working_size / self.side, 1)
        return self._replace(
            working_size=working_size,
            side=min(self.side, working_size),
            instance_area=self.instance_area * ratio**2,
            least_instance_area=self.least_instance_area * ratio**2,
        )

    def working_shape(self, size: tf.Tensor) -> tf.Tensor:
        """Shrinks an int32 (height, width) to the working size, as `images.working_shape` does."""
        if self.working_size is None:
            return size
        shorter = tf.reduce_min(size)
        return (size * tf.minimum(shorter, self.working_size) + shorter // 2) // shorter


class Task(abc.ABC):
    """What a model learns: its heads, losses, predictions and metrics.

    Labels are int32 maps of `class + 256 * instance`, with 255 for void. Without USES_INSTANCES,
    they are plain class ids.

    Attributes:
      NAME: Identifies the task in an export.
      MAIN_METRICS: Names of the metrics for tables. By default, the first picks the best model.
      USES_INSTANCES: Whether its labels carry instances.
      DENSE: Whether it predicts for each pixel, and not once for the image.
      LOOPS_OVER_IMAGES: Whether its `decide` does, unless the batch is known to hold one. ONNX is
        then converted from a copy of the graph for one image.
    """

    NAME: str
    MAIN_METRICS: Sequence[str]
    USES_INSTANCES = False
    DENSE = True
    LOOPS_OVER_IMAGES = False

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

    def warnings(self, data: records.Data) -> Sequence[str]:
        """Returns a line for each setting of this task that does not suit the data."""
        return []

    @abc.abstractmethod
    def heads(self, domain: Domain) -> Dict[str, Head]:
        """Returns the outputs that the network must give, by name."""

    @abc.abstractmethod
    def losses(self, outputs: Tensors, labels: tf.Tensor, domain: Domain) -> Tensors:
        """Builds the loss.

        Args:
          outputs: float32 [N, h, w, channels] for each head, at its decoder's resolution.
          labels: int32 [N, H, W], at the size of the images that the network saw.
          domain: The data's classes and sizes.

        Returns:
          Named terms, each float32 [N]. The loss is the sum of their means.
        """

    def calibrated(self, outputs: Tensors, domain: Domain) -> Tensors:
        """Returns the heads' outputs at inference, corrected for any bias of the training loss."""
        return outputs

    @abc.abstractmethod
    def scores(self, outputs: Tensors, size: tf.Tensor) -> Tensors:
        """Turns the heads' outputs into scores, such as probabilities, that can be averaged.

        Args:
          outputs: float32 [N, h, w, channels] for each head.
          size: int32 [2]: the (height, width) of the image.

        Returns:
          Named float32 maps [N, height, width, channels], or [N, channels] if it is not DENSE.
          Test-time augmentation averages them over the views of an image.
        """

    def logits(self, outputs: Tensors, size: layers.Size) -> tf.Tensor:
        """Returns class logits, [N, *size, classes] or [N, 1, 1, classes], for some methods."""
        raise NotImplementedError

    def unflip(self, scores: Arrays) -> Arrays:
        """Turns one mirrored image's scores, each [H, W, channels], into the image's own."""
        return {name: value[:, ::-1] for name, value in scores.items()}

    @abc.abstractmethod
    def decide(self, scores: Tensors, domain: Domain) -> Tensors:
        """Turns scores into predictions, which are what an exported model returns.

        Args:
          scores: From `scores`, perhaps averaged over views.
          domain: The data's classes and sizes.

        Returns:
          int32 'labels' and float32 'confidence', each [N, H, W], or [N] if it is not DENSE. There
          may be more, such as 'instances'.
        """

    @abc.abstractmethod
    def tally(self, prediction: Arrays, truth: np.ndarray, classes: Classes) -> Any:
        """Counts what the metrics need, in NumPy, for one image.

        Args:
          prediction: The outputs of `decide`, without the batch axis.
          truth: Its labels, [H, W].
          classes: In id order.

        Returns:
          Counts of any type that `+` adds up over images, such as a confusion matrix.
        """

    @abc.abstractmethod
    def metrics(self, tally: Any, classes: Classes) -> Metrics:
        """Returns every metric by name, from summed counts. Higher is better, None undefined."""

    def empty_tally(self, classes: Classes) -> Any:
        """Returns the counts of no image, with which a sum starts."""
        no_pixels = np.zeros((0, 0), np.int32)
        prediction = dict.fromkeys(("labels", "instances", "confidence"), no_pixels)
        return self.tally(prediction, no_pixels, classes)

    def confusion(self, tally: Any) -> Optional[np.ndarray]:
        """Returns the confusion matrix, [true class, predicted class], if the task has one."""
        return None

    def rate(self, sample: Arrays, classes: Classes) -> float:
        """Scores one sample by the main metric, so that the worst ones can be shown.

        Args:
          sample: One image's prediction, with the 'image' and its labels as 'truth'.
          classes: In id order.

        Returns:
          A score for which higher is better, and 1 if the metric is undefined.
        """
        metrics = self.metrics(self.tally(sample, sample["truth"], classes), classes)
        score = metrics[self.MAIN_METRICS[0]]
        return 1.0 if score is None else score

    def panels(self, sample: Arrays, classes: Classes) -> Dict[str, np.ndarray]:
        """Draws one sample for TensorBoard and the report.

        Args:
          sample: As for `rate`.
          classes: In id order.

        Returns:
          uint8 RGB images of one height by name, 'truth' and 'prediction' among them.
        """
        predicted = segments.pack(sample, classes)
        return output_types.label_panels(sample["image"], sample["truth"], predicted, classes)
