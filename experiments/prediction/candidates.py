"""Lists the frames that `suggest` may choose, and the images that are labelled already."""

import contextlib
import dataclasses
import itertools
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np
from PIL import Image

from naive_student.base import errors, serialization
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records, spec
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import frames
from naive_student.input_fns.options import DatasetOptions, UnlabeledOptions
from naive_student.input_fns.preparation import inspection, labeled_images, unlabeled
from naive_student.input_fns.writers import base

# Short footage is sampled more densely, so that there are this many frames for each to be chosen.
_CANDIDATES_PER_PICK = 12
_BLANK_RANGE = 6  # In grey levels, once noise is averaged over 4×4 pixels.


class KnownLabels(NamedTuple):
    """Labelled images.

    Attributes:
      everything: In any split. No frame that repeats one is chosen.
      trained_on: Those that a model learns from, so that they cover something.
      classes: Of the folders, if any were given.
      decoding: How images are read.
    """

    everything: List[inspection.Inspected]
    trained_on: List[inspection.Inspected]
    classes: Sequence[spec.Class]
    decoding: Decoding


def known_labels(
    data_dirs: Sequence[Path],
    run: Optional[RunDir],
    model_decoding: Optional[Decoding],
    findings: Findings,
) -> KnownLabels:
    """Reads the labelled images. `findings` gets only warnings, as nothing is held out here."""
    # Only the images count here, and those that wait to be corrected need not be chosen again.
    options = DatasetOptions(prelabels="keep", added_classes="absent", conflicts="keep")
    decoding = model_decoding or Decoding(options.upright, options.bands, options.value_range)
    classes: Sequence[spec.Class] = ()
    everything: List[inspection.Inspected] = []
    trained_on: Dict[bytes, inspection.Inspected] = {}
    if data_dirs:
        (root, *others), own_findings = data_dirs, Findings(findings.progress)
        labeled = labeled_images.read(
            root, options, own_findings, model_decoding=model_decoding, further_roots=others
        )
        findings.warnings += own_findings.warnings
        classes, decoding = labeled.classes, labeled.decoding
        for split, items in labeled.splits.items():
            everything += items
            if split == "train":
                trained_on.update((item.thumbnail, item) for item in items)
    if run and run.data.exists():
        data, lost = serialization.read(run.data, records.Data), []
        # The folders hold the run's images too, as a rule, and then those must not count twice.
        names = {item.record.name for item in trained_on.values()}
        for split in spec.SPLITS:
            for record in getattr(data, split):
                item = _inspected(record, decoding)
                if item is None:
                    lost.append(record.name)
                    continue
                everything.append(item)
                if split == "train" and record.name not in names:
                    trained_on[item.thumbnail] = item
        if lost and not data_dirs:
            findings.warnings.append(
                f"Labelled images of {run.path} that are no longer where they were: "
                f"{errors.counted_list(lost)}. Give --data_dir, or they may be chosen again."
            )
    return KnownLabels(everything, list(trained_on.values()), classes, decoding)


def _inspected(record: records.Record, decoding: Decoding) -> Optional[inspection.Inspected]:
    with contextlib.suppress(errors.InputError, OSError):
        return inspection.inspect_image(record.name, Path(record.image), decoding)
    return None


class Candidate(NamedTuple):
    """An image, or one of a video's frames.

    Attributes:
      record: Its copy at the working size.
      source: The file that it comes from.
      fps: For a frame, the rate at which its video was sampled.
      number: Among those samples.
    """

    record: records.Record
    source: Path
    fps: Optional[float] = None
    number: int = 0


def in_footage(
    sources: Sequence[Path], count: int, labeled: KnownLabels, side: int, findings: Findings
) -> List[Candidate]:
    """Samples the footage as training does, and leaves out what repeats a labelled image.

    Args:
      sources: Images, videos, and folders of them.
      count: How many are to be chosen.
      labeled: The images that have labels.
      side: The shorter side at which the frames are looked at.
      findings: Takes the messages.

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
    indexed = [("labelled", item) for item in labeled.everything]
    reader = unlabeled.FrameReader(indexed, side, side, labeled.decoding, findings)
    kept, repeats = reader.read_with_repeats(selection)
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
            listed.append(Candidate(record, clip.path, clip.fps, int(number)))
    return listed


def is_blank(image: np.ndarray) -> bool:
    """Whether uint8 RGB [H, W, 3] is of one colour, as before a fade or behind a lens cap."""
    bands = Image.fromarray(image).reduce(4).getextrema()
    return all(high - low <= _BLANK_RANGE for low, high in bands)


def full_frames(
    chosen: Sequence[Candidate], decoding: Decoding
) -> Iterator[Tuple[int, str, frames.Frame]]:
    """Yields the chosen frames at full size, one at a time and video by video.

    Yields:
      Each one's position among them, the name for its files, and itself. A video frame's name has
      its time, and so is the same at any sampling rate.
    """
    taken: Set[str] = set()
    in_order = sorted(enumerate(chosen), key=lambda each: (str(each[1].source), each[1].number))
    for source, group in itertools.groupby(in_order, lambda each: each[1].source):
        positions, members = zip(*group)
        fps, numbers = members[0].fps, [member.number for member in members]
        for position, frame in zip(positions, frames.read(source, decoding, fps, numbers)):
            name = members[0].record.name.rpartition("/")[2]
            if frame.seconds is not None:
                name = f"{source.stem}_{round(1000 * frame.seconds):08d}ms"
            yield position, unlabeled.claim_name(base.flat_name(name), taken), frame
