"""Refuses to go on with a run or a sweep whose code or data files have changed under it."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Callable, Dict, Iterator, List, Mapping, Sequence, Tuple

from naive_student.base import errors, files, serialization
from naive_student.experiments.planning import code_digests
from naive_student.experiments.planning.config import ACCEPT_CHANGES

# Of a data set, only the smallest files are read, as all of them might take hours.
_MAX_BYTES_READ, _MAX_FILES_READ = 1 << 30, 50_000
_NOT_DATA = ".py", ".ipynb", ".gin", "__pycache__"
_DIGEST_LENGTH = 16


def check(
    folder: Path,
    changed: Sequence[str],
    is_accepted: bool = False,
    warn: Callable[[str], None] = logging.warning,
) -> None:
    """Raises InputError if anything has changed, unless the user has accepted that."""
    cause = (
        f"Since {folder} began to train, there has been a change in {errors.short_list(changed)}."
    )
    if changed and not is_accepted:
        raise errors.InputError(
            f"{cause} Its weights and scores may not fit that. Undo the change, or train in a new "
            "--run_dir. If it leaves the model and its scores as they are, add "
            f"--gin_param={ACCEPT_CHANGES}=True."
        )
    if changed:
        warn(f"{cause} As {ACCEPT_CHANGES} is set, what has been trained is used as it is.")


def in_modules(recorded: Mapping[str, str]) -> List[str]:
    """Names what has changed in the modules that have digests, as in `code_digests.of_modules`."""
    now = code_digests.of_modules(code_digests.modules_in(recorded))
    return code_digests.changed(recorded, now)


@dataclasses.dataclass(frozen=True)
class DataFiles(serialization.StoredRecord):
    """data_files.json: the files that a sweep, or a run of a user's own Estimator, has read.

    Attributes:
      digests: One of each file's size and times, and one of its content or else ''. A file in a
        data folder goes by its name there, and one that a binding names by its absolute path.
    """

    FORMAT = "data_files"

    digests: Dict[str, Tuple[str, str]] = dataclasses.field(default_factory=dict)

    def rescanned(self, roots: Sequence[Path], named: Sequence[str] = ()) -> "DataFiles":
        """Returns the files as they are now. It reads only those that have been touched.

        Args:
          roots: Folders or files of data.
          named: Absolute paths of further files, besides those that it has.
        """
        paths = {name: Path(name) for name in [*named, *filter(os.path.isabs, self.digests)]}
        for index, root in enumerate(roots):
            prefix = f"{root.name}/" if index else ""
            paths.update({prefix + name: path for name, path in _files_in(root)})
        statuses = {name: path.stat() for name, path in paths.items() if path.is_file()}
        digests, size = {}, 0
        for count, name in enumerate(sorted(statuses, key=lambda name: statuses[name].st_size)):
            status = statuses[name]
            size += status.st_size
            stamp = files.digest_of(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            stamp = stamp[:_DIGEST_LENGTH]
            old_stamp, content = self.digests.get(name, ("", ""))
            is_small = size <= _MAX_BYTES_READ and count < _MAX_FILES_READ
            if stamp != old_stamp and (content or is_small):
                content = files.digest_input(paths[name])[:_DIGEST_LENGTH]
            digests[name] = stamp, content
        return DataFiles(digests)

    def edits(self, new: "DataFiles") -> List[str]:
        """Names the files that both have, and whose content is not known to be the same."""
        edited = []
        for name, (stamp, content) in sorted(self.digests.items()):
            new_stamp, new_content = new.digests.get(name, (stamp, content))
            if stamp != new_stamp and not (content and content == new_content):
                edited.append(name)
        return edited

    def changes(self, new: "DataFiles") -> List[str]:
        """Names the edited files, and those that a data folder has gained or lost."""
        others = sorted(set(self.digests) ^ set(new.digests))
        return [*self.edits(new), *(name for name in others if not os.path.isabs(name))]


def _files_in(root: Path) -> Iterator[Tuple[str, Path]]:
    """Yields names and paths, also through links, but for hidden files and code."""

    def is_data(name: str) -> bool:
        return not name.startswith(".") and not name.endswith(_NOT_DATA)

    if root.is_file():
        yield root.name, root
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        is_new = os.path.realpath(folder) not in visited
        visited.add(os.path.realpath(folder))
        subfolders[:] = sorted(filter(is_data, subfolders)) if is_new else []
        for path in (Path(folder, name) for name in names if is_new and is_data(name)):
            if os.access(path, os.R_OK):
                yield str(path.relative_to(root)), path
