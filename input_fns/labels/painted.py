"""The folder that the label page writes: the plain layout, with a record of accepted guesses.

Its masks hold ids, whatever they look like. A deleted class stays in classes.txt as 'void', so that
no mask has to change. A pixel is an accepted guess if accepted/ has the same id for it.
"""

import dataclasses
from pathlib import Path
from typing import Mapping, Optional, Tuple

import numpy as np

from naive_student.base import errors, files, serialization
from naive_student.input_fns import spec
from naive_student.input_fns.labels import masks
from naive_student.input_fns.media import images

MARKER = "label_page.json"
CLASSES, IMAGES, LABELS, ACCEPTED = "classes.txt", "images", "labels", "accepted"
_MAX_SCATTERED_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Marker(serialization.StoredRecord):
    """label_page.json.

    Attributes:
      key: Tells the folder from others, in a browser that holds unsaved strokes.
      run: The last run that the page has trained, as a path from the folder.
    """

    FORMAT = "label_page"

    key: str
    run: Optional[str] = None


def read_marker(root: Path) -> Optional[Marker]:
    """Returns a folder's marker, or None if the label page has not written there."""
    return serialization.read(root / MARKER, Marker) if (root / MARKER).is_file() else None


def read_ids(path: Path, size: spec.Size) -> np.ndarray:
    """Reads a mask as uint8 [H, W]. One that is not there is all void."""
    if not path.exists():
        return np.full(size, spec.VOID, np.uint8)
    ids = images.read_labels(path)
    if ids.shape != tuple(size) or ids.dtype != np.uint8:
        raise errors.InputError(
            f"{path} is no palette or grey mask of {images.format_size(size)} pixels, as the label "
            "page writes. Save it as one, or remove it."
        )
    return ids


@dataclasses.dataclass(frozen=True)
class PaintedLabel(spec.Label):
    """A mask of the label page.

    Attributes:
      path: The mask.
      accepted: Its accepted guesses. The file need not exist.
      class_by_id: From classes.txt.
      has_guesses: Whether those count as labels, or as void.
    """

    path: Path
    accepted: Path
    class_by_id: Mapping[int, int]
    has_guesses: bool = True

    def files(self) -> Tuple[Path, ...]:
        return tuple(filter(Path.exists, (self.path, self.accepted)))

    def key(self) -> str:
        digest = files.digest_files([self.path] if self.has_guesses else self.files())
        return files.digest_of("painted", digest, self.class_by_id)

    def load(self, size: spec.Size) -> spec.Annotation:
        ids = read_ids(self.path, size)
        if not self.has_guesses:
            ids = np.where(ids == read_ids(self.accepted, size), spec.VOID, ids)
        unknown = spec.NO_CLASS - 1
        classes = masks.map_values(ids, self.class_by_id, unknown, np.int16)
        if classes.min() == unknown:
            raise errors.InputError(
                f"{self.path} has the id {ids.flat[classes.argmin()]}, which {CLASSES} lacks. Put "
                "its line back, with the name 'void' if it is not wanted."
            )
        return spec.Annotation(classes)

    def as_drawn(self) -> "PaintedLabel":
        return dataclasses.replace(self, has_guesses=False)


def shrink(ids: np.ndarray, size: spec.Size) -> np.ndarray:
    """Like `images.resize_labels`, but a stroke that is thinner than the new pixels stays."""
    small, (height, width) = np.array(images.resize_labels(ids, size)), ids.shape
    is_painted = ids != spec.VOID
    if small.size < ids.size and np.count_nonzero(is_painted) < _MAX_SCATTERED_SHARE * ids.size:
        rows, columns = np.divmod(np.flatnonzero(is_painted), width)
        scattered = np.full(size, spec.VOID, np.uint8)
        scattered[rows * size[0] // height, columns * size[1] // width] = ids[rows, columns]
        np.copyto(small, scattered, where=small == spec.VOID)
    return small
