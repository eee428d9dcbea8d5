"""What `predict` keeps in its --output_dir. `file_tree` knows the plain layout's names too."""

import abc
import dataclasses
import functools
import os
from pathlib import Path
from typing import List, Mapping, Optional, Sequence, Tuple

from naive_student.base import errors, files, serialization
from naive_student.base.output_folders import Files, OutputFolder
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.estimators.tasks import output_types
from naive_student.experiments.prediction import journal
from naive_student.input_fns import spec
from naive_student.input_fns.labels import file_tree, prelabel_manifest
from naive_student.input_fns.media import frames, images, tiles
from naive_student.input_fns.preparation import prelabels
from naive_student.input_fns.writers import predictions
from naive_student.input_fns.writers.base import Row, WrittenImage

MARKER = file_tree.PREDICTIONS_MARKER
SUGGEST_MARKER = ".naive-student-suggest"  # Tells the data set of `suggest` from that of `predict`.
OVERLAYS = "overlays"
AREAS = prelabel_manifest.AREAS
OUTPUT_NAMES = (*predictions.OUTPUT_NAMES, OVERLAYS, AREAS)


@dataclasses.dataclass(frozen=True)
class PredictionsMarker(serialization.StoredRecord):
    """predictions.json, which says what the ids in the labels mean."""

    FORMAT = "predictions"

    classes: Sequence[spec.Class]


class PredictedFrame:
    """A `Frame` with any prediction on it. A very large image's maps are as the model saw it."""

    def __init__(self, frame: frames.Frame, predictor: Optional[Predictor] = None) -> None:
        self.pixels, self.original, self.seconds = frame.pixels, frame.original, frame.seconds
        self.prediction: Prediction = {}
        if predictor:  # At full size, those maps would take gigabytes.
            size = tiles.input_shape(self.pixels.shape, predictor.metadata.working_size)
            self.prediction = predictor.predict(images.resize(self.pixels, size), labels_only=True)
        self._digest = ""

    @property
    def digest(self) -> str:
        """That of its pixels."""
        self._digest = self._digest or prelabels.image_digest(self.pixels)
        return self._digest


class Layout(abc.ABC):
    """Says which files an output folder has. The folder must be locked.

    Attributes:
      IS_DATA_SET: Whether it holds the pictures themselves, for a person to correct their labels.
      MARKER: The file that says what the folder is.
      index_files: Those that are written anew when a picture is added.
    """

    IS_DATA_SET: bool
    MARKER: str
    index_files: Sequence[str]

    def __init__(self, outputs: OutputFolder, classes: Sequence[spec.Class]) -> None:
        self.outputs, self.classes = outputs, classes

    @abc.abstractmethod
    def earlier_classes(self) -> Optional[Sequence[spec.Class]]:
        """Returns the classes of the labels that are there, if there are any."""

    @abc.abstractmethod
    def start(self) -> None:
        """Marks the folder as what it is, and lists the classes."""

    @abc.abstractmethod
    def files_of(self, stem: str, frame: PredictedFrame) -> Tuple[Files, List[Row]]:
        """Returns the files of one picture, in the order of writing, and its rows for `index`."""

    @abc.abstractmethod
    def index(self, rows: Sequence[Row]) -> Files:
        """Returns `index_files`, from the rows of all that the folder holds."""

    @abc.abstractmethod
    def _top_names(self) -> Sequence[str]:
        """Returns the files and subfolders that belong to the layout."""

    def stem(self, name: str) -> str:
        """Returns the stem of a picture's files."""
        return name

    def key(self, name: str) -> str:
        """Returns what two names share if their files would clash."""
        return name

    def summary(self, name: str, frame: PredictedFrame) -> List[Row]:
        """Returns the rows for `index` that even a frame with no files of its own has."""
        return []

    def note_written(self, stem: str, frame: PredictedFrame, digests: Mapping[str, str]) -> None:  # noqa: B027
        """Takes the digests of a picture's files, once they are in place."""

    def present_files(self) -> List[str]:
        """Lists the files in the layout's places, whoever wrote them."""
        tops = [self.outputs.path / name for name in self._top_names()]
        below = (file_tree.scan(top)[0] if top.is_dir() else [top] for top in tops if top.exists())
        return [self.outputs.name_of(path) for paths in below for path in paths]

    def clear(self) -> None:
        """Deletes all but the marker, or nothing if a file is the user's. Pictures go last."""
        names = [name for name in self.present_files() if name != self.MARKER]
        names.sort(key=lambda name: ("images/" not in name, name.endswith(".json")))
        self.outputs.write(dict.fromkeys(names))

    def write_each(self, contents: Files) -> None:
        """Writes files that cover all pictures. One that has nothing new may stay as edited."""
        for name, content in contents.items():
            self.outputs.write({name: content}, keep_edits=True)

    def take_over(self, marker: str) -> None:
        """Deletes what a killed command was writing, and says whose the folder is.

        Args:
          marker: The journal of `predict`, or SUGGEST_MARKER.
        """
        (self.outputs.path / marker).touch()
        for other in {journal.FILE, SUGGEST_MARKER} - {marker}:
            files.remove(self.outputs.path / other)
        files.remove_partial_files(self.outputs.path)
        for name in self._top_names():
            files.remove_partial_files(self.outputs.path / name, "**")


