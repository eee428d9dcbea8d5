"""The frames that the label page offers: those of the footage, and those that its folder has."""

import itertools
import threading
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence, Set

import cachetools
import numpy as np

from naive_student.base import errors, files
from naive_student.experiments.label_page.folder import Folder, Maps
from naive_student.experiments.prediction import candidates
from naive_student.input_fns import records, spec
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import segments, stacks
from naive_student.input_fns.media import cache, frames, images, video
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import inspection, labeled_images, unlabeled
from naive_student.input_fns.writers import base

_FRAMES_WORTH_LABELLING = 8  # Short footage is sampled more densely, to choose so many from.


class Place(NamedTuple):
    """Where a frame comes from: an image file, or a video and a frame of `frames.read`."""

    source: Path
    fps: Optional[float] = None
    number: int = 0


class Footage:
    """Names the frames, and decodes them, from any thread.

    Attributes:
      decoding: How image files are read.
      places: By name, in the footage's order. `list_all` replaces it.
    """

    def __init__(self, sources: Sequence[Path], folder: Folder, decoding: Decoding) -> None:
        """Lists only the first frame, so that it can be painted at once."""
        self.decoding, self._sources, self._folder = decoding, sources, folder
        self._records: cachetools.LRUCache = cachetools.LRUCache(1024)
        self._lock = threading.Lock()
        self.places: Dict[str, Place] = {}
        failure = f"{errors.short_list(map(str, sources))} holds no image or video. Check the path."
        listed = (unlabeled.list_source(source, Findings())[0] for source in sources)
        for path in itertools.chain.from_iterable(listed):
            try:
                if frames.is_video(path):
                    info = video.probe(path)
                    first = video.frame_clock(path, info).listed()[0]
                    self.places = {candidates.file_stem(path, "", first): Place(path, info.fps)}
                else:
                    page = stacks.split(spec.Sample(path.stem, path))[0]
                    self.places = {_stem_of(page): Place(page.image)}
                self.record(next(iter(self.places)))
                return
            except errors.InputError as error:
                self.places, failure = {}, error.text
        if sources or not folder.saved:
            raise errors.InputError(f"--input: {failure}")

    def names(self) -> List[str]:
        """Lists the footage's frames, and then the folder's others."""
        return list({**self.places, **self._folder.saved})

    def list_all(self, findings: Findings) -> unlabeled.Selection:
        """Samples all of the footage, without decoding it."""
        selection = candidates.sample(self._sources, _FRAMES_WORTH_LABELLING, findings)
        places, taken = dict(self.places), {name.lower() for name in self.places}
        offered = {(place.source, place.number) for place in places.values()}

        def add(name: str, place: Place) -> None:
            if (place.source, place.number) not in offered:
                places[unlabeled.claim_name(name, taken)] = place

        for still in selection.stills:
            add(_stem_of(still), Place(still.image))
        for clip in selection.clips:
            times = video.frame_clock(clip.path, clip.info, clip.fps).listed()
            for number, seconds in enumerate(times[: clip.frame_count]):
                name = candidates.file_stem(clip.path, "", seconds)
                add(name, Place(clip.path, clip.fps, number))
        self.places = places
        return selection

    def record(self, name: str) -> records.Record:
        """Returns a frame at full size, in the very file that the folder is to get a copy of."""
        with self._lock:
            saved = self._folder.saved.get(name)
            record = self._records.get(name)
            if record is None or (saved and Path(record.image) != saved.image.absolute()):
                path = saved.image if saved else _file_of(self.places[name])
                record = inspection.inspect_image(name, path, self.decoding).record
                self._records[name] = record
            return record

    def working_image(self, name: str, side: int) -> np.ndarray:
        """Returns a frame as training will see it, so that the two share its features."""
        record = inspection.at_working_size(self.record(name), side, self.decoding)
        return np.asarray(cache.read_image(Path(record.image), self.decoding))


def _stem_of(sample: spec.Sample) -> str:
    """A stack's page keeps the stack's name before its number."""
    stack, _, last = sample.name.rpartition("/")
    is_page = files.cache_dir() in sample.image.parents
    return base.flat_name(f"{stack.rpartition('/')[2]}_{last}" if is_page else last)


def _file_of(place: Place) -> Path:
    if place.fps is None:
        return place.source
    status = place.source.stat()  # A digest of a long video would hold up its first frame.
    key = files.digest_of(place.source.resolve(), status.st_size, status.st_ctime_ns, *place[1:])
    path = files.cache_path("frames", key, ".png")

    def write() -> None:
        decoded = next(frames.read(place.source, fps=place.fps, numbers=[place.number]), None)
        if decoded is None:
            raise errors.InputError(f"{place.source} breaks off before that frame. Copy it again.")
        images.write(path, decoded.pixels, "PNG", compress_level=1)

    cache.ensure_files("frames", key, write, lambda: [path])
    return path


def bring_in(data_dirs: Sequence[Path], folder: Folder, findings: Findings) -> Decoding:
    """Copies earlier labels into the folder, once. They keep their splits, and lose any instances.

    Returns:
      How their images are read.
    """
    options = DatasetOptions(prelabels="keep")
    labeled = labeled_images.read(data_dirs[0], options, findings, further_roots=data_dirs[1:])
    keeps_prelabels = DatasetOptions().prelabels == "keep"
    guessed = set() if keeps_prelabels else {path.absolute() for path in labeled.prelabels}
    if guessed:
        findings.notes.append(
            f"Untouched pre-labels, whose images come without them: {len(guessed)}."
        )
    items = [(split, item.record) for split, own in labeled.splits.items() for item in own]
    taken: Set[str] = set()
    ids = None
    for done, (split, record) in enumerate(items, 1):
        name = unlabeled.claim_name(base.flat_name(record.name), taken)
        is_guessed, mark = Path(record.image) in guessed, folder.history / "brought" / record.digest
        if not mark.exists():
            if ids is None:
                ids = np.full(256, spec.VOID, np.uint8)
                ids[: len(labeled.classes)] = folder.ids_for(labeled.classes)
            digest = files.digest_input(Path(record.image))
            while name in folder.saved and files.digest_input(folder.saved[name].image) != digest:
                name = unlabeled.claim_name(name, taken)
            folder.add_image(name, Path(record.image), "train" if is_guessed else split)
            if not is_guessed and not folder.mask(name).exists():
                labels, drawn = (
                    ids[segments.read_maps(one, False)["labels"]]
                    for one in (record, record.as_drawn())
                )
                maps = Maps(labels, np.where(drawn == spec.VOID, labels, spec.VOID))
                folder.write(name, folder.read(name, record.size), maps)
            files.write_text(mark, "", durable=False)
        findings.progress("Bringing in the labels", done, len(items))
    return labeled.decoding
