"""Keeps what is painted on disk, in a folder that is a data set at every moment.

The masks are the only truth. Each edit also leaves its change in .history/, by which it is undone.
Any request can be repeated without harm, so a page may send again what was never confirmed.
"""

import contextlib
import dataclasses
import fcntl
import os
import shutil
import uuid
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence

import numpy as np

from naive_student.base import errors, files, serialization
from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, file_tree, folders, painted
from naive_student.input_fns.media import images, text_files

_HISTORY, _LOCK = ".history", ".lock"
_EDITS_KEPT = 5000
_DELETED = "void"
_MAX_NAME_LENGTH = 100

Classes = Dict[int, Optional[spec.Class]]  # By id. A deleted one is None.


class Saved(NamedTuple):
    """An image in the folder, and the split that it lies in."""

    split: str
    image: Path


class Maps(NamedTuple):
    """A frame's class ids and its accepted guesses, each uint8 [H, W] with 255 for none."""

    labels: np.ndarray
    accepted: np.ndarray

    def drawn(self) -> np.ndarray:
        """Returns the labels without the accepted guesses."""
        return np.where(self.labels == self.accepted, spec.VOID, self.labels)


class Folder:
    """The --output_dir. One thread at a time may change it.

    Attributes:
      path: The folder.
      history: Holds what only the page needs.
      saved: Its images, by name.
    """

    def __init__(self, path: Path) -> None:
        """Refuses a folder that holds anything else. It writes nothing."""
        self.path, self.history, self._class_list = path, path / _HISTORY, path / painted.CLASSES
        names = file_tree.visible_names(path) if path.exists() else []
        if names and not painted.read_marker(path):
            raise errors.InputError(
                f"--output_dir: {path} holds other things ({errors.short_list(names)}). Choose a "
                "new folder. To correct the labels in this one, give it as --data_dir."
            )
        findings = Findings()
        self.saved = {
            name: Saved(split, image)
            for split in spec.SPLITS
            for name, image in folders.images_in(
                folders.child(path / split, painted.IMAGES), findings
            ).items()
        }
        findings.raise_problems()

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Makes the folder the page's, and keeps a second server out of it."""
        self.history.mkdir(parents=True, exist_ok=True)
        with open(self.history / _LOCK, "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise errors.InputError(
                    f"--output_dir: another `label` is using {self.path}. Open its page, or end it."
                ) from None
            if not painted.read_marker(self.path):
                serialization.write(self.path / painted.MARKER, painted.Marker(uuid.uuid4().hex))
            files.remove_partial_files(self.path, "**")
            for old in sorted(self.history.glob("*.npz"), key=os.path.getmtime)[:-_EDITS_KEPT]:
                old.unlink()
            yield

    @property
    def marker(self) -> painted.Marker:
        """The content of its marker file."""
        return serialization.read(self.path / painted.MARKER, painted.Marker)

    def note_run(self, run: Path) -> None:
        """Remembers the run whose model guesses."""
        marker = dataclasses.replace(self.marker, run=os.path.relpath(run, self.path))
        serialization.write(self.path / painted.MARKER, marker)

    def classes(self) -> Classes:
        """Reads the class list, which the user may have edited too."""
        return _read_classes(self._class_list) if self._class_list.exists() else {}

    def set_class(
        self, class_id: Optional[int], name: Optional[str], color: Optional[spec.Color]
    ) -> int:
        """Adds, changes, deletes or restores a class. No mask changes.

        Args:
          class_id: None adds one. An id is never given to a second class.
          name: None deletes it.
          color: None takes one that is free.

        Returns:
          Its id.
        """
        classes = self.classes()
        class_id = max(classes, default=-1) + 1 if class_id is None else class_id
        if not 0 <= class_id < spec.MAX_CLASSES:
            raise errors.InputError(
                f"There can be only {spec.MAX_CLASSES} classes, deleted ones included."
            )
        classes[class_id] = None
        if name is not None:
            others, name = list(filter(None, classes.values())), text_files.normalize(name)
            taken = {other.color for other in others}
            free = (spec.default_color(class_id + number) for number in range(10_000))
            if not 0 < len(name) <= _MAX_NAME_LENGTH or name.lower() == _DELETED:
                raise errors.InputError(
                    f"Give it a name of up to {_MAX_NAME_LENGTH} letters, other than '{_DELETED}'."
                )
            if name in (other.name for other in others) or color in taken:
                raise errors.InputError("Another class has that name or colour. Choose another.")
            classes[class_id] = spec.Class(
                name, color or next(one for one in free if one not in taken)
            )
        rows = [
            (index, one.name, class_lists.hex_color(one.color)) if one else (index, _DELETED, "")
            for index, one in sorted(classes.items())
        ]
        with files.replacing(self._class_list) as temporary:
            temporary.write_text(class_lists.as_table(rows), "utf-8", "backslashreplace")
            if _read_classes(temporary) != classes:
                raise errors.InputError(f"{painted.CLASSES} cannot hold that name. Choose another.")
        return class_id

    def add_image(self, name: str, source: Path, split: str = "train") -> None:
        """Copies a frame's file into the folder, unless it is there."""
        if name not in self.saved:
            image = self.path / split / painted.IMAGES / f"{name}{source.suffix.lower()}"
            with files.replacing(image) as temporary:
                shutil.copyfile(source, temporary)
            self.saved[name] = Saved(split, image)

    def mask(self, name: str, kind: str = painted.LABELS) -> Path:
        """Returns the file of a frame's labels, or of its accepted guesses."""
        split = self.saved[name].split if name in self.saved else "train"
        return self.path / split / kind / f"{name}.png"

    def painted_names(self) -> List[str]:
        """Lists the frames that have labels."""
        return [name for name in list(self.saved) if self.mask(name).exists()]

    def version(self, name: str) -> str:
        """Returns what changes whenever a frame's labels do."""
        paths = self.mask(name), self.mask(name, painted.ACCEPTED)
        stamps = []
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                stamps.append((status.st_ino, status.st_mtime_ns, status.st_size))
        return files.digest_of(stamps)[:16]

    def read(self, name: str, size: spec.Size) -> Maps:
        """Reads a frame's maps."""
        kinds = painted.LABELS, painted.ACCEPTED
        return Maps(*(painted.read_ids(self.mask(name, kind), size) for kind in kinds))

    def paint(
        self, name: str, size: spec.Size, edit: str, runs: np.ndarray, is_guess: bool
    ) -> None:
        """Applies an edit to a saved image, unless that has been done.

        Args:
          name: The frame's.
          size: Its height and width.
          edit: A key of letters and digits.
          runs: int [N, 3]: a class id or 255, a first pixel counted row by row, and a length.
          is_guess: Whether it is an accepted guess, which fills only what has no label.
        """
        if self._change_file(edit).exists():
            return
        before = self.read(name, size)
        labels, accepted = (ids.flatten() for ids in before)
        is_touched = np.zeros(labels.size, bool)
        for class_id, start, length in runs.tolist():
            labels[start : start + length], is_touched[start : start + length] = class_id, True
        if is_guess:
            existing = [index for index, one in self.classes().items() if one]
            is_kept = np.isin(np.arange(256), existing)[before.labels.ravel()]
            np.copyto(labels, before.labels.ravel(), where=is_kept)
            is_touched &= ~is_kept
        np.copyto(accepted, labels if is_guess else spec.VOID, where=is_touched)
        after = Maps(labels.reshape(size), accepted.reshape(size))
        self.write(name, before, after)
        pixels = np.flatnonzero(is_touched)
        values = [[ids.ravel()[pixels] for ids in maps] for maps in (before, after)]
        path, steps = self._change_file(edit), np.diff(pixels, prepend=0)
        with files.replacing(path, durable=False) as temporary, open(temporary, "wb") as stream:
            np.savez_compressed(stream, name=name, steps=steps, values=values)

    def revert(self, name: str, size: spec.Size, edit: str, is_redo: bool) -> None:
        """Undoes or redoes an edit, on those of its pixels that no other has changed since."""
        if not self._change_file(edit).exists():
            return
        with np.load(self._change_file(edit)) as change:
            if change["name"] != name:
                return
            pixels, values = np.cumsum(change["steps"]), change["values"]
        (old, new), before = values if is_redo else values[::-1], self.read(name, size)
        flat = np.array([ids.ravel() for ids in before])
        is_unchanged = (flat[:, pixels] == old).all(axis=0)
        flat[:, pixels[is_unchanged]] = new[:, is_unchanged]
        self.write(name, before, Maps(*flat.reshape(2, *size)))

    def write(self, name: str, before: Maps, after: Maps) -> None:
        """Saves the maps that have changed, in an order in which no kill makes a guess a stroke."""
        classes = self.classes()
        palette = [
            classes.get(index) or spec.BACKGROUND for index in range(max(classes, default=0) + 1)
        ]
        kinds = list(zip((painted.LABELS, painted.ACCEPTED), before, after))
        if (after.accepted[after.accepted != before.accepted] != spec.VOID).any():
            kinds.reverse()
        for kind, old, new in kinds:
            if new.min() == spec.VOID:
                files.remove(self.mask(name, kind))
            elif not np.array_equal(old, new):
                with files.replacing(self.mask(name, kind)) as temporary:
                    images.with_palette(new, palette).save(temporary, "PNG", compress_level=1)

    def ids_for(self, classes: Sequence[spec.Class], adds: bool = True) -> List[Optional[int]]:
        """Returns the id of the class with each one's name, and by default adds what is missing."""
        ids: List[Optional[int]] = []
        for wanted in classes:
            own = {index: one for index, one in self.classes().items() if one}
            name = text_files.normalize(wanted.name)
            ids.append(next((index for index, one in own.items() if one.name == name), None))
            if ids[-1] is None and adds:
                is_free = all(one.color != wanted.color for one in own.values())
                with errors.prefixed(f"The class '{name}'"):
                    ids[-1] = self.set_class(None, name, wanted.color if is_free else None)
        return ids

    def _change_file(self, edit: str) -> Path:
        return self.history / f"{edit}.npz"


def _read_classes(path: Path) -> Classes:
    classes: Classes = {}
    for position, line in enumerate(class_lists.read_plain(path)):
        index = position if line.id is None else line.id
        color = line.color or spec.default_color(index)
        if 0 <= index < spec.MAX_CLASSES:
            classes[index] = None if line.name.lower() == _DELETED else spec.Class(line.name, color)
    return classes
