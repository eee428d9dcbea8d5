"""The label stage: a teacher makes pseudo-labels for the unlabelled frames.

Each file is final once written, so a rerun resumes, with any number of workers.
"""

from pathlib import Path
from typing import Dict, Iterable, List, Optional, Sequence

import numpy as np

from naive_student.base import errors, files, serialization
from naive_student.estimators.inference import predictor
from naive_student.experiments.planning import planner
from naive_student.experiments.rounds import label_statistics
from naive_student.experiments.rounds.context import Context, Topic
from naive_student.experiments.rounds.images import exporting
from naive_student.experiments.store import pseudo_labels
from naive_student.experiments.store.stage_records import LabelResult
from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import masks, soft_labels
from naive_student.input_fns.loading import diverse_frames
from naive_student.input_fns.media import cache, images

_FRAMES_BETWEEN_RECORDS = 100
_FRAMES_FOR_EACH_HELD_OUT = 5
_FRAMES: Topic[Dict[str, pseudo_labels.Frame]] = Topic("frames", Dict[str, pseudo_labels.Frame])
NOUNS: label_statistics.Nouns = label_statistics.Nouns("pixel", "frame")


class _Teacher:
    """One round's export, or an ensemble of several."""

    def __init__(self, context: Context, data: records.Data) -> None:
        self._context = context
        self._data = data
        first = context.teachers[0]
        self.task = (context.plan if first.is_outside else planner.plan(first.name)).round.task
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
    frames = {record.name: frames[record.name] for record in chosen}
    count = min(context.plan.labeling.held_out, len(chosen) // _FRAMES_FOR_EACH_HELD_OUT)
    index = pseudo_labels.Index(frames, [one.name for one in records.spread(chosen, count)])
    result = result_of(index, data.class_names, context.plan.labeling.keep_share)
    if not context.plan.is_fold_model:
        label_statistics.check_something_is_kept(context.plan, result, NOUNS)
    files.remove_partial_files(folder.path, "pseudo_*/**")
    serialization.write(folder.pseudo_index, index)
    return result


def result_of(
    index: pseudo_labels.Index, class_names: Sequence[str], keep_share: float
) -> LabelResult:
    """Adds up the counts of all frames."""

    def total(counts: Iterable[Sequence[int]]) -> List[int]:
        zeros = np.zeros(len(class_names), np.int64)
        return sum(map(np.array, filter(None, counts)), zeros).tolist()

    frames, chosen = index.frames, index.trained_on(keep_share)
    return LabelResult(
        frames=len(frames),
        pixels=total(frame.pixels for frame in frames.values()),
        kept=len(chosen),
        class_names=class_names,
        chosen=total(frames[name].pixels for name in chosen),
        below_threshold=total(frame.below_threshold for frame in frames.values()),
        confidence=float(np.mean([frame.confidence or 0 for frame in frames.values()])),
    )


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
