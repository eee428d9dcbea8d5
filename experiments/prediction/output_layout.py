"""What an --output_dir holds: plain predictions, or a data set for a labelling tool.

`file_tree` knows the plain layout's names too.
"""

import abc
import dataclasses
import functools
import os
from pathlib import Path
from typing import Dict, Iterable, List, Mapping, Optional, Sequence, Set, Tuple

import numpy as np

from naive_student.base import errors, files, output_folders, serialization
from naive_student.base.output_folders import Files, OutputFolder, copy_of
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.experiments.prediction import clips, journal, tables
from naive_student.input_fns import records, spec
from naive_student.input_fns.decoding import DEFAULT, Decoding
from naive_student.input_fns.labels import file_tree, prelabel_manifest
from naive_student.input_fns.media import frames, images, tiles
from naive_student.input_fns.preparation import prelabels
from naive_student.input_fns.writers import base, by_format, predictions
from naive_student.input_fns.writers.base import Row, WrittenImage

MARKER = file_tree.PREDICTIONS_MARKER
SUGGEST_MARKER = ".naive-student-suggest"  # Tells the data set of `suggest` from that of `predict`.
LIVE_MARKER = ".naive-student-live"  # A folder with the name of each live input.
OVERLAYS = "overlays"
AREAS = prelabel_manifest.AREAS
OUTPUT_NAMES = (*predictions.OUTPUT_NAMES, OVERLAYS, AREAS, *tables.OUTPUT_NAMES)

_SUFFIXES_THAT_TOOLS_OPEN = (".jpg", ".jpeg", ".png")
AREAS_KEY = "areas"  # Tells these rows from a writer's.
_IMAGE, _SECONDS = "image", "seconds"


@dataclasses.dataclass(frozen=True)
class PredictionsMarker(serialization.StoredRecord):
    """predictions.json, which says what the ids in the labels mean."""

    FORMAT = "predictions"

    classes: Sequence[spec.Class]


class PredictedFrame:
    """A `Frame` with any prediction on it. A very large image's maps are as the model saw it."""

    def __init__(self, frame: frames.Frame, prediction: Optional[Prediction] = None) -> None:
        self.pixels, self.original, self.seconds = frame.pixels, frame.original, frame.seconds
        self.prediction, self._digest = prediction or {}, ""

    @classmethod
    def by(cls, predictor: Optional[Predictor], frame: frames.Frame) -> "PredictedFrame":
        """Predicts on a frame, if there is a model. At full size, the maps could take gigabytes."""
        if predictor is None:
            return cls(frame)
        size = tiles.input_shape(frame.pixels.shape, predictor.metadata.working_size)
        return cls(frame, predictor.predict(images.resize(frame.pixels, size), labels_only=True))

    @property
    def digest(self) -> str:
        """That of its pixels."""
        self._digest = self._digest or prelabels.image_digest(self.pixels)
        return self._digest

    def write_png(self, path: Path) -> None:
        """Writes its pixels."""
        images.write(path, self.pixels, "PNG", compress_level=3)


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

    def has_other_classes(self) -> bool:
        """Whether the labels that are there were made with another list of classes."""
        return list(self.earlier_classes() or self.classes) != list(self.classes)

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

    def __init__(self, outputs: OutputFolder, predictor: Predictor, options: clips.Options) -> None:
        """Refuses a folder in which the outputs' names are taken."""
        super().__init__(outputs, predictor.metadata.classes)
        self._predictor, self._side, self._draws = predictor, options.overlay_size, options.overlay
        self._writer = predictor.output_type.WRITER(outputs.path, self.classes)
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
            overlay = clips.overlay(self._predictor, frame.pixels, frame.prediction, self._side)
            images.write(path, overlay, "PNG", compress_level=1)

        file_name = stem + (frame.original.suffix if frame.original else ".jpg")
        image = WrittenImage(file_name, frame.pixels, frame.original)
        own, entries, *_ = self._writer.label(image, frame.prediction)
        # A video's overlay is a video, and a classifier's is the only file of its image.
        if frame.seconds is None and (self._draws or not own):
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


def check_usable_for_data_set(output_dir: Path, predicted_format: Optional[str]) -> None:
    """Refuses any folder but an empty one, or the same command's.

    Args:
      output_dir: The folder.
      predicted_format: The --format of `predict`, which must stay the same. None for `suggest`.
    """
    names = file_tree.visible_names(output_dir)
    if predicted_format:
        manifest = prelabel_manifest.read(output_dir)
        has_format = manifest and manifest.format == predicted_format
        is_own = has_format and (output_dir / journal.FILE).exists()
    else:
        is_own = (output_dir / SUGGEST_MARKER).exists()
    if names and not is_own:
        raise errors.InputError(
            f"--output_dir: {output_dir} holds other things ({errors.short_list(names)}), which "
            "would be mixed with this data set. Choose a new or an empty folder."
        )


def check_holds_none(output_dir: Path, inputs: Iterable[Path]) -> None:
    """Refuses a folder that holds one of the command's inputs, also by a link."""
    folder = os.path.join(os.path.realpath(output_dir), "")
    for path in inputs:
        if os.path.realpath(path).startswith(folder):
            raise errors.InputError(
                f"--output_dir: {output_dir} holds the input {path}, which could be replaced. "
                "Choose another folder."
            )


