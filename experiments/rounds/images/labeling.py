"""The label stage: a teacher makes pseudo-labels for the unlabelled frames.

Each file is final once written, so a rerun resumes, with any number of workers.
"""

import itertools
from pathlib import Path
from typing import Dict, Iterable, List, Optional, Sequence, Tuple

import numpy as np

from naive_student.base import errors, files, serialization
from naive_student.estimators.inference import predictor
from naive_student.experiments.planning import planner
from naive_student.experiments.rounds.context import Context, Topic
from naive_student.experiments.rounds.images import exporting
from naive_student.experiments.store import pseudo_labels
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.experiments.store.stage_records import LabelRecord, LabelResult
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import masks, soft_labels
from naive_student.input_fns.loading import diverse_frames
from naive_student.input_fns.media import cache, images

_FRAMES_BETWEEN_RECORDS = 100
_FRAMES: Topic[Dict[str, pseudo_labels.Frame]] = Topic("frames", Dict[str, pseudo_labels.Frame])
# A class gets a warning when its share of the pixels changes by this factor, unless it is rare.
_SWING_FACTOR = 3
_RARE_SHARE = 0.005
_FEW_PIXELS_KEPT = 0.01  # As a share of those that the teacher labelled.


class _Teacher:
    """One round's export, or an ensemble of several."""

    def __init__(self, context: Context, data: records.Data) -> None:
        self._context = context
        self._data = data
        self.task = planner.plan(context.teachers[0].name).round.task
        self._models = [exporting.load_round(context, teacher) for teacher in context.teachers]
        self._void_pixels = masks.void_pixels(data)
        self._thresholds = np.zeros(spec.VOID + 1, np.float32)
        self._thresholds[: len(data.classes)] = context.plan.labeling.thresholds(data.class_names)

    def label(self, record: records.Record, with_scores: bool) -> pseudo_labels.Frame:
        """Predicts on one frame, and writes its files."""
        folder, prediction = self._context.folder, self._predict(record, with_scores)
        if with_scores:
            path = pseudo_labels.scores_path(folder, record.name)
            soft_labels.write(path, prediction["probabilities"])
        is_confident = prediction["confidence"] >= self._thresholds[prediction["labels"]]
        # A class for the whole image fills the mask.
        labels = np.full(record.size, prediction["labels"], np.uint8)
        if self._void_pixels.any():
            labels[images.resize_labels(self._void_pixels, record.size)] = spec.VOID
        classes, below_threshold = self._data.classes, []
        if not is_confident.all():
            below_threshold = records.count_pixels(
                np.where(is_confident, np.uint8(spec.VOID), labels), len(classes)
            )
        prediction["labels"] = np.where(is_confident, labels, np.uint8(spec.VOID))
        return pseudo_labels.write(folder, record.name, prediction, classes, below_threshold)

    def _predict(self, record: records.Record, with_scores: bool) -> predictor.Prediction:
        image = np.asarray(cache.read_image(Path(record.image), self._data.decoding))
        options, teachers = self._context.plan.labeling, self._context.teachers
        try:
            return self._models[0].predict_from_views(
                image, self.task, options.scales, options.flip, self._models[1:], with_scores
            )
        except predictor.NotFinite:
            raise errors.RunError(
                f"The teacher {' or '.join(each.name for each in teachers)} gives NaN or infinity "
                f"on {record.name}, so it must not label. Delete {teachers[0].path}, and train it "
                "at a lower learning rate."
            ) from None


