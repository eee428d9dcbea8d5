"""The panoptic segmentation task, in the manner of Panoptic-DeepLab (Cheng et al. 2020).

Besides classes, the network finds each instance's centre, and points from each pixel to its own.
"""

import dataclasses
from typing import Any, Dict, List, NamedTuple, Optional, Sequence

import gin
import numpy as np

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.metrics import panoptic_metrics
from naive_student.estimators.networks import layers
from naive_student.estimators.networks.network import Head
from naive_student.estimators.tasks import base, grouping, semantic
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import segments

_PAPER_SIDE = 1024  # The published constants are for images of 1024×2048.
_PAPER_MAX_INSTANCES = 200
_SMALL_INSTANCE_WEIGHT = 3
# The offset head's unit is this many of its own pixels, so that its outputs stay near 1.
_OFFSET_UNIT = 8


class Lengths(NamedTuple):
    """The settings of `Panoptic` that are in pixels, with each None worked out for the data."""

    sigma: float
    suppression: int
    small_instance_area: float  # Smaller instances weigh three times as much, as in the paper.
    stuff_area: float
    thing_area: float


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Panoptic(semantic.Semantic):
    """Panoptic segmentation: a class for every pixel, and an instance for those of things.

    Lengths and areas are in pixels at the working size. None scales the paper's to the data.
    Below, s is the working images' shorter side / 1024.

    Attributes:
      center_weight: Of the centre heatmap's squared error.
      offset_weight: Of the offsets' absolute error, measured as if the image were 1024 high.
      sigma: Of the Gaussian at each centre. None is the largest of 8 s, 2, and a tenth of the mean
        instance's side.
      center_threshold: The heatmap value that a centre must exceed.
      suppression: The side of the square in which a centre must be the heatmap's maximum. None
        is about `suppression_sigmas` times sigma, and at least 7.
      max_instances: The most centres in an image, or in a tile. None is twice the most instances
        in a training or validation image, and at least 200.
      stuff_area: A stuff class with fewer pixels in an image becomes void. None is 2048 s².
      thing_area: A smaller instance becomes void. None is a tenth of the least mean area that a
        thing's instances have in one training image.
      suppression_sigmas: The side that `suppression` takes when it is None, in sigmas.
      own_decoder: Whether centres and offsets have a decoder of their own. If not, they are 1×1
        convolutions on the classes' one, and with `pool_labels` their losses are taken there too.
    """

    NAME = "panoptic"
    MAIN_METRICS = ["pq", "ap", "miou"]
    USES_INSTANCES = True
    LOOPS_OVER_IMAGES = True

    class_weights: bool = False
    hardest_share: float = 0.2
    center_weight: float = 200.0
    offset_weight: float = 0.01
    sigma: Optional[float] = None
    center_threshold: float = 0.1
    suppression: Optional[int] = None
    max_instances: Optional[int] = None
    stuff_area: Optional[float] = None
    thing_area: Optional[float] = 0.0
    suppression_sigmas: float = 1.5
    own_decoder: bool = True

    def check(self) -> None:
        super().check()
        self.at_least(0, "center_weight", "offset_weight", "stuff_area")
        self.at_least(0, "thing_area", "suppression_sigmas")
        self.at_least(0.5, "sigma")
        self.at_least(1, "max_instances")
        self.fraction("center_threshold")
        self.require(
            "suppression",
            self.suppression is None or (self.suppression > 1 and self.suppression % 2 == 1),
            "odd, from 3 up",
        )

    def check_domain(self, domain: base.Domain) -> None:
        if not domain.instance_area:
            raise errors.InputError(
                "the panoptic task needs instances, and the training labels have none. Add "
                "train/instances/ or use a format that has them, and check dataset.things."
            )

    def warnings(self, data: records.Data) -> Sequence[str]:
        domain = base.Domain.of(data)
        most, limit = domain.most_instances, self.instance_limit(domain)
        if most > limit:
            return [
                f"An image has {most} instances, and the model can give only {limit}. "
                "Raise Panoptic.max_instances."
            ]
        if self.max_instances is None and most > _PAPER_MAX_INSTANCES:
            return [
                f"An image has {most} instances, so a new model may give up to {limit}. For fuller "
                "images, set Panoptic.max_instances."
            ]
        return []

    def instance_limit(self, domain: base.Domain) -> int:
        """Returns `max_instances`, with None worked out for the data."""
        from_data = max(2 * domain.most_instances, _PAPER_MAX_INSTANCES)
        return self.max_instances or min(from_data, segments.MAX_INSTANCES)

    def lengths(self, domain: base.Domain) -> Lengths:
        """Returns the lengths and areas for a data set, in pixels at its working size."""
        scale = domain.side / _PAPER_SIDE
        # A large object's centre cannot be placed to a few pixels, nor any to within the stride.
        sigma = self.sigma or max(8 * scale, domain.instance_area**0.5 / 10, 2.0)
        return Lengths(
            sigma,
            self.suppression or max(2 * round(self.suppression_sigmas / 2 * sigma) + 1, 7),
            4096 * scale**2,
            2048 * scale**2 if self.stuff_area is None else self.stuff_area,
            domain.least_instance_area / 10 if self.thing_area is None else self.thing_area,
        )

    def heads(self, domain: base.Domain) -> Dict[str, Head]:
        # They start near zero, or the heatmap's large weight would swamp the first steps.
        centers = (
            Head(1, "instance_decoder", 1e-4)
            if self.own_decoder
            else Head(1, gain=1e-4, plain=True)
        )
        return {
            **super().heads(domain),
            "centers": centers,
            "offsets": centers._replace(channels=2),
        }

    def targets(self, ids: np.ndarray, domain: base.Domain, stride: float = 1) -> List[np.ndarray]:
        """Makes one image's training targets, in NumPy.

        Args:
          ids: Its labels, int32 [H, W].
          domain: The data's classes and sizes.
          stride: How many pixels of the image lie between two of `ids`. Offsets are in the latter.

        Returns:
          Five float32 maps [H, W, channels]: the centre heatmap, the (y, x) offsets to the centres,
          and each pixel's weight in the heatmap's loss, the offsets' and the cross-entropy. Void
          and crowds say nothing about centres.
        """
        lengths, (height, width) = self.lengths(domain), ids.shape
        sigma = lengths.sigma / stride
        things = [index for index, class_ in enumerate(domain.classes) if class_.is_thing]
        is_crowd_or_void = np.isin(ids, [spec.VOID, *things])
        rows, columns = np.nonzero(segments.instances_of(ids))
        _, instance, areas = np.unique(ids[rows, columns], return_inverse=True, return_counts=True)
        centers = np.stack([np.bincount(instance, axis) / areas for axis in (rows, columns)], -1)
        heat, reach = np.zeros((height, width, 1), np.float32), int(3 * sigma) + 1
        for center in centers:
            ys, xs = (
                np.arange(max(int(c) - reach, 0), min(int(c) + reach + 2, n))
                for c, n in zip(center, ids.shape)
            )
            squared = (ys[:, None] - center[0]) ** 2 + (xs - center[1]) ** 2
            window = heat[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1, 0]
            np.maximum(window, np.exp(-squared / (2 * sigma**2)), out=window)
        offsets, on_instance = np.zeros((height, width, 2), np.float32), np.zeros_like(heat)
        offsets[rows, columns] = centers[instance] - np.stack([rows, columns], -1)
        on_instance[rows, columns] = 1
        pixel_weights = np.ones_like(heat)
        is_small = areas[instance] * stride**2 < lengths.small_instance_area
        pixel_weights[rows, columns, 0] = np.where(is_small, _SMALL_INSTANCE_WEIGHT, 1)
        heat_weights = (~is_crowd_or_void[..., None]).astype(np.float32)
        return [heat, offsets, heat_weights, on_instance, pixel_weights]

    def losses(self, outputs: base.Tensors, labels: tf.Tensor, domain: base.Domain) -> base.Tensors:
        is_pooled = self._pools(labels) and not self.own_decoder
        ids, stride = labels, 1.0
        if is_pooled:
            ids = layers.resize_labels(labels, layers.size_of(outputs["centers"]))
            stride = int(labels.shape[1]) / int(ids.shape[1])

        def batch_targets(batch: np.ndarray) -> List[np.ndarray]:
            by_crop = (self.targets(crop, domain, stride) for crop in batch)
            return [np.stack(maps) for maps in zip(*by_crop)]

        targets = tf.py_func(batch_targets, [ids], [tf.float32] * 5)
        for target in targets:
            target.set_shape([*ids.shape, None])
        heat, offsets, heat_weights, offset_weights, pixel_weights = targets
        maps = self._instance_maps(outputs, layers.size_of(ids))

        def weighted_mean(error: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
            # Over the whole batch's pixels, or a sliver of an instance would weigh like a full one.
            total = tf.maximum(tf.reduce_mean(tf.reduce_sum(weights, [1, 2, 3])), 1.0)
            return tf.reduce_sum(error * weights, [1, 2, 3]) / total

        offset_weight = self.offset_weight * _PAPER_SIDE / domain.side * stride
        if is_pooled:
            terms = self._pooled_losses(outputs["classes"], labels % 256, domain)
        else:
            terms = self._class_losses(outputs, labels % 256, domain, pixel_weights[..., 0])
        center_error = tf.square(maps["centers"] - heat)
        terms["centers"] = self.center_weight * weighted_mean(center_error, heat_weights)
        offset_error = tf.abs(maps["offsets"] - offsets)
        terms["offsets"] = offset_weight * weighted_mean(offset_error, offset_weights)
        return terms

    def _instance_maps(self, outputs: base.Tensors, size: layers.Size) -> base.Tensors:
        """Returns the heatmap and the offsets, resized to `size` and in its pixels."""
        stride = tf.cast(size, tf.float32) / tf.cast(layers.size_of(outputs["offsets"]), tf.float32)
        offsets = outputs["offsets"] * (stride * _OFFSET_UNIT)
        return {
            "centers": layers.resize(outputs["centers"], size),
            "offsets": layers.resize(offsets, size),
        }

    def scores(self, outputs: base.Tensors, size: tf.Tensor) -> base.Tensors:
        """Adds 'centers' and 'offsets', in pixels of `size` whatever scale the network saw."""
        return {**super().scores(outputs, size), **self._instance_maps(outputs, size)}

    def unflip(self, scores: base.Arrays) -> base.Arrays:
        mirrored = super().unflip(scores)
        return {**mirrored, "offsets": mirrored["offsets"] * np.float32([1, -1])}

    def decide(self, scores: base.Tensors, domain: base.Domain) -> base.Tensors:
        lengths, size = self.lengths(domain), tf.shape(scores["centers"])[1:3]
        working = domain.working_shape(size)
        zoom = tf.cast(size, tf.float32) / tf.cast(working, tf.float32)
        is_thing = [class_.is_thing for class_ in domain.classes]
        limit = self.instance_limit(domain)

        def group_image(maps: base.Tensors) -> base.Tensors:
            positions, center_scores = grouping.find_centers(
                maps["centers"], self.center_threshold, lengths.suppression, limit
            )
            centers = grouping.Centers((positions + 0.5) * zoom - 0.5, center_scores)
            stuff_area, thing_area = (
                area * tf.reduce_prod(zoom) for area in (lengths.stuff_area, lengths.thing_area)
            )
            return grouping.group(
                maps["probabilities"], maps["offsets"], centers, is_thing, stuff_area, thing_area
            )

        # Centres are found at the working size, for which `suppression` is meant.
        batch = {**scores, "centers": layers.resize(scores["centers"], working)}
        if tf.dimension_value(scores["centers"].shape[0]) == 1:  # ONNX takes no loop within a loop.
            grouped = group_image({name: maps[0] for name, maps in batch.items()})
            return {name: values[None] for name, values in grouped.items()}
        dtypes = {"labels": tf.int32, "instances": tf.int32, "confidence": tf.float32}
        return tf.map_fn(group_image, batch, dtypes, parallel_iterations=1, back_prop=False)

    def tally(self, prediction: base.Arrays, truth: np.ndarray, classes: base.Classes) -> Any:
        return panoptic_metrics.tally(
            segments.pack(prediction, classes), prediction["confidence"], truth, classes
        )

    def metrics(self, tally: Any, classes: base.Classes) -> base.Metrics:
        return {
            **panoptic_metrics.from_tally(tally, classes),
            **super().metrics(tally.confusion, classes),
        }

    def confusion(self, tally: Any) -> np.ndarray:
        return super().confusion(tally.confusion)
