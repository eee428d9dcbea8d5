"""Finds the frames that `suggest` may choose, and looks at each with a backbone or a model."""

import contextlib
import dataclasses
import gc
import itertools
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence, Set, Tuple

import cv2
import gin
import numpy as np

from naive_student.base import errors, serialization
from naive_student.estimators.inference import export, feature_cache
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.networks import hub
from naive_student.estimators.training import warm_start
from naive_student.experiments.console import Console, Reporter
from naive_student.experiments.planning import planner
from naive_student.experiments.prediction import motion
from naive_student.experiments.prediction.cover import Patches
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records, spec
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import cache, frames, images, tiles
from naive_student.input_fns.options import DatasetOptions, UnlabeledOptions
from naive_student.input_fns.preparation import inspection, labeled_images, unlabeled
from naive_student.input_fns.writers import base

SIDE = 360  # The shorter side at which frames are looked at, unless a model has its own.
_CHECKED_SIDE = 224
_UNSURE_BELOW = 0.8  # Of the confidence.
_SIMILAR_LATENCY = 1.5
_POINTS_PER_SIDE = 4  # Of a patch, at which the probabilities are read.

# Short footage is sampled more densely, so that there are this many frames for each to be chosen.
_CANDIDATES_PER_PICK = 12


class Doubt(NamedTuple):
    """The share of a frame that the model is unsure of, and what it mostly takes that for."""

    share: float
    class_name: str


def fastest_round(model: Path) -> Optional[str]:
    """Returns a run's last round of those that are about the fastest, or None for an export."""
    run = RunDir(model)
    if not (run.marker.exists() and run.results.exists()):
        return None
    rounds = [
        result
        for result in run.read_results().rounds
        if not result.control_of and result.ms_per_image is not None
    ]
    # One without frozen features needs `quick`'s backbone besides its own, and is less accurate.
    rounds = [one for one in rounds if _has_frozen_features(run, one.name)] or rounds
    limit = _SIMILAR_LATENCY * min((result.ms_per_image or 0 for result in rounds), default=0)
    return next((each.name for each in rounds[::-1] if (each.ms_per_image or 0) <= limit), None)


def _has_frozen_features(run: RunDir, name: str) -> bool:
    path = run.round(name).saved_model / export.METADATA_FILE
    metadata = serialization.read_if_exists(path, export.Metadata)
    return bool(metadata and metadata.features)


class Scanner:
    """Takes the model's own features if it has a frozen backbone, and else those of `quick`."""

    def __init__(self, predictor: Optional[Predictor], side: int, console: Console) -> None:
        """`side` is the shorter side of the frames."""
        self._predictor, self._side, self._console = predictor, side, console
        self._features: Optional[feature_cache.FeatureCache] = None

    def scan(
        self, image: np.ndarray, weights: Optional[np.ndarray] = None
    ) -> Tuple[Patches, Optional[Doubt]]:
        """Takes uint8 RGB [H, W, 3], and any `Survey.weights`. Its features stay in the cache."""
        image = images.resize(image, images.working_shape(image.shape, self._side))
        shrinking = (tiles.MAX_PIXELS / (image.shape[0] * image.shape[1])) ** 0.5
        if shrinking < 1:  # A panorama.
            height, width = (max(1, int(shrinking * length)) for length in image.shape[:2])
            image = images.resize(image, (height, width))
        probabilities, features = np.zeros(0), None
        if self._predictor:
            probabilities, features = self._predictor.probabilities_and_features(image)
        if features is None:
            self._features = self._features or features_of_quick(image, self._side, self._console)
            features = self._features(image)
        rows, columns, channels = features.shape
        # A classifier's one answer holds for every point.
        as_map = probabilities if probabilities.ndim == 3 else probabilities[None, None]
        points = images.resize_labels(as_map, (_POINTS_PER_SIDE * rows, _POINTS_PER_SIDE * columns))
        cells = points.reshape(rows, _POINTS_PER_SIDE, columns, _POINTS_PER_SIDE, points.shape[2])
        patches = Patches(
            np.reshape(features, (rows * columns, channels)),
            cells.mean(axis=(1, 3)).reshape(rows * columns, points.shape[2]),
            patch_weights(weights, (rows, columns)),
        )
        if not self._predictor:
            return patches, None
        is_unsure = points.max(axis=2) < _UNSURE_BELOW
        commonest = np.bincount(points[is_unsure].argmax(axis=1), minlength=1).argmax()
        name = self._predictor.metadata.classes[commonest].name
        return patches, Doubt(float(is_unsure.mean()), name)