def run(context: Context, data: records.Data) -> Optional[LabelResult]:
    """Labels this worker's share of the frames. The chief then writes the index of all of them."""
    folder, teacher = context.folder, _Teacher(context, data)
    with_scores = context.plan.method.reads_stored_scores
    chosen = _frames_to_label(context, data)
    shard, total = context.role.shard(chosen), len(chosen)
    frames: Dict[str, pseudo_labels.Frame] = {}
    for done, record in enumerate(shard, 1):
        context.reporter.safe_point()
        frame = pseudo_labels.read_frame(
            folder, record, len(data.classes), teacher.task.USES_INSTANCES
        )
        if frame is None or (with_scores and pseudo_labels.read_scores(folder, record) is None):
            frame = teacher.label(record, with_scores)
            context.progress("labelling", done * total // len(shard), total)
            if done % _FRAMES_BETWEEN_RECORDS == 0:
                context.save_record()
        frames[record.name] = frame
    if not context.role.is_chief:
        context.rendezvous.post(_FRAMES, frames)
        return None
    for peer_frames in context.rendezvous.gather(_FRAMES, context.role.peers):
        frames.update(peer_frames)
    if not context.plan.is_fold_model:
        _check_something_is_kept(context, list(frames.values()))
    index = pseudo_labels.Index({record.name: frames[record.name] for record in chosen})
    files.remove_partial_files(folder.path, "pseudo_*/**")
    serialization.write(folder.pseudo_index, index)
    return LabelResult(total, np.sum([frame.pixels for frame in frames.values()], axis=0).tolist())


def _check_something_is_kept(context: Context, frames: Sequence[pseudo_labels.Frame]) -> None:
    """Otherwise the round would pass for a student, and have learnt from no unlabelled frame."""
    is_any_dropped = any(any(frame.below_threshold) for frame in frames)
    if is_any_dropped and not any(any(frame.pixels) for frame in frames):
        raise errors.InputError(
            f"{context.plan.name}: labeling.threshold = {context.plan.labeling.threshold!r} keeps "
            f"no pixel, so the unlabelled frames would teach nothing. {_lower_it(frames)}"
        )


def _lower_it(frames: Iterable[pseudo_labels.Frame]) -> str:
    confidence = np.mean([frame.confidence or 0 for frame in frames])
    return f"The teacher's mean confidence is {confidence:.2f}. Lower the threshold."


def _frames_to_label(context: Context, data: records.Data) -> Sequence[records.Record]:
    limit = context.plan.labeling.max_frames
    if limit is None or len(data.unlabeled) <= limit:
        return data.unlabeled
    earlier = set(data.earlier_frames)
    cached = [record for record in data.unlabeled if record.digest in earlier]
    if cached and len(data.earlier_frames) == limit:  # Their features need not be computed again.
        return cached[:limit]

    def read(record: records.Record) -> np.ndarray:
        context.reporter.safe_point()
        return cache.read_image(Path(record.image), data.decoding)

    indices = diverse_frames.choose(map(read, data.unlabeled), limit)
    return [data.unlabeled[index] for index in indices]


def class_share_warnings(
    data: records.Data, folder: RoundDir, previous: Optional[RoundDir]
) -> List[str]:
    """Warns of classes that have vanished from a round's pseudo-labels, or whose share swings.

    Where a `labeling.*` setting has removed a class, the warning names that setting.

    Args:
      data: For the class names and the human labels.
      folder: The round's.
      previous: That of the last round with pseudo-labels. None compares with the human labels.
    """

    def shares(round_folder: Optional[RoundDir]) -> np.ndarray:
        result = round_folder.label_result() if round_folder else None
        pixels = np.array(result.pixels) if result else data.class_pixels("train")
        return pixels / max(pixels.sum(), 1)

    reference = f"the pseudo-labels of {previous.path.name}" if previous else "the training labels"
    classes = list(zip(data.class_names, shares(previous), shares(folder)))
    warnings, filtered_out = _filter_warnings(data.class_names, folder)
    lost = [name for name, old, new in classes if old and not new and name not in filtered_out]
    swung = [
        f"{name} {old:.1%} to {new:.1%}"
        for name, old, new in classes
        if new and max(new, old) > max(_RARE_SHARE, _SWING_FACTOR * min(new, old))
    ]
    if lost:
        warnings.append(
            f"The pseudo-labels have lost classes that {reference} have: "
            f"{errors.short_list(lost, 12)}. Label more of them, or train the teacher longer."
        )
    if swung:
        warnings.append(
            f"Class shares swing from {reference} to the new pseudo-labels: "
            f"{errors.short_list(swung, 12)}."
        )
    return warnings


def _filter_warnings(class_names: Sequence[str], folder: RoundDir) -> Tuple[List[str], List[str]]:
    """Warns where `labeling.threshold` or `labeling.keep_share` leaves little to learn from.

    Returns:
      The warnings, and the classes that the threshold has removed altogether.
    """
    index, record = pseudo_labels.read_index(folder), folder.read_record(LabelRecord)
    if not index or record is None:
        return [], []

    def total(counts: Iterable[Sequence[int]]) -> np.ndarray:
        return sum(map(np.array, filter(None, counts)), np.zeros(len(class_names), np.int64))

    def names(is_chosen: np.ndarray) -> List[str]:
        return list(itertools.compress(class_names, is_chosen))

    kept = total(frame.pixels for frame in index.values())
    dropped = total(frame.below_threshold for frame in index.values())
    filtered_out, warnings = names((dropped > 0) & (kept == 0)), []
    threshold = record.fingerprint.get("labeling.threshold")
    setting = f"{folder.path.name}: labeling.threshold = {threshold!r}"
    if kept.sum() < _FEW_PIXELS_KEPT * (kept.sum() + dropped.sum()):
        warnings.append(
            f"{setting} keeps under {_FEW_PIXELS_KEPT:.0%} of the pixels, so the unlabelled frames "
            f"teach next to nothing. {_lower_it(index.values())}"
        )
    if filtered_out:
        warnings.append(
            f"{setting} keeps no pixel of {errors.short_list(filtered_out, 12)}, though the "
            "teacher predicts some. Lower it, for all classes or by name."
        )
    keep_share = record.fingerprint.get("labeling.keep_share", 1.0)
    chosen = total(index[name].pixels for name in pseudo_labels.most_confident(index, keep_share))
    left_out = names((kept > 0) & (chosen == 0))
    if left_out:
        warnings.append(
            f"{folder.path.name}: labeling.keep_share = {keep_share} keeps no frame with "
            f"{errors.short_list(left_out, 12)}. Raise it."
        )
    return warnings, filtered_out
