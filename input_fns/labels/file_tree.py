"""Lists the files under a folder, in bounded time whatever its links, depth and permissions."""

import collections
import enum
import errno
import os
import re
import stat
from pathlib import Path
from typing import Counter, FrozenSet, Iterator, List, NamedTuple, Tuple, Union

from naive_student.base import errors

MAX_DEPTH = 64
# How often links may lead to one folder. Links to folders of links multiply without such a limit.
MAX_ROUTES = 32
_SYSTEM_FILES = (
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "@eadir",
    "lost+found",
    "$recycle.bin",
    "system volume information",
)
PREDICTIONS_MARKER = "predictions.json"
_PREDICTIONS = (
    PREDICTIONS_MARKER,
    "predictions.csv",
    "areas.csv",
    "labels",
    "overlays",
    "coco",
    "tracks.csv",
    "crossings.csv",
    "counts.csv",
    "tracks",
    "chart.html",
)


class Obstacle(enum.Enum):
    """Why an entry is passed over. The value completes a sentence that starts with its path."""

    UNREADABLE = "cannot be opened. Check its permissions, or move it away."
    TOO_DEEP = f"lies over {MAX_DEPTH} folders deep, which is the limit. Move its files up."
    TOO_MANY_ROUTES = (
        f"is a folder that links lead to over {MAX_ROUTES} times, which is the limit. Remove them."
    )
    LOOP = "is a link to itself or to a folder above it, and is not followed."
    BROKEN_LINK = "is a link to something that does not exist. Restore that, or remove the link."
    SPECIAL_FILE = "is a pipe, a socket or a device, and is not read."
    PREDICTIONS = "was written by `predict`, and is not read."


class Skip(NamedTuple):
    """A file or folder that is passed over."""

    path: Path
    obstacle: Obstacle

    @property
    def message(self) -> str:
        """The path, the cause and the fix."""
        return f"{self.path} {self.obstacle.value}"


class UnlistableError(errors.InputError):
    """A folder whose files cannot all be listed."""


def visible_names(folder: Path) -> List[str]:
    """Lists a folder in order, without hidden and system files. It may raise an OSError."""
    return [
        name
        for name in sorted(os.listdir(folder))
        if not name.startswith(".") and name.lower() not in _SYSTEM_FILES
    ]


def is_predictions_folder(path: Path) -> bool:
    """Whether `predict` has written into a folder. Other tools' predictions.json do not count."""
    marker = path / PREDICTIONS_MARKER
    if not os.path.isfile(marker) or not os.access(marker, os.R_OK):
        return False
    with open(marker, "rb") as stream:
        start = stream.read(1 << 16)
    return bool(re.match(rb'\s*\{\s*"format_version"', start)) and b'"classes"' in start


def is_prediction(path: Path) -> bool:
    """Whether a file or folder is one that `predict` puts at the top of its output folder.

    The rest of that folder is the user's, who may have had the output put beside the input.
    """
    return path.name in _PREDICTIONS and is_predictions_folder(path.parent)


def entries(folder: Path, max_routes: int = MAX_ROUTES) -> Iterator[Union[Path, Skip]]:
    """Yields the files under a folder, and what is passed over, in order. Links are followed.

    Args:
      folder: Anything but a folder has no entries.
      max_routes: How often one folder is listed, if links lead to it in several ways.
    """
    routes: Counter[str] = collections.Counter()

    def visit(
        current: Path, real: Path, above: FrozenSet[Path], depth: int
    ) -> Iterator[Union[Path, Skip]]:
        routes[str(real)] += 1
        if routes[str(real)] > max_routes:
            yield Skip(current, Obstacle.TOO_MANY_ROUTES)
            return
        if depth > MAX_DEPTH:
            yield Skip(current, Obstacle.TOO_DEEP)
            return
        try:
            names = visible_names(current)
        except OSError:
            yield Skip(current, Obstacle.UNREADABLE)
            return
        # The real parents count too: a link from images/ to its parent would take in the masks.
        above = above.union([real], real.parents)
        for name in names:
            path = current / name
            try:
                mode = os.stat(path).st_mode
            except OSError as error:
                obstacles = {errno.ELOOP: Obstacle.LOOP, errno.ENOENT: Obstacle.BROKEN_LINK}
                yield Skip(path, obstacles.get(error.errno, Obstacle.UNREADABLE))
                continue
            if name in _PREDICTIONS and is_predictions_folder(current):
                yield Skip(path, Obstacle.PREDICTIONS)
            elif stat.S_ISDIR(mode):
                target = Path(os.path.realpath(path)) if path.is_symlink() else real / name
                if target in above:
                    yield Skip(path, Obstacle.LOOP)
                else:
                    yield from visit(path, target, above, depth + 1)
            else:
                yield path if stat.S_ISREG(mode) else Skip(path, Obstacle.SPECIAL_FILE)

    if os.path.isdir(folder):
        yield from visit(folder, Path(os.path.realpath(folder)), frozenset(), 0)


def scan(folder: Path) -> Tuple[List[Path], List[Skip]]:
    """Lists all that can be listed under a folder. Past MAX_ROUTES, each folder is listed once.

    Returns:
      The files in order, and what was passed over.
    """
    listed: List[Union[Path, Skip]] = []
    for entry in entries(folder):
        if isinstance(entry, Skip) and entry.obstacle is Obstacle.TOO_MANY_ROUTES:
            listed = [
                other
                for other in entries(folder, max_routes=1)
                if isinstance(other, Path) or other.obstacle is not Obstacle.TOO_MANY_ROUTES
            ]
            listed.append(entry)
            break
        listed.append(entry)
    paths = [entry for entry in listed if isinstance(entry, Path)]
    return paths, [entry for entry in listed if isinstance(entry, Skip)]
