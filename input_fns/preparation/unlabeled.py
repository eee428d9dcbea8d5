"""Samples unlabelled images and video frames, without near-duplicates of val and test images.

What `predict` wrote among them is left out: a model that trains on overlays learns its own colours.
"""

import dataclasses
import itertools
import math
import os
from pathlib import Path
from typing import Collection, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple, Union

import numpy as np

from naive_student.base import errors, files
from naive_student.input_fns import records, spec
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import file_tree, folders, prelabel_manifest, stacks
from naive_student.input_fns.labels.file_tree import Obstacle
from naive_student.input_fns.media import cache, frames, images, video
from naive_student.input_fns.options import UnlabeledOptions
from naive_student.input_fns.preparation import inspection, near_duplicates, parallel

IN_A_FOLD = "labelled"  # In place of a split's name, for the images of a cross-validation.


def list_source(source: Path, findings: Findings) -> Tuple[List[Path], List[str]]:
    """Lists one source of footage.

    Args:
      source: A file, or a folder with any subfolders.
      findings: Takes notes on what is passed over.

    Returns:
      The images and videos, and a message for each folder that cannot be read.
    """
    paths, skips = file_tree.scan(source) if source.is_dir() else ([source], [])
    unreadable = [skip.message for skip in skips if skip.obstacle is not Obstacle.PREDICTIONS]
    outputs = [skip.path for skip in skips if skip.obstacle is Obstacle.PREDICTIONS]
    _note_predictions({path.parent for path in outputs}, findings)
    predictions = _find_predictions(paths, findings)
    paths = [path for path in paths if path not in predictions and not _is_contact_sheet(path)]
    others = [path.name for path in paths if path.suffix.lower() not in frames.SUFFIXES]
    if others:
        findings.notes.append(
            f"{source} also holds what is no image or video: {errors.short_list(others)}."
        )
    return [path for path in paths if path.suffix.lower() in frames.SUFFIXES], unreadable


def _is_contact_sheet(path: Path) -> bool:
    return path.name == prelabel_manifest.CONTACT_SHEET and bool(prelabel_manifest.read(path))


def _find_predictions(paths: Sequence[Path], findings: Findings) -> Set[Path]:
    """Returns the files that lie in `predict`'s output, as when a source names its overlays/."""

    def output_around(folder: Path) -> Optional[Path]:
        places = folder.resolve(), *folder.resolve().parents
        return next((place for place in places if file_tree.is_prediction(place)), None)

    output_by_folder = {folder: output_around(folder) for folder in {path.parent for path in paths}}
    _note_predictions({path.parent for path in output_by_folder.values() if path}, findings)
    return {path for path in paths if output_by_folder[path.parent]}


def _note_predictions(output_dirs: Set[Path], findings: Findings) -> None:
    findings.notes += [
        f"What `predict` wrote into {folder} is not taken for footage."
        for folder in sorted(output_dirs)
    ]


class Clip(NamedTuple):
    """A video to take frames from.

    Attributes:
      name: Starts its frames' names.
      path: The file.
      info: Its length and its own frame rate.
      fps: How many frames to take from each second.
    """

    name: str
    path: Path
    info: video.Info
    fps: float

    @property
    def frame_count(self) -> int:
        """How many frames that gives, before duplicates are dropped."""
        return max(1, math.ceil(self.info.seconds * self.fps - 1e-6))


class Selection(NamedTuple):
    """The footage that will be read, chosen before any of it is decoded.

    Attributes:
      stills: The image files.
      clips: The videos.
      unreadable: A message for each file or folder that cannot be opened.
    """

    stills: List[spec.Sample]
    clips: List[Clip]
    unreadable: List[str]

    @property
    def frame_count(self) -> int:
        """The number of images and video frames."""
        return len(self.stills) + sum(clip.frame_count for clip in self.clips)


