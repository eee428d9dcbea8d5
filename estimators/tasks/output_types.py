"""The three types of prediction: a class mask, a mask with instances, and one class an image.

Each knows how its predictions are tiled, drawn and saved. They stand apart from `Task` because an
export holds no code: its type is told from its signature, so a plug-in's export needs no plug-in.
"""

from typing import Any, Callable, Dict, List, Mapping, Sequence, Tuple, Type

import numpy as np
from PIL import Image, ImageDraw
from scipy import sparse
from scipy.sparse import csgraph

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import segments
from naive_student.input_fns.loading.augment import Augment
from naive_student.input_fns.media import image_files, images, tiles
from naive_student.input_fns.readers import class_folders
from naive_student.input_fns.writers import predictions
from naive_student.input_fns.writers.base import Writer
from naive_student.input_fns.writers.masks import MasksWriter

_PANEL_SIDE = 360
_THUMBNAIL_SIDE = 160
_ERROR_STRIPES = np.uint8([(255, 40, 40), (255, 255, 255)])  # Any one colour may be a class's.

# Tiles are compared this many pixels beyond a core. Further out, a tile has too little context.
_BAND = 32
Prediction = Mapping[str, np.ndarray]
_OUTLINE_REACH = 4  # Pixels that decide whether an instance gets an outline.
_FIRST_ROUND_ALONE = "--gin_param=\"experiment.rounds=['teacher']\""


def label_panels(
    image: np.ndarray, truth: np.ndarray, predicted: np.ndarray, classes: Sequence[spec.Class]
) -> Dict[str, np.ndarray]:
    """Draws one segmented image, shrunk to a size for viewing.

    Args:
      image: uint8 RGB [H, W, 3].
      truth: Segment ids [H, W], with 255 for void.
      predicted: The same, from the model.
      classes: In id order, for their colours.

    Returns:
      uint8 RGB panels: 'input', 'truth', 'prediction', and 'errors', striped where it is wrong.
    """
    size = images.working_shape(image.shape, _PANEL_SIDE)
    image = images.resize(image, size)
    truth, predicted = (images.resize_labels(ids, size) for ids in (truth, predicted))
    is_wrong = segments.classes_of(predicted) != segments.classes_of(truth)
    mistakes = image // 3
    rows, columns = np.nonzero(is_wrong & (truth != spec.VOID))
    mistakes[rows, columns] = _ERROR_STRIPES[(rows + columns) // 3 % 2]
    return {
        "input": image,
        "truth": segments.paint(truth, classes),
        "prediction": segments.paint(predicted, classes),
        "errors": mistakes,
    }


def captioned(image: np.ndarray, text: str) -> np.ndarray:
    """Returns a uint8 RGB image as a square thumbnail, above a line of text."""
    sheet = Image.new("RGB", (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE + 16), "white")
    sheet.paste(Image.fromarray(images.resize(image, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))))
    # Pillow's built-in font has only Latin-1.
    line = " ".join(text.encode("latin-1", "backslashreplace").decode("latin-1").split())
    ImageDraw.Draw(sheet).text((2, _THUMBNAIL_SIDE + 3), line, "black")
    return np.asarray(sheet)


class InstanceStitcher:
    """Numbers the pieces of instances across tiles, which must come row by row.

    Two pieces are one instance if their IoU is above a half in a band that both tiles saw.
    """

    def __init__(self, size: Sequence[int]) -> None:
        self._pieces = np.zeros(size[:2], np.int32)
        self._count = 0
        self._links: List[Tuple[int, int]] = []

    def add(self, tile: tiles.Tile, instances: np.ndarray) -> None:
        """Takes one tile's instances: integers the size of its window, 0 or from 1 up."""
        pieces = np.where(instances > 0, instances + self._count, 0)
        self._count += int(instances.max())
        (rows, columns), (top, left) = tile.core, (axis.start for axis in tile.window)
        above = slice(max(rows.start - _BAND, top), rows.start), columns
        beside = rows, slice(max(columns.start - _BAND, left), columns.start)
        for ys, xs in (above, beside):
            own = pieces[ys.start - top : ys.stop - top, xs.start - left : xs.stop - left]
            self._links += _matches(self._pieces[ys, xs], own)
        self._pieces[tile.core] = pieces[tile.core_in_window]

    def joined(self, maps: Dict[str, np.ndarray]) -> Dict[str, np.ndarray]:
        """Adds 'instances', 1…n, to the stitched maps, which it changes in place.

        An instance takes its 'labels' and 'confidence' from its largest piece.
        """
        size = self._count + 1
        links = np.array(self._links, int).reshape(-1, 2).T
        graph = sparse.coo_matrix((np.ones(links.shape[1]), tuple(links)), (size, size))
        _, instance_of_piece = csgraph.connected_components(graph, directed=False)
        areas = np.zeros(size, np.int64)
        values = {name: np.zeros(size, maps[name].dtype) for name in ("labels", "confidence")}
        for tile in tiles.cover(self._pieces.shape):
            pieces = self._pieces[tile.core]
            areas += np.bincount(pieces.ravel(), minlength=size)
            for name, by_piece in values.items():
                by_piece[pieces] = maps[name][tile.core]
        areas[0] = 0
        largest_piece = np.zeros(size, int)
        for piece in np.argsort(areas, kind="stable"):
            largest_piece[instance_of_piece[piece]] = piece
        # An instance that lies wholly in a tile's margin takes no number.
        numbers = np.cumsum(np.bincount(instance_of_piece, areas) > 0)[instance_of_piece]
        for tile in tiles.cover(self._pieces.shape):
            pieces = self._pieces[tile.core]
            for name, by_piece in values.items():
                leading = by_piece[largest_piece[instance_of_piece]]
                np.copyto(maps[name][tile.core], leading[pieces], where=pieces > 0)
            self._pieces[tile.core] = numbers[pieces]
        return {**maps, "instances": self._pieces}


def _matches(earlier: np.ndarray, later: np.ndarray) -> List[Tuple[int, int]]:
    """Returns the pairs of numbers, one from each map of the same pixels, with an IoU above 0.5."""
    in_both = (earlier > 0) & (later > 0)
    if not in_both.any():
        return []
    pairs, overlaps = np.unique([earlier[in_both], later[in_both]], axis=1, return_counts=True)
    unions = (
        np.bincount(earlier.ravel())[pairs[0]] + np.bincount(later.ravel())[pairs[1]] - overlaps
    )
    return list(zip(*pairs[:, 2 * overlaps > unions]))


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
            if tile.core == np.s_[0 : size[0], 0 : size[1]]:
                return maps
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
        return captioned(image, caption)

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
