"""The score stage: scores a round's export on val and test, and against its teachers.

Without a validation split, each fold is scored by the fold model that has not trained on it. All
workers predict, and the chief counts.
"""

import statistics
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence

import numpy as np

from naive_student.base import errors
from naive_student.estimators.inference import export
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.experiments.rounds.context import Context, Topic
from naive_student.experiments.rounds.images import exporting
from naive_student.experiments.store import eval_artifacts, pseudo_labels
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.experiments.store.stage_records import ScoreResult
from naive_student.input_fns import records
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import images, tiles

_MIN_TIMED_CALLS = 2  # The first also optimizes the graph, and the lower time counts.
_HELD_OUT = "held_out"  # Stands for a split: the frames with a teacher's labels.
_EXPORTED: Topic[bool] = Topic("exported", bool)


def predict(predictor: Predictor, image: np.ndarray) -> Prediction:
    """Predicts on uint8 [H, W, 3]. A very large image skips the outputs that only take memory."""
    return predictor.predict(image, labels_only=image.shape[0] * image.shape[1] > tiles.MAX_PIXELS)


def missed_classes_warning(
    confusion: Optional[Sequence[Sequence[int]]], class_names: Sequence[str], split: str
) -> Optional[str]:
    """Returns the warning, or None if no class is missed.

    Args:
      confusion: Counts as [true class, predicted class]. A plug-in task may have none, or one that
        is not by class.
      class_names: In id order.
      split: The name of what was scored.
    """
    if confusion is None or len(confusion) != len(class_names):
        return None
    missed = [
        name
        for name, as_truth, as_prediction in zip(class_names, confusion, zip(*confusion))
        if any(as_truth) and not any(as_prediction)
    ]
    if not missed:
        return None
    return (
        f"Classes that the model never predicts on {split}, so that their IoU or recall is 0: "
        f"{errors.short_list(missed, 12)}. Label more of them, or train longer."
    )


class _Item(NamedTuple):
    """A labelled image, and the round or the fold model that predicts on it."""

    split: str
    record: records.Record
    model: RoundDir


def run(context: Context, data: records.Data) -> Optional[ScoreResult]:
    """Writes the report's examples, and returns the metrics and the latency."""
    if context.role.is_chief:
        exporting.write_fold_models(context, data)
        context.rendezvous.post(_EXPORTED, True)
    else:
        context.rendezvous.from_chief(_EXPORTED)
    items, models = _items(context, data), _Models(context, data)
    if not context.role.is_chief:
        for number in context.role.shard(range(len(items))):
            context.rendezvous.post_arrays(f"prediction_{number}", models.predict(items[number]))
            context.reporter.safe_point()
        return None

    task, collectors = context.plan.round.task, {}
    for split in dict.fromkeys(item.split for item in items):
        scored = [item.record for item in items if item.split == split]
        collectors[split] = eval_artifacts.Collector(
            task, data.classes, scored, split == "val", data.first_scored, context.plan.metric
        )
    for item, prediction in zip(items, _predictions(context, items, models)):
        truth = segments.read(item.record, data.classes, task.USES_INSTANCES)
        sample = {**prediction, "truth": truth}
        if item.split == "val":  # Its examples are drawn.
            sample["image"] = models.read(item)
        collectors[item.split].add(item.record, sample, task.tally(prediction, truth, data.classes))
    held_out = collectors.pop(_HELD_OUT, None)
    agreement = held_out.deciding_score(held_out.total()) if held_out else None
    eval_artifacts.write(context.folder.eval_artifacts, collectors, context.reporter.safe_point)

    metrics = {
        split: task.metrics(each.total(), data.classes) for split, each in collectors.items()
    }
    if "val" in metrics and data.folds:
        metrics["val"] = {"loss": _mean_loss_of_fold_models(context, data), **metrics["val"]}
    confusion = task.confusion(collectors["val"].total()) if "val" in metrics else None
    rows = None if confusion is None else confusion.tolist()
    warning = missed_classes_warning(rows, data.class_names, "val")
    if warning:
        context.reporter.warn(f"{context.plan.name}: {warning}")
    milliseconds = models.latency(_Item("val", (data.scored or data.train)[0], context.folder))
    return ScoreResult(metrics, milliseconds, export.digest(context.folder.saved_model), agreement)


def _items(context: Context, data: records.Data) -> List[_Item]:
    folder = context.folder
    items = [_Item("val", record, folder) for record in data.val]
    for fold in range(len(folder.fold_model_digests())):
        items += [
            _Item("val", record, folder.fold_model(fold)) for record in data.of_fold(fold).val
        ]
    items += [_Item("test", record, folder) for record in data.test]
    held_out = pseudo_labels.held_out_records(folder, data)
    # A finished round's pseudo-labels may have been deleted, to save space.
    return items + [
        _Item(_HELD_OUT, one, folder) for one in held_out if Path(str(one.label)).exists()
    ]


class _Models:
    """The round's export and its fold models', each loaded when it is first needed."""

    def __init__(self, context: Context, data: records.Data) -> None:
        self._context, self._data = context, data
        self._loaded: Dict[Path, Predictor] = {}

    def _load(self, folder: RoundDir) -> Predictor:
        if folder.path not in self._loaded:
            self._loaded[folder.path] = predictor = exporting.load_round(self._context, folder)
            if predictor.backbone_owner:  # One backbone serves all.
                predictor.backbone_owner = lambda: self._load(self._context.folder)
        return self._loaded[folder.path]

    def read(self, item: _Item) -> np.ndarray:
        return images.read(Path(item.record.image), self._data.decoding)

    def predict(self, item: _Item) -> Prediction:
        predictor = self._load(item.model)
        if predictor.metadata.features:
            return predictor.predict_from_views(self.read(item), self._context.plan.round.task)
        return predict(predictor, self.read(item))

    def latency(self, item: _Item) -> float:
        """Returns the milliseconds that a user would see: warmed up, and without the cache."""
        predictor = self._load(item.model)
        while len(predictor.latencies) < _MIN_TIMED_CALLS:
            predict(predictor, self.read(item))
            self._context.reporter.safe_point()
        return round(1000 * statistics.median_low(predictor.latencies), 1)


def _predictions(context: Context, items: Sequence[_Item], models: _Models) -> Iterator[Prediction]:
    """Yields each item's prediction: the chief's own, or the one that its worker has posted."""
    own = set(context.role.shard(range(len(items))))
    for number, item in enumerate(items):
        context.reporter.safe_point()
        context.progress("scoring", number + 1, len(items))
        if number in own:
            yield models.predict(item)
        else:
            yield context.rendezvous.take_arrays(f"prediction_{number}")


def _mean_loss_of_fold_models(context: Context, data: records.Data) -> float:
    folds = range(len(context.folder.fold_model_digests()))
    results = (context.folder.fold_model(fold).train_result() for fold in folds)
    losses = [result.metrics["loss"] for result in results if result]
    return float(np.average(losses, weights=[len(data.folds[fold]) for fold in folds]))