class PrelabelFolder(Layout):
    """Images with their pre-labels, which are noted so that they are later recognised."""

    IS_DATA_SET = True
    MARKER = prelabel_manifest.FILE

    def __init__(
        self,
        outputs: OutputFolder,
        data_format: str,
        classes: Sequence[spec.Class],
        decoding: Decoding = DEFAULT,
    ) -> None:
        """The last two arguments are the model's, if there is one."""
        super().__init__(outputs, classes)
        self._format, self._decoding = data_format, decoding
        self._writer = by_format.WRITERS[data_format](outputs.path, classes)
        self.index_files = (self.MARKER, *self._writer.INDEX)
        earlier = prelabel_manifest.read(outputs.path)
        self._earlier_classes = earlier.classes if earlier else None
        self._signatures: Dict[str, Set[str]] = {
            of_image: set(of_labels)
            for of_image, of_labels in (earlier.untouched_labels if earlier else {}).items()
        }

    @property
    def how_to_open(self) -> str:
        """A sentence that gets the folder into its tool."""
        return self._writer.HOW_TO_OPEN.format(folder=self.outputs.path)

    def earlier_classes(self) -> Optional[Sequence[spec.Class]]:
        return self._earlier_classes

    def start(self) -> None:
        self.write_each({**self._manifest(), **(self._writer.class_list() if self.classes else {})})

    def stem(self, name: str) -> str:
        return base.flat_name(name)

    def key(self, name: str) -> str:
        return base.flat_name(name).lower()  # The readers match names in any case.

    def files_of(self, stem: str, frame: PredictedFrame) -> Tuple[Files, List[Row]]:
        """A frame with no prediction is left unlabelled."""
        copied = frame.original if frame.original and self._is_copied(frame.original) else None
        height, width = frame.pixels.shape[:2]
        file_name = stem + (copied.suffix.lower() if copied else ".png")
        content = copy_of(copied) if copied else frame.write_png
        own: Files = {f"{prelabel_manifest.IMAGES}/{file_name}": content}
        row: Row = {"file_name": file_name, "height": height, "width": width}
        if frame.prediction:
            image = WrittenImage(file_name, frame.pixels, copied)
            label = self._writer.label(image, frame.prediction)
            signatures = prelabels.signatures(label.drawn, label.polygons, self.classes)
            prelabels.remember(frame.digest, signatures)
            own.update(label.files)
            row.update(label=label.entries, digests=[frame.digest, *signatures])
        return own, [row]

    def index(self, rows: Sequence[Row]) -> Files:
        for of_image, *signatures in (row["digests"] for row in rows if "digests" in row):
            self._signatures.setdefault(of_image, set()).update(signatures)
        return {**self._manifest(), **self._writer.index(rows)}

    def _top_names(self) -> Sequence[str]:
        return file_tree.visible_names(self.outputs.path)

    def _is_copied(self, path: Path) -> bool:
        """Whether every tool shows the file as the model saw it, or training needs its bands."""
        if self._decoding.bands is not None:
            return True
        with images.opened_raster(path) as header:
            is_plain = not (header.is_deep or header.has_exif_rotation())
        return is_plain and path.suffix.lower() in _SUFFIXES_THAT_TOOLS_OPEN

    def _manifest(self) -> Files:
        signatures = {of_image: sorted(own) for of_image, own in self._signatures.items()}
        manifest = prelabel_manifest.Manifest(self._format, self.classes, signatures)
        return {self.MARKER: functools.partial(serialization.write, record=manifest)}


def measure_areas(image: str, frame: PredictedFrame, classes: Sequence[spec.Class]) -> Row:
    """Returns the row of one image or frame, at its own size. `image` is the first cell."""
    prediction = frame.prediction
    enlarged = images.resize_labels(prediction["labels"], frame.pixels.shape[:2])
    row = {
        _IMAGE: image,
        _SECONDS: frame.seconds,
        AREAS_KEY: records.count_pixels(enlarged, len(classes)),
    }
    if "instances" in prediction:
        (labels, numbers), _ = records.runs(prediction["labels"], prediction["instances"])
        row["instances"] = [
            np.count_nonzero(np.unique(numbers[labels == index]))
            for index, class_ in enumerate(classes)
            if class_.is_thing
        ]
    return row


def timed_areas(row: Row) -> Optional[Tuple[float, List[int]]]:
    """Returns the time and the pixels of a row that `measure_areas` has made for a video."""
    return None if row.get(_SECONDS) is None else (row[_SECONDS], row[AREAS_KEY])


def areas_as_csv(rows: Sequence[Row], classes: Sequence[spec.Class]) -> str:
    """Returns the table. It has times only if there is video, and counts only if there are any."""
    leading = [_IMAGE, _SECONDS] if any(row[_SECONDS] is not None for row in rows) else [_IMAGE]
    counted: List[str] = []
    if any("instances" in row for row in rows):
        counted = [f"{class_.name} instances" for class_ in classes if class_.is_thing]
    names = [
        f"{class_.name} (class)" if class_.name in (*leading, *counted) else class_.name
        for class_ in classes
    ]
    cells = (
        [*(row[key] for key in leading), *row[AREAS_KEY], *row.get("instances", ())] for row in rows
    )
    return output_folders.as_csv([*leading, *names, *counted], cells)
