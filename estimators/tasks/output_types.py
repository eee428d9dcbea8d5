"""The three types of prediction: a class mask, a mask with instances, and one class an image.

Each knows how its predictions are tiled, drawn and saved. They stand apart from `Task` because an
export holds no code: its type is told from its signature, so a plug-in's export needs no plug-in.
"""

from typing import Any, Callable, Dict, Mapping, Sequence, Type

import numpy as np

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.tasks import visualization
from naive_student.estimators.tasks.instance_stitching import InstanceStitcher
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import segments
from naive_student.input_fns.loading.augment import Augment
from naive_student.input_fns.media import image_files, images, tiles
from naive_student.input_fns.readers import class_folders
from naive_student.input_fns.writers import predictions
from naive_student.input_fns.writers.base import Writer
from naive_student.input_fns.writers.masks import MasksWriter

Prediction = Mapping[str, np.ndarray]
_OUTLINE_REACH = 4  # Pixels that decide whether an instance gets an outline.
_FIRST_ROUND_ALONE = "--gin_param=\"experiment.rounds=['teacher']\""


class ClassMask:
    """'labels' is [H, W]: a class for each pixel.

    Attributes:
      HAS_MASK: Whether 'labels' can be saved as a mask.
      OPTIONAL_OUTPUTS: Names of the outputs to skip when only labels and overlays are needed.
      WRITER: Saves predictions for the `predict` command.
      SUPERVISED_FLAG: The flag that trains on the labelled images alone.
    """

    HAS_MASK = True
    OPTIONAL_OUTPUTS: Sequence[str] = ("confidence",)  # It takes four times the labels' memory.
    WRITER: Type[Writer] = MasksWriter
    SUPERVISED_FLAG = "--gin_file=quick.gin, or for a ResNet --gin_file=supervised.gin"

    def check_data(self, task_name: str, data: records.Data, data_format: str) -> None:
        """Raises InputError if the data's labels are of another type."""
        if data_format == class_folders.NAME:
            raise errors.InputError(
                "the data has a folder for each class, and no masks. Use "
                "--gin_file=classification.gin."
            )

    def crop_size(self, augment: Augment, typical_side: int) -> int:
        """Returns the side of a training crop, given a typical image's shorter side."""
        return augment.crop_side(typical_side)

    def as_map(self, probabilities: tf.Tensor) -> tf.Tensor:
        """Returns an export's 'probabilities' as [N, H, W, classes], like `Task.logits`."""
        return probabilities

    def overlay(
        self, image: np.ndarray, prediction: Prediction, classes: Sequence[spec.Class]
    ) -> np.ndarray:
        """Draws a prediction on its image, uint8 [H, W, 3], and returns uint8 RGB.

        The maps may be smaller than the image, as those of a very large one are.
        """
        ids, (height, width) = self._ids(prediction, classes), image.shape[:2]
        if height * width <= tiles.MAX_PIXELS:
            return segments.overlay(image, ids, classes)
        rows_of_ids = images.resize_labels(np.arange(len(ids))[:, None], (height, 1))[:, 0]
        drawn = np.empty_like(image)
        for rows in image_files.strips(image.shape):
            window = slice(max(rows.start - _OUTLINE_REACH, 0), rows.stop + _OUTLINE_REACH)
            enlarged = images.resize_labels(ids[rows_of_ids[window]], image[window].shape[:2])
            strip = segments.overlay(image[window], enlarged, classes)
            drawn[rows] = strip[rows.start - window.start : rows.stop - window.start]
        return drawn

    def _ids(self, prediction: Prediction, classes: Sequence[spec.Class]) -> np.ndarray:
        return prediction["labels"]

    def predict_in_tiles(
        self, image: np.ndarray, predict: Callable[[np.ndarray], Prediction], size: Sequence[int]
    ) -> Dict[str, np.ndarray]:
        """Predicts on each tile of an image, and stitches the maps.

        Args:
          image: uint8 [h, w, 3], as the model is to see it.
          predict: Takes one tile, and returns its maps.
          size: The (height, width) to return the maps at.
        """
        stitched = self._stitched(image.shape, lambda tile: predict(image[tile.window]))
        return {
            name: images.resize_labels(values, (size[0], size[1]))
            for name, values in stitched.items()
        }

    def _stitched(
        self, size: Sequence[int], predict: Callable[[tiles.Tile], Prediction]
    ) -> Dict[str, np.ndarray]:
        stitched: Dict[str, np.ndarray] = {}
        for tile in tiles.cover(size):
            maps = dict(predict(tile))
            maps["labels"] = maps["labels"].astype(np.uint8)
            for name, values in maps.items():
                if name not in stitched:
                    stitched[name] = np.zeros((*size[:2], *values.shape[2:]), values.dtype)
                stitched[name][tile.core] = values[tile.core_in_window]
        return stitched


