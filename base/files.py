"""File helpers: atomic writes, content digests, checks of disk space, and the cache's location."""

import contextlib
import errno
import hashlib
import os
import re
import shutil
import uuid
from pathlib import Path
from typing import Any, Iterable, Iterator, Optional, Union

from naive_student.base import errors

PathLike = Union[str, os.PathLike]

PARTIAL = ".partial"
DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_LARGE_FILE_BYTES = 32 << 20


def cache_dir() -> Path:
    """Returns the folder that runs share for converted weights and prepared data."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("NAIVE_STUDENT_CACHE") or Path(base) / "naive-student").absolute()


def cache_path(kind: str, key: str, suffix: str) -> Path:
    """Returns where the cache keeps the entry of one `kind` with a hexadecimal `key`."""
    return cache_dir() / "v1" / kind / key[:2] / f"{key[:32]}{suffix}"


def check_writable_folder(path: Path, flag: str) -> None:
    """Refuses a path at which no folder can be made or written to."""
    existing = next(
        place for place in (path.absolute(), *path.absolute().parents) if os.path.lexists(place)
    )
    if not existing.is_dir():
        raise errors.InputError(f"{flag}: {existing} is not a folder. Choose another place.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise errors.InputError(f"{flag}: {existing} cannot be written to. Choose another place.")


def check_outside(path: Path, inputs: Iterable[Path], flag: str) -> None:
    """Refuses to write inside a data folder, where the output would later be read as data."""
    for folder in inputs:
        if folder.resolve() in (path.resolve(), *path.resolve().parents):
            raise errors.InputError(
                f"{flag}: {path} lies inside the data in {folder}. Choose a place outside it."
            )


def check_version(path: Path, version: int, newest: int) -> None:
    """Refuses a file that a later release has written."""
    if version > newest:
        raise errors.InputError(
            f"{path} has format version {version}, and this release reads up to {newest}. "
            "Upgrade naive-student."
        )


def free_bytes(path: Path) -> int:
    """Returns the room on the disk that holds, or will hold, `path`."""
    return shutil.disk_usage(
        next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
    ).free


def is_disk_full(path: Path) -> bool:
    """Whether the disk that holds `path` has no room to speak of."""
    return free_bytes(path) < 1 << 16


def disk_full_message(path: Path) -> str:
    """Says which disk is full: that of `path`, or the cache's."""
    places = [place for place in (path, cache_dir()) if is_disk_full(place)] or [path]
    return (
        f"The disk that holds {places[0]} is full. Nothing saved so far is harmed: free some "
        "space, and run the same command again."
    )


def sync(path: Path) -> None:
    """Forces a file, or a folder's list of names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError):
            path.unlink()


def is_partial(path: Path) -> bool:
    """Whether a name is one of `temporary_beside`. Other programs' may end alike."""
    return bool(re.fullmatch(rf"\.[0-9a-f]+{re.escape(PARTIAL)}", path.name))


def remove_partial_files(folder: Path, within: str = ".") -> None:
    """Deletes what interrupted writes have left in a folder, or in those that `within` matches."""
    for leftover in list(filter(is_partial, folder.glob(f"{within}/.*{PARTIAL}"))):
        remove(leftover)


@contextlib.contextmanager
def temporary_beside(path: Path) -> Iterator[Path]:
    """Yields a hidden name in the folder of `path`, and then deletes whatever has that name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL}")
    try:
        yield temporary
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise
    finally:
        remove(temporary)


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a temporary name, whose file or folder becomes `path` in one step on success.

    Args:
      path: The final name.
      durable: Whether the content must survive a power cut. Off for what can be made again.
    """
    with temporary_beside(path) as temporary:
        yield temporary
        if durable:
            for written in (
                [*temporary.rglob("*"), temporary] if temporary.is_dir() else [temporary]
            ):
                sync(written)
        if temporary.is_dir():
            remove(path)
        os.replace(temporary, path)
        if durable:
            sync(path.parent)


def write_text(path: Path, text: str, durable: bool = True) -> None:
    """Writes a UTF-8 file atomically. `durable` is as for `replacing`."""
    with replacing(path, durable) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def read_shared(path: Path) -> Optional[str]:
    """Returns what another machine may just have written, or None if it is not there."""
    try:
        os.scandir(path.parent).close()  # Opening the folder has NFS check what it has cached.
        return path.read_text(encoding="utf-8")
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return None
        raise


def digest_of(*values: Any) -> str:
    """Returns a digest of plain values, by their `repr`."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def digest_files(paths: Iterable[Path]) -> str:
    """Returns the SHA-256 of the files' bytes, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as stream:
            for block in iter(lambda: stream.read(1 << 20), b""):  # noqa: B023
                digest.update(block)
    return digest.hexdigest()


def digest_input(path: Path) -> str:
    """Returns an input's digest. That of a large, untouched file is remembered."""
    status = path.stat()
    if status.st_size < _LARGE_FILE_BYTES:
        return digest_files([path])
    key = digest_of(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    memo = cache_path("digests", key, ".txt")
    if not memo.exists() or not re.fullmatch(b"[0-9a-f]{64}", memo.read_bytes()):
        write_text(memo, digest_files([path]))
    return memo.read_text()