def patch_weights(weights: Optional[np.ndarray], grid: Sequence[int]) -> Optional[np.ndarray]:
    """Returns a frame's `Survey.weights` for its rows and columns of patches, in one row."""
    if weights is None:
        return None
    return cv2.resize(weights, (grid[1], grid[0]), interpolation=cv2.INTER_AREA).ravel()


def features_of_quick(
    image: np.ndarray, side: int, reporter: Reporter, is_sparse: bool = False
) -> feature_cache.FeatureCache:
    """Loads the backbone of the first round in gin, as `train` would for data of that side.

    Args:
      image: A real one to check the engine on, uint8 RGB [H, W, 3].
      side: The working size.
      reporter: Hears of a download.
      is_sparse: Whether the labels are to be strokes.
    """
    plan = planner.plans()[0]
    stand_in = records.Record("", "", (side, side), "", pixels=[1])
    data = records.Data([spec.BACKGROUND], side, True, [stand_in], [], is_sparse=is_sparse)
    image = images.resize(image, images.working_shape(image.shape, _CHECKED_SIDE))
    with gin.config_scope(plan.scope):
        model = plan.model(data)
        path = hub.fetch(str(model.network.backbone.pretrained()), reporter.say)
        weights = warm_start.read(model.network.backbone, path)
        features = plan.runtime.load_backbone(model, weights, model.summary(), image, reporter.say)
    gc.collect()  # The graphs that were built hold copies of the weights, and have cycles.
    return features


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

    def read(self, decoding: Decoding) -> np.ndarray:
        """Returns its copy at the working size, uint8 RGB [H, W, 3]."""
        return np.asarray(cache.read_image(Path(self.record.image), decoding))


def sample(sources: Sequence[Path], count: int, findings: Findings) -> unlabeled.Selection:
    """Samples images, videos and folders as training does, to choose `count` frames from."""
    options, own_findings = UnlabeledOptions(), Findings()
    selection = unlabeled.select([], sources, options, own_findings)
    wanted = min(_CANDIDATES_PER_PICK * count, options.max_frames or np.inf)
    if selection.clips and selection.frame_count < wanted:
        seconds = max(sum(clip.info.seconds for clip in selection.clips), 1e-3)
        denser = max(options.fps, (wanted - len(selection.stills)) / seconds)
        options, own_findings = dataclasses.replace(options, fps=denser), Findings()
        selection = unlabeled.select([], sources, options, own_findings)
    findings.notes += own_findings.notes
    return selection


def read(
    selection: unlabeled.Selection, labeled: KnownLabels, side: int, findings: Findings
) -> Tuple[List[Candidate], int]:
    """Decodes the sample at a shorter side.

    Returns:
      The candidates, and how many more were left out as repeats of a labelled image.
    """
    indexed = [("labelled", item) for item in labeled.everything]
    reader = unlabeled.FrameReader(indexed, side, side, labeled.decoding, findings)
    kept, repeats = reader.read_with_repeats(selection)
    if repeats:
        findings.notes.append(
            f"Frames that repeat a labelled image, and are left out: {len(repeats)}."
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
    return listed, len(repeats)


def survey(found: Sequence[Candidate], decoding: Decoding) -> motion.Survey:
    """Looks at the candidates together. A folder's images count as one camera's."""
    return motion.Survey(
        [motion.preview(each.read(decoding)) for each in found],
        [each.source if each.fps else each.source.parent for each in found],
        [each.number / each.fps if each.fps else None for each in found],
    )


def file_stem(source: Path, name: str, seconds: Optional[float]) -> str:
    """Names a frame's files. In a video that is by its time, which holds at any sampling rate."""
    own = name.rpartition("/")[2]
    return base.flat_name(
        own if seconds is None else f"{source.stem}_{round(1000 * float(seconds)):08d}ms"
    )


def full_frames(
    chosen: Sequence[Candidate], decoding: Decoding
) -> Iterator[Tuple[int, str, frames.Frame]]:
    """Yields the chosen frames at full size, one at a time and video by video.

    Yields:
      Each one's position among them, the name for its files, and itself.
    """
    taken: Set[str] = set()
    in_order = sorted(enumerate(chosen), key=lambda each: (str(each[1].source), each[1].number))
    for source, group in itertools.groupby(in_order, lambda each: each[1].source):
        positions, members = zip(*group)
        fps, numbers = members[0].fps, [member.number for member in members]
        for position, frame in zip(positions, frames.read(source, decoding, fps, numbers)):
            name = file_stem(source, members[0].record.name, frame.seconds)
            yield position, unlabeled.claim_name(name, taken), frame
