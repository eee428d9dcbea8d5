"""The --output_dir of `suggest` and of `predict --format`: a data set for a labelling tool."""

from pathlib import Path
from typing import Dict, Optional, Sequence, Set

import numpy as np

from naive_student import errors, files, serialization
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.writers import base, by_format
from naive_student.input_fns.decoding import DEFAULT, Decoding
from naive_student.input_fns.formats import file_tree, prelabel_manifest
from naive_student.input_fns.media import images
from naive_student.input_fns.preparation import prelabels
from naive_student.input_fns.preparation.similarity import near_duplicates
from naive_student.output_folders import OutputFolder

_SUFFIXES_THAT_TOOLS_OPEN = (".jpg", ".jpeg", ".png")


def check_usable(output_dir: Path, data_format: str, inputs: Sequence[Path], marker: str) -> None:
    """Refuses any place but an empty one, or the output of the same command in the same format.

    Args:
      output_dir: The folder, which need not exist.
      data_format: The value of --format.
      inputs: Folders in which it must not lie, as its images would later be read with theirs.
      marker: The name of a file by which the command's own output is known.
    """
    files.check_writable_folder(output_dir, "--output_dir")
    files.check_outside(output_dir, inputs, "--output_dir")
    names = file_tree.visible_names(output_dir) if output_dir.exists() else []
    manifest = prelabel_manifest.read(output_dir) if names else None
    if names and not (
        manifest and manifest.format == data_format and (output_dir / marker).exists()
    ):
        raise errors.InputError(
            f"--output_dir: {output_dir} holds other things ({errors.short_list(names)}), which "
            "would be mixed with this data set. Choose a new or an empty folder."
        )


class PrelabelFolder:
    """Writes images with their pre-labels, and notes those so that they are later recognised."""

    def __init__(
        self,
        outputs: OutputFolder,
        data_format: str,
        classes: Sequence[spec.Class],
        working_size: Optional[int] = None,
        decoding: Decoding = DEFAULT,
    ) -> None:
        """Marks the folder as such. The last three arguments are the model's, if there is one."""
        self._outputs, self._format, self._classes = outputs, data_format, classes
        self._decoding = decoding
        self._writer = by_format.WRITERS[data_format](outputs, classes, working_size)
        earlier = prelabel_manifest.read(outputs.path)
        self._digests: Dict[str, Set[str]] = {
            of_image: set(of_labels)
            for of_image, of_labels in (earlier.untouched_labels if earlier else {}).items()
        }
        self._write_manifest()

    @property
    def how_to_open(self) -> str:
        """A sentence that gets the folder into its tool."""
        return self._writer.HOW_TO_OPEN.format(folder=self._outputs.path)

    def add(
        self,
        name: str,
        pixels: np.ndarray,
        original: Optional[Path],
        prediction: Optional[base.Prediction],
    ) -> base.Row:
        """Takes what `DatasetWriter.add` does, with any image file, and returns the row."""
        copied = original if original and self._is_copied(original) else None
        row, annotation = self._writer.add(name, pixels, copied, prediction)
        if annotation is not None:
            of_image = prelabels.image_digest(near_duplicates.thumbnail(pixels))
            row["digests"] = [of_image, prelabels.label_digest(annotation, self._classes)]
            prelabels.remember(*row["digests"])
        return row

    def finish(self, rows: Sequence[base.Row]) -> None:
        """Writes the files that cover all images, from what `add` has returned now or earlier."""
        for of_image, of_label in (row["digests"] for row in rows if "digests" in row):
            self._digests.setdefault(of_image, set()).add(of_label)
        self._write_manifest()
        self._writer.write_index(rows)

    def _is_copied(self, path: Path) -> bool:
        """Whether every tool shows the file as the model saw it, or training needs its bands."""
        if self._decoding.bands is not None:
            return True
        with images.opened_raster(path) as header:
            is_plain = not (header.is_deep or header.has_exif_rotation())
        return is_plain and path.suffix.lower() in _SUFFIXES_THAT_TOOLS_OPEN

    def _write_manifest(self) -> None:
        digests = {of_image: sorted(of_labels) for of_image, of_labels in self._digests.items()}
        manifest = prelabel_manifest.Manifest(self._format, self._classes, digests)
        with self._outputs.replacing(self._outputs.path / prelabel_manifest.FILE) as temporary:
            serialization.write(temporary, manifest)
