"""What the writers of all formats share. They say what files hold, and `OutputFolder` writes."""

import abc
import re
from pathlib import Path
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence

import numpy as np

from naive_student.base.output_folders import Files
from naive_student.input_fns import spec
from naive_student.input_fns.labels import shapes
from naive_student.input_fns.media import text_files

# Maps of the size at which the model saw the image, which for a very large one is not its own.
Prediction = Mapping[str, np.ndarray]
# One image's part of the files that cover all images, as plain JSON.
Row = Dict[str, Any]

# Some tools take no subfolders, and a folder named like test_drive/ would be read as a split.
_FOLDER_SEPARATOR = "__"
_UNFIT_FOR_XML_AND_PATHS = re.compile(r"[\x00-\x1f\\\ud800-\udfff]")


class WrittenImage(NamedTuple):
    """A picture whose label is to be written.

    Attributes:
      file_name: That of its copy, in a format that has one.
      pixels: uint8 RGB [H, W, 3].
      original: The file to copy, or None if the pixels must be encoded.
    """

    file_name: str
    pixels: np.ndarray
    original: Optional[Path] = None

    @property
    def size(self) -> spec.Size:
        """Its height and width."""
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def stem(self) -> str:
        """The name without its extension."""
        return self.file_name.rpartition(".")[0]


class WrittenLabel(NamedTuple):
    """One image's label in a format.

    Attributes:
      files: Those that hold nothing else.
      entries: Its part of the index, as plain JSON.
      drawn: As it will be read back, with the indices of the writer's classes.
      polygons: Its shapes, whose geometry is float [N, 2]: x and y in the image's pixels.
    """

    files: Files
    entries: Any
    drawn: spec.Annotation
    polygons: Sequence[shapes.Shape] = ()


class Writer(abc.ABC):
    """Gives the files of one format's labels.

    Attributes:
      HOW_TO_OPEN: A sentence for the user, in which {folder} stands for the folder.
      INDEX: The files that hold the labels of all images.
    """

    HOW_TO_OPEN = ""
    INDEX: Sequence[str] = ()

    def __init__(self, folder: Path, classes: Sequence[spec.Class]) -> None:
        """Takes the output folder, and the model's classes if any are known."""
        self._folder, self._classes = folder, classes

    @abc.abstractmethod
    def label(self, image: WrittenImage, prediction: Prediction) -> WrittenLabel:
        """Converts one image's 'labels' [h, w], and any 'instances'."""

    def class_list(self) -> Files:
        """Returns the file that names the classes, if the format has one."""
        return {}

    def summary(self, name: str, prediction: Prediction) -> List[Row]:
        """Returns the rows for `index` that even a frame with no files of its own has."""
        return []

    def index(self, rows: Sequence[Row]) -> Files:
        """Returns the files of INDEX.

        Args:
          rows: Each image's 'file_name', 'height', 'width', and any `entries` as its 'label'.
            In `predict`'s own layout, the `entries` and the `summary` rows themselves.
        """
        return {}


def flat_name(name: str) -> str:
    """Returns a name without folders, stray spaces, or anything else that a tool would change."""
    flat = text_files.normalize(name.replace("/", _FOLDER_SEPARATOR))
    return _UNFIT_FOR_XML_AND_PATHS.sub("_", flat).lstrip(". ") or "_"