class PlainLayout(Layout):
    """Labels and overlays, in subfolders like the inputs'."""

    IS_DATA_SET = False
    MARKER = MARKER

    def __init__(
        self,
        outputs: OutputFolder,
        classes: Sequence[spec.Class],
        output_type: output_types.ClassMask,
    ) -> None:
        """Refuses a folder in which the outputs' names are taken."""
        super().__init__(outputs, classes)
        self._output_type, self._writer = output_type, output_type.WRITER(outputs.path, classes)
        self.index_files = (MARKER, *self._writer.INDEX)
        if prelabel_manifest.read(outputs.path):
            raise errors.InputError(
                f"--output_dir: {outputs.path} holds a data set of pre-labels. Give the same "
                "--format, or choose another folder."
            )
        for path in (outputs.path / name for name in OUTPUT_NAMES):
            if os.path.lexists(path) and not (outputs.path / MARKER).exists():
                raise errors.InputError(
                    f"--output_dir: {path} was not written by `predict`, and could be "
                    "overwritten. Choose another folder."
                )

    def earlier_classes(self) -> Optional[Sequence[spec.Class]]:
        if not file_tree.is_predictions_folder(self.outputs.path):
            return None
        return serialization.read(self.outputs.path / MARKER, PredictionsMarker).classes

    def start(self) -> None:
        marker = PredictionsMarker(self.classes)
        self.write_each({MARKER: functools.partial(serialization.write, record=marker)})

    def files_of(self, stem: str, frame: PredictedFrame) -> Tuple[Files, List[Row]]:
        def write_overlay(path: Path) -> None:
            overlay = self._output_type.overlay(frame.pixels, frame.prediction, self.classes)
            images.write(path, overlay, "PNG", compress_level=1)

        file_name = stem + (frame.original.suffix if frame.original else ".jpg")
        image = WrittenImage(file_name, frame.pixels, frame.original)
        own, entries, *_ = self._writer.label(image, frame.prediction)
        if frame.seconds is None:  # A video's overlay is a video.
            own[f"{OVERLAYS}/{stem}.png"] = write_overlay
        return own, [entries] if entries else []

    def summary(self, name: str, frame: PredictedFrame) -> List[Row]:
        return self._writer.summary(name, frame.prediction)

    def note_written(self, stem: str, frame: PredictedFrame, digests: Mapping[str, str]) -> None:
        mask, size = f"labels/{stem}.png", frame.pixels.shape[:2]
        if mask in digests:
            labels, instances = frame.prediction["labels"], frame.prediction.get("instances")
            drawn = spec.Annotation(
                images.resize_labels(labels, size), instances if labels.shape == size else None
            )
            path = self.outputs.path / mask
            prelabels.remember_mask(frame.digest, path, digests[mask], drawn, self.classes)

    def index(self, rows: Sequence[Row]) -> Files:
        return self._writer.index(rows)

    def _top_names(self) -> Sequence[str]:
        return (MARKER, *OUTPUT_NAMES)
