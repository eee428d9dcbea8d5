"""Lists the frames that `suggest` may choose, and reads the chosen ones at full size."""

import dataclasses
import itertools
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
from PIL import Image

from naive_student import errors
from naive_student.input_fns import records
from naive_student.input_fns.datasets.writers import base
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import images, video
from naive_student.input_fns.options import UnlabeledOptions
from naive_student.input_fns.preparation import inspection, parallel, unlabeled

# Short footage is sampled more densely, so that there are this many frames for each to be chosen.
_CANDIDATES_PER_PICK = 12
_BLANK_RANGE = 6  # In grey levels, once noise is averaged over 4×4 pixels.


class Candidate(NamedTuple):
    """An image, or one of a video's frames.

    Attributes:
      record: Its copy at the working size.
      source: The file that it comes from.
      clip: For a frame, the video and the rate at which it was sampled.
      number: Among those samples.
    """

    record: records.Record
    source: Path
    clip: Optional[unlabeled.Clip] = None
    number: int = 0


class FullFrame(NamedTuple):
    """A chosen candidate at full size.

    Attributes:
      position: Among the chosen ones.
      name: For its files. A frame's has its time, and so is the same at any sampling rate.
      pixels: uint8 RGB [H, W, 3].
      original: Its own file, if it has one.
      seconds: A frame's time.
    """

    position: int
    name: str
    pixels: np.ndarray
    original: Optional[Path]
    seconds: Optional[float]


def candidates(
    sources: Sequence[Path],
    count: int,
    labeled: Sequence[inspection.Inspected],
    side: int,
    decoding: Decoding,
    findings: Findings,
    progress: parallel.Progress,
) -> List[Candidate]:
    """Samples the footage as training does, and leaves out what repeats a labelled image.

    Args:
      sources: Images, videos, and folders of them.
      count: How many are to be chosen.
      labeled: The images that have labels.
      side: The shorter side at which the frames are looked at.
      decoding: How image files are read.
      findings: Takes the messages.
      progress: Called as the footage is read.

    Raises:
      InputError: If nothing is left.
    """
    options, own_findings = UnlabeledOptions(), Findings()
    selection = unlabeled.select([], sources, options, own_findings)
    wanted = min(_CANDIDATES_PER_PICK * count, options.max_frames or np.inf)
    if selection.clips and selection.frame_count < wanted:
        seconds = max(sum(clip.info.seconds for clip in selection.clips), 1e-3)
        denser = max(options.fps, (wanted - len(selection.stills)) / seconds)
        options, own_findings = dataclasses.replace(options, fps=denser), Findings()
        selection = unlabeled.select([], sources, options, own_findings)
    findings.notes += own_findings.notes
    reader = unlabeled.FrameReader(
        [("labelled", item) for item in labeled], options, side, side, decoding
    )
    kept, repeats = reader.read_with_repeats(selection, findings, progress)
    if repeats:
        findings.notes.append(
            f"Frames that repeat a labelled image, and are left out: {len(repeats)}."
        )
    if not kept:
        cause = "only what is labelled already" if repeats else "no image or video that can be read"
        raise errors.InputError(
            f"--input: {errors.short_list(map(str, sources))} holds {cause}. Give other footage."
        )
    stills = {sample.name: sample for sample in selection.stills}
    clips = {clip.name: clip for clip in selection.clips}
    listed, digests = [], set()
    for record in kept:
        clip_name, _, number = record.name.rpartition("/")
        if record.digest in digests:  # One file, under two names.
            continue
        digests.add(record.digest)
        if record.name in stills:
            listed.append(Candidate(record, stills[record.name].image))
        else:
            clip = clips[clip_name]
            listed.append(Candidate(record, clip.path, clip, int(number)))
    return listed


def is_blank(image: np.ndarray) -> bool:
    """Whether uint8 RGB [H, W, 3] is of one colour, as before a fade or behind a lens cap."""
    bands = Image.fromarray(image).reduce(4).getextrema()
    return all(high - low <= _BLANK_RANGE for low, high in bands)


def full_frames(chosen: Sequence[Candidate], decoding: Decoding) -> Iterator[FullFrame]:
    """Yields the chosen frames one at a time, video by video."""
    taken: Dict[str, int] = {}

    def unique(name: str) -> str:
        name = base.flat_name(name)
        taken[name.lower()] = repeats = taken.get(name.lower(), 0) + 1
        return name if repeats == 1 else unique(f"{name}_{repeats}")

    def order(entry: Tuple[int, Candidate]) -> Tuple[str, int]:
        return str(entry[1].source), entry[1].number

    by_source = itertools.groupby(sorted(enumerate(chosen), key=order), lambda each: each[1].source)
    for source, group in by_source:
        positions, frames = zip(*group)
        clip = frames[0].clip
        if clip is None:
            name = frames[0].record.name.rpartition("/")[2]
            yield FullFrame(positions[0], unique(name), images.read(source, decoding), source, None)
            continue
        numbers, clock = (
            [frame.number for frame in frames],
            video.frame_clock(source, clip.info, clip.fps),
        )
        decoded = video.frames_by_number(source, clip.info, clip.fps, numbers)
        for position, number, pixels in zip(positions, numbers, decoded):
            name = unique(f"{source.stem}_{round(1000 * clock(number)):08d}ms")
            yield FullFrame(position, name, pixels, None, round(clock(number), 3))