class InstanceMask(ClassMask):
    """Adds 'instances' [H, W]."""

    OPTIONAL_OUTPUTS = ()  # The confidence is each instance's score.
    WRITER = predictions.PanopticWriter
    SUPERVISED_FLAG = _FIRST_ROUND_ALONE

    def _ids(self, prediction: Prediction, classes: Sequence[spec.Class]) -> np.ndarray:
        return segments.pack(prediction, classes)

    def _stitched(
        self, size: Sequence[int], predict: Callable[[tiles.Tile], Prediction]
    ) -> Dict[str, np.ndarray]:
        if len(tiles.cover(size)) == 1:
            return super()._stitched(size, predict)
        stitcher = InstanceStitcher(size)

        def predict_other_maps(tile: tiles.Tile) -> Prediction:
            maps = dict(predict(tile))
            stitcher.add(tile, maps.pop("instances"))
            return maps

        return stitcher.joined(super()._stitched(size, predict_other_maps))


class ImageClass(ClassMask):
    """'labels' is a scalar: one class for the image. As a training label, it fills a mask."""

    HAS_MASK = False
    OPTIONAL_OUTPUTS = ()
    WRITER = predictions.ClassTableWriter
    SUPERVISED_FLAG = _FIRST_ROUND_ALONE

    def check_data(self, task_name: str, data: records.Data, data_format: str) -> None:
        if any(np.count_nonzero(record.pixels) > 1 for record in data.train):
            raise errors.InputError(
                f"the {task_name} task needs one class an image, and the data has masks. Lay it "
                f"out as {class_folders.LAYOUT}, or use another recipe."
            )

    def crop_size(self, augment: Augment, typical_side: int) -> int:
        return augment.crop_size or max(typical_side, 16)  # It must see all of the image.

    def as_map(self, probabilities: tf.Tensor) -> tf.Tensor:
        return probabilities[:, None, None]

    def overlay(
        self, image: np.ndarray, prediction: Prediction, classes: Sequence[spec.Class]
    ) -> np.ndarray:
        caption = f"{classes[prediction['labels']].name} {float(prediction['confidence']):.0%}"
        return visualization.captioned(image, caption)

    def predict_in_tiles(
        self, image: np.ndarray, predict: Callable[[np.ndarray], Prediction], size: Sequence[int]
    ) -> Dict[str, np.ndarray]:
        return dict(predict(image))


def choose(is_dense: bool, has_instances: bool) -> ClassMask:
    """Returns the type of a task that predicts for each pixel or not, with or without instances."""
    if not is_dense:
        return ImageClass()
    return InstanceMask() if has_instances else ClassMask()


def of_signature(serving_signature: Any) -> ClassMask:
    """Returns an export's type, from the SignatureDef of its `serving_default`."""
    outputs = serving_signature.outputs
    return choose(len(outputs["labels"].tensor_shape.dim) != 1, "instances" in outputs)
