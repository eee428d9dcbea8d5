"""Turns unlabelled images and video into a bounded set of frames, free of leaks."""

import dataclasses
import math
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from naive_student import errors, files
from naive_student.input_fns import records, spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders
from naive_student.input_fns.media import cache, images, video
from naive_student.input_fns.options import UnlabeledOptions
from naive_student.input_fns.preparation import inspection, near_duplicates


class Clip(NamedTuple):
    name: str
    path: Path
    info: video.Info
    fps: float  # The rate at which frames are taken.

    @property
    def frame_count(self) -> int:
        return max(1, math.ceil(self.info.seconds * self.fps - 1e-6))


class Selection(NamedTuple):
    """The footage that will be read, chosen before any of it is decoded."""

    stills: List[spec.Sample]
    clips: List[Clip]
    unreadable: List[str]

    @property
    def frame_count(self) -> int:
        return len(self.stills) + sum(clip.frame_count for clip in self.clips)


def _spread(items: Sequence, count: int) -> List:
    return [items[place * len(items) // count] for place in range(count)]


def select(
    stills: Sequence[spec.Sample],
    sources: Sequence[Path],
    options: UnlabeledOptions,
    findings: Findings,
) -> Selection:
    """Lists the footage, and thins it evenly to `max_frames`.

    Args:
      stills: The training images that have no label.
      sources: Further images, videos, and folders of them.
      options: The rate and the cap.
      findings: Takes a note if the cap applies.
    """
    stills, clips, unreadable = list(stills), [], []
    names = {sample.name.lower() for sample in stills}
    seen = {sample.image.resolve() for sample in stills}
    for source in sources:
        found = folders.walk(source) if source.is_dir() else [source]
        usable = [
            path for path in found if path.suffix.lower() in (*images.SUFFIXES, *video.SUFFIXES)
        ]
        others = [
            path.name
            for path in found
            if path.suffix.lower() not in (*images.SUFFIXES, *video.SUFFIXES)
        ]
        if others:
            findings.notes.append(
                f"{source} also holds what is no image or video: {errors.short_list(others)}."
            )
        for path in usable:
            if path.resolve() in seen:
                continue
            seen.add(path.resolve())
            within = path.relative_to(source) if source.is_dir() else Path()
            name = _unique(folders.safe_name((source.resolve().name / within).as_posix()), names)
            if path.suffix.lower() in images.SUFFIXES:
                stills.append(spec.Sample(name, path))
                continue
            try:
                info = video.probe(path)
                clips.append(Clip(name, path, info, min(options.fps, info.fps)))
            except errors.InputError as error:
                unreadable.append(error.text)
    everything = Selection(stills, clips, unreadable)
    if options.max_frames is None or everything.frame_count <= options.max_frames:
        return everything
    findings.notes.append(
        f"The unlabelled footage has {everything.frame_count} frames. {options.max_frames} are "
        "taken, evenly spread; unlabeled.max_frames sets that."
    )
    # Each source gets its share of the cap. Rounding the running total keeps the sum exact.
    ends = np.cumsum([0, len(stills), *(clip.frame_count for clip in clips)])
    shares = np.diff(ends * options.max_frames // ends[-1]).tolist()
    thinned = [
        clip._replace(fps=share / max(clip.info.seconds, 1e-3))
        for clip, share in zip(clips, shares[1:])
        if share
    ]
    return Selection(_spread(stills, shares[0]), thinned, unreadable)


def _unique(name: str, taken: Set[str]) -> str:
    unique, number = name, 1
    while unique.lower() in taken:
        number += 1
        unique = f"{name}_{number}"
    taken.add(unique.lower())
    return unique


class Reader:
    """Decodes a selection into records, leaving out whatever repeats a scored image."""

    def __init__(
        self,
        scored: Sequence[Tuple[str, inspection.Inspected]],
        options: UnlabeledOptions,
        working_size: Optional[int],
        labeled_side: int,
        upright: bool,
    ) -> None:
        """Takes the (split, image) pairs of val and test, and the labelled images' shorter side."""
        self._scored = [f"{split} image {item.record.name}" for split, item in scored]
        self._gallery = near_duplicates.Gallery(
            [item.thumbnail for _, item in scored], options.leak_threshold
        )
        self._threshold = options.duplicate_threshold
        self._working_size = working_size
        self._frame_side = min(labeled_side, working_size or labeled_side)
        self._upright = upright

    def repeated(self, thumbnail: bytes) -> Optional[str]:
        """Names the validation or test image that a picture repeats, if any."""
        index = self._gallery.find(thumbnail)
        return None if index is None else self._scored[index]

    def read(
        self, selection: Selection, findings: Findings, progress: inspection.Progress
    ) -> List[records.Record]:
        kept, leaks, unreadable = [], [], list(selection.unreadable)
        names: Set[str] = set()
        for found in self._frames(selection, findings, progress):
            if isinstance(found, errors.InputError):
                unreadable.append(found.text)
                continue
            repeated = self.repeated(found.thumbnail)
            if repeated:
                leaks.append(f"{found.record.name} ({repeated})")
            else:
                kept.append(
                    dataclasses.replace(found.record, name=_unique(found.record.name, names))
                )
        if leaks:
            findings.warnings.append(
                f"Unlabelled frames left out because they repeat a scored image: {len(leaks)}. "
                f"{errors.short_list(leaks)}. If they do differ, lower unlabeled.leak_threshold."
            )
        if unreadable:
            findings.warnings.append(
                f"Unlabelled files skipped because they cannot be read: {len(unreadable)}. "
                + " ".join(unreadable[:5])
            )
        return kept

    def _frames(
        self, selection: Selection, findings: Findings, progress: inspection.Progress
    ) -> Iterator[Any]:
        yield from inspection.each(
            self._still, selection.stills, "Reading unlabelled images", progress
        )
        dropped = 0
        for clip in selection.clips:
            try:
                index = self._clip_index(clip, progress)
            except errors.InputError as error:
                yield error
                continue
            dropped += index["decoded"] - len(index["frames"])
            if index["decoded"] < 0.9 * clip.frame_count - 1:
                findings.warnings.append(
                    f"{clip.path} gave {index['decoded']} of {clip.frame_count} frames. It may be "
                    "cut short."
                )
            for number, key, size, thumbnail in index["frames"]:
                path = cache.pixels_path(key, size, is_label=False)
                record = records.Record(
                    f"{clip.name}/{number:06d}", str(path), (size[0], size[1]), key
                )
                yield inspection.Inspected(record, bytes.fromhex(thumbnail))
        if dropped:
            findings.notes.append(
                f"Video frames dropped because nothing had changed: {dropped}. "
                "unlabeled.duplicate_threshold sets how little that is."
            )

    def _still(self, sample: spec.Sample) -> inspection.Inspected:
        found = inspection.image(sample.name, sample.image, self._upright)
        return found._replace(
            record=inspection.at_working_size(found.record, self._working_size, self._upright)
        )

    def _clip_index(self, clip: Clip, progress: inspection.Progress) -> Dict[str, Any]:
        key = files.digest_of(
            files.digest_input(clip.path), clip.fps, self._frame_side, self._threshold
        )

        def extract() -> Dict[str, Any]:
            frames, previous, decoded = [], None, 0
            for number, frame in zip(
                range(clip.frame_count), video.frames(clip.path, clip.info, clip.fps)
            ):
                decoded += 1
                progress(f"Reading {clip.path.name}", decoded, clip.frame_count)
                frame = images.resize(
                    frame, images.with_shorter_side(frame.shape, self._frame_side)
                )
                thumbnail = near_duplicates.thumbnail(frame)
                if previous is None or not near_duplicates.alike(
                    previous, thumbnail, self._threshold
                ):
                    previous = thumbnail
                    frame_key = files.digest_of(key, number)[:32]
                    cache.write_pixels(
                        cache.pixels_path(frame_key, frame.shape[:2], is_label=False), frame
                    )
                    frames.append((number, frame_key, frame.shape[:2], thumbnail.hex()))
            return {"frames": frames, "decoded": decoded}

        index = cache.remembered("videos", key, extract)
        paths = (cache.pixels_path(frame[1], frame[2], is_label=False) for frame in index["frames"])
        return index if all(cache.present(path) for path in paths) else extract()
