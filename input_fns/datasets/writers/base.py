"""What the writers of all formats share: the images' names and files, and the order of work."""

import abc
import shutil
from pathlib import Path
from typing import Any, Dict, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.formats import prelabel_manifest
from naive_student.input_fns.media import images
from naive_student.output_folders import OutputFolder

Prediction = Mapping[str, np.ndarray]
# One image's part of the files that cover all images, as plain JSON.
Row = Dict[str, Any]

# Some tools take no subfolders, and a folder named like test_drive/ would be read as a split.
_FOLDER_SEPARATOR = "__"


class WrittenImage(NamedTuple):
    """An image in images/: its file's name, and its height and width."""

    file_name: str
    size: spec.Size

    @property
    def stem(self) -> str:
        """The name without its extension."""
        return self.file_name.rpartition(".")[0]


class DatasetWriter(abc.ABC):
    """Fills a folder with images/ and one format's labels.

    Attributes:
      HOW_TO_OPEN: A sentence for the user, in which {folder} stands for the folder.
    """

    HOW_TO_OPEN: str

    def __init__(
        self, outputs: OutputFolder, classes: Sequence[spec.Class], working_size: Optional[int]
    ) -> None:
        """Takes the model's classes, if any are known, and the working size that it predicts at."""
        self._outputs, self._classes, self._working_size = outputs, classes, working_size
        self._name_by_stem: Dict[str, str] = {}

    def add(
        self,
        name: str,
        pixels: np.ndarray,
        original: Optional[Path],
        prediction: Optional[Prediction],
    ) -> Tuple[Row, Optional[spec.Annotation]]:
        """Writes one image, and what the format keeps in a file for each.

        Args:
          name: The image's, without an extension. It may hold folders.
          pixels: uint8 RGB [H, W, 3].
          original: A file to copy. None writes the pixels as a PNG.
          prediction: 'labels' [H, W], and perhaps 'instances'. None leaves the image unlabelled.

        Returns:
          The image's row for `write_index`, whose 'file_name' is its file in images/, and the label
          as it will be read back, with the indices of this writer's classes.
        """
        stem = name.replace("/", _FOLDER_SEPARATOR).lstrip(".")
        other_name = self._name_by_stem.setdefault(stem.lower(), name)
        if other_name != name:
            raise errors.InputError(
                f"{name} and {other_name} would both be written as {stem}. Rename one of them."
            )
        size = pixels.shape[0], pixels.shape[1]
        image = WrittenImage(stem + (original.suffix.lower() if original else ".png"), size)
        path = self._outputs.path / prelabel_manifest.IMAGES / image.file_name
        with self._outputs.replacing(path, durable=False) as temporary:
            if original:
                shutil.copyfile(original, temporary)
            else:
                images.write(temporary, pixels, "PNG", compress_level=3)
        row = {"file_name": image.file_name, "height": size[0], "width": size[1]}
        if prediction is None:
            return row, None
        entries, annotation = self._add_label(image, prediction)
        return {**row, "label": entries}, annotation

    @abc.abstractmethod
    def _add_label(
        self, image: WrittenImage, prediction: Prediction
    ) -> Tuple[Any, spec.Annotation]:
        """Returns what `write_index` gets as the row's 'label', and the label as it is read."""

    @abc.abstractmethod
    def write_index(self, rows: Sequence[Row]) -> None:
        """Writes the files that cover all images. An unlabelled image's row has no 'label'."""

    def _write_text(self, relative_path: str, text: str) -> None:
        self._outputs.write_text(self._outputs.path / relative_path, text)


def hex_color(class_: spec.Class) -> str:
    """Returns a class's colour as '#rrggbb'."""
    return "#" + bytes(class_.color).hex()
