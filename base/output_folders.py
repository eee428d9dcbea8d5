"""The one way to write for users: lock the folder, check every file, and only then write.

A command replaces only the files that it wrote and that are still unchanged. Each folder has a
hidden manifest with their digests. A line is appended before its file is put in place, so a kill
never leaves one of our files unlisted.
"""

import collections
import contextlib
import csv
import fcntl
import functools
import io
import itertools
import json
import os
import shutil
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Sequence, Set, Union

from naive_student.base import errors, files

MANIFEST = ".naive-student-files"
KEPT = "kept"
_HEADER, _VERSION = "naive-student manifest, format version ", 2
_RETIRED = "-"  # Since version 2, it begins a line whose digest is no longer ours.
# Text, or a function that fills the path that it is given. None deletes the file.
Content = Union[str, Callable[[Path], object], None]
Files = Dict[str, Content]  # By their paths within the folder.


def _as_text(cell: Any) -> Any:
    could_run = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{cell}" if could_run else cell


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Returns the text of a CSV file."""
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in [header, *rows])
    return text.getvalue()


class Conflict(errors.InputError):
    """A file of the user's is in the way."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} has been edited, or was not written by this version of naive-student, so it "
            "is not replaced. Move it away, or choose another --output_dir."
        )


def copy_of(source: Path) -> Content:
    """Returns the content of another file, for `OutputFolder.write`."""
    return functools.partial(shutil.copyfile, source)


class OutputFolder:
    """A folder that the user named with --output_dir. A conflict is refused as bad input."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._digests: Dict[str, Set[str]] = {}  # By a file's name, as JSON.
        self._manifest: Optional[io.TextIOWrapper] = None  # Open while the folder is locked.
        self._has_header = False  # Each command says which version its own lines have.

    @contextlib.contextmanager
    def locked(self, say: Callable[[str], None] = lambda text: None) -> Iterator[None]:
        """Keeps other commands out of the folder. It waits for its turn, and tells `say` so.

        Blocks may nest. One that writes nothing leaves nothing behind.
        """
        if self._manifest:
            yield
            return
        new_folders = [each for each in (self.path, *self.path.parents) if not each.exists()]
        with self._open_locked(say) as manifest:
            try:
                self._digests, self._manifest = _read_manifest(self.path), manifest
                yield
            finally:
                self._manifest = None
                if not os.fstat(manifest.fileno()).st_size:
                    with contextlib.suppress(OSError):
                        (self.path / MANIFEST).unlink()
                        for folder in new_folders:
                            folder.rmdir()

    def write(
        self, contents: Files, durable: bool = True, keep_edits: bool = False
    ) -> Dict[str, str]:
        """Writes files that belong together: all of them, or none if one is the user's.

        Old files go last to first, and new ones come first to last. So list a picture before its
        label: then no kill can leave the label without it, or beside another picture.

        Args:
          contents: By the files' paths within this folder.
          durable: Whether they must survive a power cut.
          keep_edits: Whether an edited file just stays, if it would get what it had before.

        Returns:
          The digest of each content.

        Raises:
          Conflict: Before anything is changed.
        """
        with self.locked(), contextlib.ExitStack() as stack:
            staged = {
                name: stack.enter_context(_staged(self.path / name, content, durable))
                for name, content in contents.items()
                if content is not None
            }
            new = {name: files.digest_files([path]) for name, path in staged.items()}
            old = {name: _digest(self.path / name) for name in contents}
            names = []
            for name, digest in old.items():
                ours = self._digests.get(json.dumps(name), ())
                # Equal content loses nothing, whoever wrote it.
                if digest not in (None, new.get(name)) and digest not in ours:
                    if keep_edits and new.get(name) in ours:
                        continue
                    self._resolve_conflict(self.path / name)
                names.append(name)

            for name in filter(new.__contains__, names):
                self._list(name, new[name])
            changing = list(itertools.dropwhile(lambda name: old[name] == new.get(name), names))
            for name in reversed(changing[1:]):
                files.remove(self.path / name)
            for name in changing:
                if name in staged:
                    os.replace(staged[name], self.path / name)
                    if durable:
                        files.sync((self.path / name).parent)
                elif old[name]:
                    files.remove(self.path / name)
                    with contextlib.suppress(OSError):  # As far as they are empty.
                        os.removedirs((self.path / name).parent)
            for name in names:
                self._retire_others(name, new.get(name))
        return new

    def write_text(self, path: Path, text: str) -> None:
        """Writes one UTF-8 file inside this folder."""
        self.write({self.name_of(path): text})

    @contextlib.contextmanager
    def replacing(self, path: Path, durable: bool = True) -> Iterator[Path]:
        """Yields a temporary name, whose file is then given to `write` as `path`."""
        with self.locked(), files.temporary_beside(path) as temporary:
            yield temporary
            self.write({self.name_of(path): temporary.replace}, durable)

    def name_of(self, path: Path) -> str:
        """Returns the path within this folder."""
        return path.relative_to(self.path).as_posix()

    def names_below(self, name: str) -> List[str]:
        """Lists a file, or all files of a folder but the half-written ones."""
        found = [self.path / name, *(self.path / name).rglob("*")]
        whole = (path for path in found if path.is_file() and not files.is_partial(path))
        return sorted(map(self.name_of, whole))

    def has_written(self, name: str) -> bool:
        """Whether a file of that name was written here, whatever has become of it since."""
        with self.locked():
            return bool(self._digests.get(json.dumps(name)))

    def edited(self, names: Iterable[str]) -> List[str]:
        """Returns those of some files that the user has made or changed."""
        with self.locked():
            return [
                name
                for name in names
                if _digest(self.path / name) not in (None, *self._digests.get(json.dumps(name), ()))
            ]

    def check(self, names: Iterable[str]) -> None:
        """Makes sure, ahead of long work, that `write` could replace these files."""
        for name in self.edited(names):
            self._resolve_conflict(self.path / name)

    def _resolve_conflict(self, path: Path) -> None:
        raise Conflict(path)

    def _open_locked(self, say: Callable[[str], None]) -> io.TextIOWrapper:
        while True:
            self.path.mkdir(parents=True, exist_ok=True)
            manifest = open(self.path / MANIFEST, "a")  # noqa: SIM115
            try:
                fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say(f"Waiting for another command, which is writing to {self.path}.")
                fcntl.flock(manifest, fcntl.LOCK_EX)
            except OSError:  # Some file systems have no locks.
                return manifest
            with contextlib.suppress(FileNotFoundError):  # Its last holder may have deleted it.
                if os.path.samestat(os.fstat(manifest.fileno()), (self.path / MANIFEST).stat()):
                    return manifest
            manifest.close()

    def _list(self, name: str, digest: str) -> None:
        ours = self._digests.setdefault(json.dumps(name), set())
        if digest not in ours:
            self._append(f"{digest} {json.dumps(name)}")
            ours.add(digest)

    def _retire_others(self, name: str, digest: Optional[str]) -> None:
        """A correction may equal an older content, as when it leaves a label empty."""
        ours = self._digests.get(json.dumps(name), set())
        for other in sorted(ours - {digest}):
            self._append(f"{_RETIRED}{other} {json.dumps(name)}")
            ours.remove(other)

    def _append(self, line: str) -> None:
        assert self._manifest is not None
        if not self._has_header:
            line, self._has_header = f"{_HEADER}{_VERSION}\n{line}", True
        self._manifest.write(f"\n{line}")  # The break comes first, as a kill may tear a line.
        self._manifest.flush()


class RunOutputs(OutputFolder):
    """A run's or a sweep's folder. Work must go on there, so the user's file moves to `kept/`."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        super().__init__(path)
        self._warn = warn

    def make_way(self, path: Path) -> None:
        """Returns once `path`, a file or a folder, holds nothing but our own unchanged files."""
        self.check(self.names_below(self.name_of(path)))

    def remove(self, path: Path) -> None:
        """Deletes a file or a folder inside this one."""
        self.make_way(path)
        files.remove(path)

    def copy_folder(self, source: Path, path: Path) -> None:
        """Makes the folder `path`, inside this one, a copy of `source` in one step."""

        def digests_below(folder: Path) -> Dict[Path, str]:
            found = filter(Path.is_file, folder.rglob("*"))
            return {file.relative_to(folder): files.digest_files([file]) for file in found}

        digests = digests_below(source)
        with self.locked():
            for name, digest in digests.items():
                self._list(self.name_of(path / name), digest)
            if digests_below(path) != digests:
                self.make_way(path)
                with files.replacing(path) as temporary:
                    shutil.copytree(source, temporary)

    def _resolve_conflict(self, path: Path) -> None:
        first_choice = self.path / KEPT / path.relative_to(self.path)
        numbered = (first_choice.with_name(f"{n}_{path.name}") for n in itertools.count(2))
        kept = next(new for new in itertools.chain([first_choice], numbered) if not new.exists())
        kept.parent.mkdir(parents=True, exist_ok=True)
        path.rename(kept)
        self._warn(f"{path} has been edited, or is from an earlier version. It is kept as {kept}.")


