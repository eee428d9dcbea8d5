"""Folders in which a command replaces only the files that it wrote and that are still unchanged.

Each such folder has a hidden manifest with the digest of every file written there. A line is
appended before its file is put in place, so a kill never leaves one of our files unlisted.
"""

import contextlib
import itertools
import json
import os
import shutil
from pathlib import Path
from typing import Callable, Dict, Iterator, List, Mapping, Optional, Set, Tuple

from naive_student import errors, files

MANIFEST = ".naive-student-files"
KEPT = "kept"
_MANIFEST_HEADER = "naive-student manifest, format version 1"


class OutputFolder:
    """A folder that the user named with --output_dir. A conflict is refused as bad input."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest = path / MANIFEST
        self._entries: Set[str] = set()
        self._recorded: Optional[Dict[str, str]] = None
        if self._manifest.exists():
            self._entries.update(self._manifest.read_text(errors="replace").splitlines())

    @contextlib.contextmanager
    def replacing(self, path: Path, durable: bool = True) -> Iterator[Path]:
        """Yields a temporary name, whose file becomes `path` if no work of the user's is lost.

        Args:
          path: A file inside this folder.
          durable: Whether the content must survive a power cut.
        """
        with files.replacing(path, durable) as temporary:
            yield temporary
            digest = files.digest_files([temporary])
            # Equal content loses nothing, whoever wrote it.
            if not (path.is_file() and files.digest_files([path]) == digest):
                self.make_way(path)
            self._add_entry(path, digest)
        if self._recorded is not None:
            self._recorded[path.relative_to(self.path).as_posix()] = digest

    @contextlib.contextmanager
    def recording(self) -> Iterator[Dict[str, str]]:
        """Yields a dict that gets the digest of each file that the block writes, by its name."""
        self._recorded = {}
        try:
            yield self._recorded
        finally:
            self._recorded = None

    def are_intact(self, digests: Mapping[str, str]) -> bool:
        """Whether the files of a `recording` are as they were written.

        Raises:
          InputError: If one has been edited, so that it could not be written again.
        """
        altered = [
            name
            for name, digest in digests.items()
            if _digests_below(self.path / name) != [(Path(), digest)]
        ]
        for name in altered:
            self.make_way(self.path / name)
        return not altered

    def write_text(self, path: Path, text: str) -> None:
        """Writes a UTF-8 file inside this folder."""
        with self.replacing(path) as temporary:
            files.write_text(temporary, text, durable=False)

    def copy_folder(self, source: Path, path: Path) -> None:
        """Makes the folder `path`, inside this one, a copy of `source` in one step."""
        digests = _digests_below(source)
        for name, digest in digests:
            self._add_entry(path / name, digest)
        if _digests_below(path) != digests:
            self.make_way(path)
            with files.replacing(path) as temporary:
                shutil.copytree(source, temporary)

    def remove(self, path: Path) -> None:
        """Deletes a file or a folder inside this one, if no work of the user's is lost."""
        self.make_way(path)
        files.remove(path)

    def make_way(self, path: Path) -> None:
        """Returns once `path`, a file or a folder, holds nothing but our own unchanged files."""
        for name, digest in _digests_below(path):
            if self._entry(path / name, digest) not in self._entries:
                self._resolve_conflict(path / name)

    def _resolve_conflict(self, path: Path) -> None:
        raise errors.InputError(
            f"{path} has been edited, or was not written by this version of naive-student, so it "
            "is not replaced. Move it away, or choose another --output_dir."
        )

    def _entry(self, path: Path, digest: str) -> str:
        return f"{digest} {json.dumps(path.relative_to(self.path).as_posix())}"

    def _add_entry(self, path: Path, digest: str) -> None:
        for line in (_MANIFEST_HEADER, self._entry(path, digest)):
            if line not in self._entries:
                self._entries.add(line)
                self.path.mkdir(parents=True, exist_ok=True)
                with open(self._manifest, "a") as stream:
                    stream.write(f"\n{line}")  # The break comes first, as a kill may tear a line.


class RunOutputs(OutputFolder):
    """A run's or a sweep's folder. Work must go on there, so the user's file moves to `kept/`."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        super().__init__(path)
        self._warn = warn

    def _resolve_conflict(self, path: Path) -> None:
        first_choice = self.path / KEPT / path.relative_to(self.path)
        numbered = (first_choice.with_name(f"{n}_{path.name}") for n in itertools.count(2))
        kept = next(new for new in itertools.chain([first_choice], numbered) if not new.exists())
        kept.parent.mkdir(parents=True, exist_ok=True)
        path.rename(kept)
        self._warn(f"{path} has been edited, or is from an earlier version. It is kept as {kept}.")


def _digests_below(path: Path) -> List[Tuple[Path, str]]:
    """Lists a file, or a folder's files, as (name relative to `path`, digest)."""
    candidates = [path, *path.rglob("*")] if path.is_dir() else [path]
    return sorted(
        (file.relative_to(path), files.digest_files([file]))
        for file in candidates
        if os.path.isfile(file)
    )