@dataclasses.dataclass(frozen=True)
class _CachedFrame:
    number: int  # Among the frames that were decoded.
    digest: str
    size: spec.Size
    thumbnail_hex: str

    @property
    def path(self) -> Path:
        return cache.pixels_path(self.digest, self.size, is_label=False)


@dataclasses.dataclass(frozen=True)
class _CachedClip:
    frames: List[_CachedFrame]  # Without those that repeat the one before.
    decoded_count: int
    is_cut_short: bool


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
      options: The frame rate and the cap.
      findings: Takes notes on other files in the folders, and on the cap if it applies.

    Returns:
      What to read. A file that several sources hold is in it once.
    """
    predictions = _find_predictions([sample.image for sample in stills], findings)
    stills, clips = [sample for sample in stills if sample.image not in predictions], []
    unreadable: List[str] = []
    names = {sample.name.lower() for sample in stills}
    resolved_paths = {os.path.realpath(sample.image) for sample in stills}
    for source in sources:
        paths, unreadable_folders = list_source(source, findings)
        unreadable += unreadable_folders
        for path in paths:
            if os.path.realpath(path) in resolved_paths:
                continue
            resolved_paths.add(os.path.realpath(path))
            relative = source.resolve().name / path.relative_to(source)
            name = claim_name(folders.sample_name(relative.as_posix()), names)
            try:
                if path.suffix.lower() in images.SUFFIXES:
                    stills += stacks.split(spec.Sample(name, path))
                else:
                    info = video.probe(path)
                    # A variable rate may be low on the whole, and still high in places.
                    fps = options.fps if info.is_variable_rate else min(options.fps, info.fps)
                    clips.append(Clip(name, path, info, fps))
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
    still_count, *frame_counts = np.diff(ends * options.max_frames // ends[-1]).tolist()
    return Selection(
        [stills[index * len(stills) // still_count] for index in range(still_count)],
        [
            clip._replace(fps=count / max(clip.info.seconds, 1e-3))
            for clip, count in zip(clips, frame_counts)
            if count
        ],
        unreadable,
    )


def claim_name(name: str, used_names: Set[str]) -> str:
    """Returns the name, numbered if it is in use, and adds it to `used_names` in lower case."""
    unique, number = name, 1
    while unique.lower() in used_names:
        number += 1
        unique = f"{name}_{number}"
    used_names.add(unique.lower())
    return unique


@dataclasses.dataclass
class FrameReader:
    """Decodes a selection into records, leaving out near-duplicates of val and test images.

    Attributes:
      scored: Those images, each with its split's name.
      working_size: The longest that a frame's shorter side may be, or None.
      labeled_side: The labelled images' typical shorter side, to which video is resized.
      decoding: How image files are read.
      findings: Takes the messages.
    """

    scored: Sequence[Tuple[str, inspection.Inspected]]
    working_size: Optional[int]
    labeled_side: int
    decoding: Decoding
    findings: Findings

    def read(
        self, selection: Selection, kept_digests: Collection[str] = ()
    ) -> List[records.Record]:
        """Returns the frames at the working size. Leaks and unreadable files become warnings.

        The frames with `kept_digests` stay if they only repeat an image that is IN_A_FOLD.
        """
        kept, leaks = self.read_with_repeats(selection, kept_digests)
        if leaks:
            self.findings.warnings.append(
                f"Unlabelled frames left out because they repeat a scored image: {len(leaks)}. "
                f"{errors.short_list(leaks)}. If they do differ, lower unlabeled.leak_threshold."
            )
        names: Set[str] = set()
        return [dataclasses.replace(each, name=claim_name(each.name, names)) for each in kept]

    def read_with_repeats(
        self, selection: Selection, kept_digests: Collection[str] = ()
    ) -> Tuple[List[records.Record], List[str]]:
        """Returns the frames that repeat no indexed image, and a description of each that does."""
        kept, leaks, unreadable = [], [], list(selection.unreadable)
        thumbnails, progress = [item.thumbnail for _, item in self.scored], self.findings.progress
        gallery = near_duplicates.Gallery(thumbnails, UnlabeledOptions().leak_threshold)
        stills = parallel.apply(
            self._read_still, selection.stills, "Reading unlabelled images", progress
        )
        for frame in itertools.chain(stills, self._read_clips(selection.clips)):
            if isinstance(frame, errors.InputError):
                unreadable.append(frame.text)
                continue
            index = gallery.find(frame.thumbnail)
            split, original = (None, frame) if index is None else self.scored[index]
            if split is None or (split == IN_A_FOLD and frame.record.digest in kept_digests):
                kept.append(frame.record)
            else:
                leaks.append(f"{frame.record.name} ({split} image {original.record.name})")
        if unreadable:
            self.findings.warnings.append(
                f"Unlabelled files skipped because they cannot be read: {len(unreadable)}. "
                + " ".join(unreadable[:5])
            )
        return kept, leaks

    def _read_still(self, sample: spec.Sample) -> inspection.Inspected:
        image = inspection.inspect_image(sample.name, sample.image, self.decoding)
        record = inspection.at_working_size(image.record, self.working_size, self.decoding)
        return image._replace(record=record)

    def _read_clips(
        self, clips: Sequence[Clip]
    ) -> Iterator[Union[inspection.Inspected, errors.InputError]]:
        duplicate_count = 0
        for clip in clips:
            try:
                cached = self._cache_frames(clip)
            except errors.InputError as error:
                yield error
                continue
            duplicate_count += cached.decoded_count - len(cached.frames)
            if cached.is_cut_short:
                expected_count = video.frame_count(clip.info, clip.fps)
                cut = video.CutShort(clip.path, cached.decoded_count, expected_count)
                self.findings.warnings.append(cut.text)
            for frame in cached.frames:
                name = f"{clip.name}/{frame.number:06d}"
                record = records.Record(name, str(frame.path), frame.size, frame.digest)
                yield inspection.Inspected(record, bytes.fromhex(frame.thumbnail_hex))
        if duplicate_count:
            self.findings.notes.append(
                f"Video frames dropped because nothing had changed: {duplicate_count}. "
                "unlabeled.duplicate_threshold sets how little that is."
            )

    def _cache_frames(self, clip: Clip) -> _CachedClip:
        threshold, progress = UnlabeledOptions().duplicate_threshold, self.findings.progress
        side = min(self.labeled_side, self.working_size or self.labeled_side)
        key = files.digest_of(
            files.digest_input(clip.path),
            clip.fps,
            side,
            threshold,
            *video.decoding_key(clip.info, clip.fps),
        )

        def extract() -> _CachedClip:
            kept, previous, decoded_count = [], None, 0
            try:
                # Only a video that is read to its end can tell whether it is cut short.
                for number, (image, *_) in enumerate(frames.read(clip.path, fps=clip.fps)):
                    if number >= clip.frame_count:
                        continue
                    decoded_count += 1
                    progress(f"Reading {clip.path.name}", decoded_count, clip.frame_count)
                    size = images.with_shorter_side(image.shape, side)
                    image = images.resize(image, size)
                    thumbnail = near_duplicates.thumbnail(image)
                    if previous and near_duplicates.alike(previous, thumbnail, threshold):
                        continue
                    previous = thumbnail
                    digest = files.digest_of(key, number)[:32]
                    kept.append(_CachedFrame(number, digest, size, thumbnail.hex()))
                    cache.write_pixels(kept[-1].path, image)
            except video.CutShort:
                return _CachedClip(kept, decoded_count, is_cut_short=True)
            return _CachedClip(kept, decoded_count, is_cut_short=False)

        def files_of(cached: _CachedClip) -> List[Path]:
            return [frame.path for frame in cached.frames]

        return cache.load_or_make("videos", key, _CachedClip, extract, files_of)
