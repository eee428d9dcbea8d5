"""Finds a pretrained model's files on disk, or downloads them from the Hugging Face Hub."""

import errno
import re
import time
import warnings
from http import HTTPStatus
from pathlib import Path
from typing import Callable, Optional, Tuple

import huggingface_hub
import huggingface_hub.constants
import huggingface_hub.utils

from naive_student.base import errors, files

WEIGHTS = "model.safetensors"
CONFIG = "config.json"
_RETRY_SECONDS = (1, 3, 9)
# A name such as 'weights/small' may be a mislaid folder, and anyone can publish under it. So only
# the recipes' own publishers need no prefix.
_PREFIX = "hf://"
_PUBLISHERS = ("facebook", "timm")
# The commits that the recipes were measured with. Any other model is taken from its main branch.
_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-with-registers-small": "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}


class _Damaged(ValueError):
    """A download that does not have the content that the Hub has announced."""


def is_name(source: str) -> bool:
    """Whether `source` is a model's name on the Hub, such as 'hf://owner/model', and not a path."""
    if source.startswith(_PREFIX):
        return _could_be_name(_repository(source)[0])
    if not _could_be_name(source) or Path(source).exists():
        return False
    owner = source.partition("/")[0]
    return owner.lower() in _PUBLISHERS or (not Path(owner).exists() and bool(_cached(source)))


def _could_be_name(source: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)) and not source.endswith(".safetensors")


def _repository(name: str) -> Tuple[str, Optional[str]]:
    """Returns a model's name without the prefix, and its pinned commit, if it has one."""
    repository = name[len(_PREFIX) :] if name.startswith(_PREFIX) else name
    return repository, _REVISIONS.get(repository.lower())


def _cached(name: str, file: str = WEIGHTS) -> Optional[Path]:
    repository, revision = _repository(name)
    path = huggingface_hub.try_to_load_from_cache(repository, file, revision=revision)
    return Path(path) if isinstance(path, str) else None


def find(source: str, file: str = WEIGHTS) -> Optional[Path]:
    """Finds one of a model's files, without the network.

    Args:
      source: A name on the Hub, a folder, or a weights file with the model's other files beside it.
      file: WEIGHTS or CONFIG.

    Returns:
      Its path, or None for a model on the Hub that is not downloaded yet. For a pinned model,
      no other revision counts.

    Raises:
      InputError: If `source` is a path, and the file does not exist.
    """
    if is_name(source):
        return _cached(source, file)
    try:
        path = errors.existing_path(Path(source).expanduser().absolute(), "Pretrained weights")
    except errors.InputError as error:
        if not _could_be_name(source):
            raise
        raise errors.InputError(
            f"{error.text} For a model on Hugging Face, write '{_PREFIX}{source}'."
        ) from None
    if not path.is_dir() and file == WEIGHTS:
        return path
    folder = path if path.is_dir() else path.parent
    return errors.existing_path(folder / file, "Pretrained weights")


def fetch(source: str, say: Callable[[str], None]) -> Path:
    """Returns the file of some weights, and announces their download if that is needed."""
    path = find(source)
    if path is None:
        say(f"Downloading {source} from Hugging Face.")
    return path or download(source)


def find_by_digest(name: str, digest: str) -> Optional[Path]:
    """Returns the cached weights that a round has started from, in whatever revision they are."""
    constants, folder = huggingface_hub.constants, _repository(name)[0].replace("/", "--")
    root = getattr(constants, "HF_HUB_CACHE", constants.HUGGINGFACE_HUB_CACHE)  # It was renamed.
    cached = Path(root).glob(f"models--{folder}/snapshots/*/{WEIGHTS}")
    return next((path for path in cached if files.digest_input(path) == digest), None)


def download(name: str, file: str = WEIGHTS) -> Path:
    """Downloads one of a model's files into the Hub's cache, or raises InputError.

    It tries again after a fault that may pass, from the bytes that it already has.
    """
    huggingface_hub.utils.disable_progress_bars()
    (repository, revision), pauses = _repository(name), list(_RETRY_SECONDS)
    while True:
        try:
            with warnings.catch_warnings():  # Later releases always resume, and say so.
                warnings.simplefilter("ignore", FutureWarning)
                path = huggingface_hub.hf_hub_download(
                    repository, file, revision=revision, resume_download=True
                )
            return _verified(Path(path))
        except (OSError, ValueError) as error:
            explanation, may_pass = _explain(error, file)
            if not (may_pass and pauses):
                raise errors.InputError(
                    f"Could not download {file} of '{name}' from Hugging Face: {explanation} Or "
                    "bring its files, and set ResNet.weights or DINOv2.weights to their path."
                ) from error
        time.sleep(pauses.pop(0))


def _verified(path: Path) -> Path:
    """The cache names a large file by its SHA-256. One with another digest is deleted.

    Two releases of the Hub's client that resume one download at once both append to it.
    """
    blob = path.resolve()
    if re.fullmatch("[0-9a-f]{64}", blob.name) and files.digest_files([blob]) != blob.name:
        blob.unlink()
        path.unlink()
        raise _Damaged
    return path


def _explain(error: Exception, file: str) -> Tuple[str, bool]:
    """Returns a failure's cause with its fix, and whether another try may succeed."""
    # Later releases report a refusal as a file that is missing from the cache.
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    response = next((each for each in responses if each is not None), None)
    status = None if response is None else response.status_code
    # The Hub says why it refuses. A proxy or a firewall on the way does not.
    code = None if response is None else response.headers.get("X-Error-Code")
    if isinstance(error, _Damaged):
        return "it arrives damaged. Check any proxy or mirror, and try again.", True
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set, and it is not in the cache. Unset that once.", False
    if code == "GatedRepo":
        return "it is gated. Accept its terms on its page, and run `huggingface-cli login`.", False
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return "too many requests came from here. Wait a few minutes, and try again.", True
    if code == "EntryNotFound":
        return f"that model has no {file}. Choose one that has.", False
    if code == "RevisionNotFound":
        return "the server lacks the revision that is needed. Check any mirror.", False
    if code == "RepoNotFound" or status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.NOT_FOUND):
        return (
            f"there is no such model, or it is private (status {status}). Check the name, and any "
            "login."
        ), False
    if status and status < HTTPStatus.INTERNAL_SERVER_ERROR:
        return (
            f"access is refused (status {status}). Check any proxy, firewall or mirror, and what "
            "your token may read."
        ), False
    if status:
        return f"the server has a fault (status {status}). Try again later.", True
    if getattr(error, "filename", None) or getattr(error, "errno", None) == errno.ENOSPC:
        return f"its cache cannot be written ({error}). Set HF_HOME to another folder.", False
    return "there is no connection, or it broke off. Check it, and try again.", True
