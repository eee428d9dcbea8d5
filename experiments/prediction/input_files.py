"""Finds the images and videos under --input, and names them so that their outputs differ."""

import collections
import contextlib
import functools
import os
import re
from pathlib import Path
from typing import Dict, List, Mapping, NamedTuple, Sequence, Set

from naive_student.base import errors
from naive_student.experiments.prediction import output_layout
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import file_tree, folders
from naive_student.input_fns.media import frames, images

_FRAME_NAME = re.compile(r"(.*)/\d{6,}")


class InputFile(NamedTuple):
    """An image, a stack or a video.

    Attributes:
      path: The file.
      relative_path: Its path within --input.
      name: Begins its outputs' names. It has no extension, unless another file has the same stem.
    """

    path: Path
    relative_path: str
    name: str


def frame_name(name: str, number: int) -> str:
    """Returns the name of a video's frame or a stack's page, counted from 0."""
    return f"{name}/{number:06d}"


def find(source: Path, output_dir: Path, names_frames: bool, findings: Findings) -> List[InputFile]:
    """Lists the files to predict on.

    Args:
      source: A file or a folder.
      output_dir: Where the outputs are to go. Those of any `predict` are no input.
      names_frames: Whether the outputs will name each frame of a video.
      findings: Takes a message about whatever is passed over.

    Raises:
      InputError: If there are none.
    """
    paths, skips = file_tree.scan(source) if source.is_dir() else ([source], [])
    outputs = [skip.path for skip in skips if skip.obstacle is file_tree.Obstacle.PREDICTIONS]
    findings.warnings += [skip.message for skip in skips if skip.path not in outputs]
    media = [path for path in paths if path.suffix.lower() in frames.SUFFIXES]
    inputs = _without_outputs(media, source, output_dir)
    outputs += set(media).difference(inputs)
    if outputs and not inputs:
        raise errors.InputError(
            f"--input: {source} holds only what `predict` has written. Give the original images."
        )
    if not inputs:
        raise errors.InputError(
            f"--input: {source} has no image or video ({', '.join(frames.SUFFIXES)}). "
            "Check the path."
        )
    if outputs:
        findings.notes.append("What `predict` has written under --input is passed over.")
    return _named(inputs, source if source.is_dir() else source.parent, names_frames, findings)


def _without_outputs(paths: Sequence[Path], source: Path, output_dir: Path) -> List[Path]:
    """Drops what lies among the outputs of this `predict` or of an earlier one, also by a link."""
    own_dir, given = _real(output_dir), _real(source)

    @functools.lru_cache(maxsize=None)
    def holds_outputs(folder: Path) -> bool:
        if folder.name in output_layout.OUTPUT_NAMES:
            if folder.parent == own_dir:
                return True
            # The originals are copied to coco/images, which a user may name on purpose.
            copies = folder / "images"
            if copies not in (given, *given.parents) and file_tree.is_prediction(folder):
                return True
        return folder.parent != folder and holds_outputs(folder.parent)

    return [path for path in paths if not holds_outputs(_real(path).parent)]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike `resolve`, this raises nothing on a loop of links.


def _named(
    paths: Sequence[Path], root: Path, names_frames: bool, findings: Findings
) -> List[InputFile]:
    """Names files by their stems, and those whose outputs would then clash in full."""
    relative = {path: path.relative_to(root).as_posix() for path in paths}
    stems = {path: folders.sample_name(relative[path]) for path in paths}
    names = dict(stems)
    while True:  # A name in full may be a third file's stem, as with a.jpg.png.
        clashing = _clashing(names, names_frames)
        renamed = [path for path in clashing if names[path] == stems[path]]
        if not renamed:
            break
        names.update({path: stems[path] + path.suffix for path in renamed})
    extended = [relative[path] for path in paths if names[path] != stems[path]]
    if extended:
        findings.notes.append(
            "Files that share a stem keep their extension in their outputs' names: "
            f"{errors.short_list(extended)}."
        )
    return [InputFile(path, relative[path], names[path]) for path in paths]


def _clashing(names: Mapping[Path, str], names_frames: bool) -> Set[Path]:
    """Returns the files whose outputs would replace another's. A photo's and a video's do not."""

    def has_numbered_outputs(path: Path) -> bool:
        if frames.is_video(path):
            return names_frames
        with contextlib.suppress(errors.InputError):  # It is reported in its turn.
            return path.is_file() and images.page_count(path) > 1
        return False

    paths_by_name: Dict[str, List[Path]] = collections.defaultdict(list)
    for path, name in names.items():
        paths_by_name[name].append(path)
    # As when a clip's frames were extracted to clip/000000.png, beside clip.mp4.
    frame_folders = {match[1] for match in map(_FRAME_NAME.fullmatch, paths_by_name) if match}
    clashing: Set[Path] = set()
    for name, paths in paths_by_name.items():
        if len(paths) > 1 or name in frame_folders:
            videos = [path for path in paths if frames.is_video(path)]
            photos = [path for path in paths if not frames.is_video(path)]
            numbered = list(filter(has_numbered_outputs, paths))
            clashing.update(*(group for group in (videos, photos, numbered) if len(group) > 1))
            if name in frame_folders:
                clashing.update(numbered)
    return clashing
