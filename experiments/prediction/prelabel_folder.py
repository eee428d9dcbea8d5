"""The --output_dir of `suggest` and of `predict --format`: a data set for a labelling tool."""

import functools
import os
from pathlib import Path
from typing import Dict, Iterable, List, Optional, Sequence, Set, Tuple

from naive_student.base import errors, serialization
from naive_student.base.output_folders import Files, OutputFolder, copy_of
from naive_student.experiments.prediction import journal, output_layout
from naive_student.experiments.prediction.output_layout import PredictedFrame
from naive_student.input_fns import spec
from naive_student.input_fns.decoding import DEFAULT, Decoding
from naive_student.input_fns.labels import file_tree, prelabel_manifest
from naive_student.input_fns.media import images
from naive_student.input_fns.preparation import prelabels
from naive_student.input_fns.writers import base, by_format

_SUFFIXES_THAT_TOOLS_OPEN = (".jpg", ".jpeg", ".png")


def check_usable(output_dir: Path, predicted_format: Optional[str]) -> None:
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
        is_own = (output_dir / output_layout.SUGGEST_MARKER).exists()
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


class PrelabelFolder(output_layout.Layout):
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

    def files_of(self, stem: str, frame: PredictedFrame) -> Tuple[Files, List[base.Row]]:
        """A frame with no prediction is left unlabelled."""
        copied = frame.original if frame.original and self._is_copied(frame.original) else None
        height, width = frame.pixels.shape[:2]
        image = base.WrittenImage(
            stem + (copied.suffix.lower() if copied else ".png"), frame.pixels, copied
        )
        own: Files = {
            f"{prelabel_manifest.IMAGES}/{image.file_name}": copy_of(copied)
            if copied
            else lambda path: images.write(path, frame.pixels, "PNG", compress_level=3)
        }
        row: base.Row = {"file_name": image.file_name, "height": height, "width": width}
        if frame.prediction:
            label = self._writer.label(image, frame.prediction)
            signatures = prelabels.signatures(label.drawn, label.polygons, self.classes)
            prelabels.remember(frame.digest, signatures)
            own.update(label.files)
            row.update(label=label.entries, digests=[frame.digest, *signatures])
        return own, [row]

    def index(self, rows: Sequence[base.Row]) -> Files:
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