def is_as_written(path: Path) -> bool:
    """Whether a file lies in an output folder, just as a command wrote it. It takes no lock."""
    path = Path(os.path.realpath(path))
    for folder in path.parents:
        with contextlib.suppress(OSError):
            listed = _remembered(_read_manifest, folder, _stamp(folder / MANIFEST))
            ours = listed.get(json.dumps(path.relative_to(folder).as_posix()))
            if ours and _remembered(_digest, path, _stamp(path)) in ours:
                return True
    return False


@functools.lru_cache(maxsize=8)
def _remembered(read: Callable, path: Path, stamp: object) -> Any:
    """One manifest, and one COCO file, serve thousands of images."""
    return read(path)


def _stamp(path: Path) -> object:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns


def _read_manifest(folder: Path) -> Dict[str, Set[str]]:
    digests: Dict[str, Set[str]] = collections.defaultdict(set)
    for line in (folder / MANIFEST).read_text(errors="replace").splitlines():
        digest, _, name = line.partition(" ")
        if line.startswith(_HEADER):
            files.check_version(folder / MANIFEST, int(line[len(_HEADER) :] or 0), _VERSION)
        elif digest.startswith(_RETIRED):
            digests[name].discard(digest[len(_RETIRED) :])
        else:
            digests[name].add(digest)
    return digests


def _digest(path: Path) -> Optional[str]:
    """Returns None if nothing is there, and what is no digest for a folder or a broken link."""
    if os.path.isfile(path):
        return files.digest_files([path])
    return "no file" if os.path.lexists(path) else None


@contextlib.contextmanager
def _staged(path: Path, content: Content, durable: bool) -> Iterator[Path]:
    with files.temporary_beside(path) as temporary:
        if callable(content):
            content(temporary)
        else:
            files.write_text(temporary, str(content), durable=False)
        if durable:
            files.sync(temporary)
        yield temporary
