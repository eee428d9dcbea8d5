"""The score stage: exports a round's best weights, and scores that export on val and test.

Without a validation split, each fold is scored by the twin that has not trained on it. All workers
predict, and the chief counts.
"""

import statistics
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Optional, Sequence

import numpy as np

from naive_student.estimators.inference import export
from naive_student.estimators.inference.predictor import Prediction, Predictor
from naive_student.estimators.tasks.model import ModelSummary
from naive_student.experiments.evaluation import missed_classes, scoring
from naive_student.experiments.ipc.job import Context
from naive_student.experiments.ipc.rendezvous import Topic
from naive_student.experiments.store import eval_artifacts, run_dir
from naive_student.experiments.store.stage_records import ScoreResult
from naive_student.experiments.workloads.images import round_models
from naive_student.input_fns import records
from naive_student.input_fns.formats import segments
from naive_student.input_fns.media import images

_MIN_TIMED_CALLS = 2  # The first also optimizes the graph, and the lower time counts.
_EXPORTED: Topic[bool] = Topic("exported", bool)


class _Item(NamedTuple):
    """A labelled image, and the round or the twin that predicts on it."""

    split: str
    record: records.Record
    model_name: str


def run(context: Context, data: records.Data, summary: ModelSummary) -> Optional[ScoreResult]:
    """Writes the SavedModel and the report's examples, and returns the metrics and the latency."""
    if context.role.is_chief:
        round_models.write(context, data, summary)
        context.rendezvous.post(_EXPORTED, True)
    else:
        context.rendezvous.from_chief(_EXPORTED)
    items, models = _items(context, data), _Models(context, data)
    if not context.role.is_chief:
        for number in context.role.shard(range(len(items))):
            context.rendezvous.post_arrays(f"prediction_{number}", models.predict(items[number]))
            context.reporter.heartbeat()
        return None

    task, collectors = context.plan.round.task, {}
    for split in dict.fromkeys(item.split for item in items):
        scored = [item.record for item in items if item.split == split]
        collectors[split] = eval_artifacts.Collector(
            task, data.classes, scored, split == "val", data.first_scored
        )
    for item, prediction in zip(items, _predictions(context, items, models)):
        truth = segments.read(item.record, data.classes, task.USES_INSTANCES)
        sample = {**prediction, "truth": truth}
        if item.split == "val":  # Its examples are drawn.
            sample["image"] = models.read(item)
        collectors[item.split].add(item.record, sample, task.tally(prediction, truth, data.classes))
    eval_artifacts.write(context.folder.eval_artifacts, collectors, context.reporter.heartbeat)

    metrics = {
        split: task.metrics(each.total(), data.classes) for split, each in collectors.items()
    }
    if data.folds:
        metrics["val"] = {"loss": _mean_loss_of_twins(context, data), **metrics["val"]}
    confusion = task.confusion(collectors["val"].total())
    rows = None if confusion is None else confusion.tolist()
    warning = missed_classes.warning(rows, data.class_names, "val")
    if warning:
        context.reporter.warn(f"{context.plan.name}: {warning}")
    milliseconds = models.latency(_Item("val", data.scored[0], context.plan.name))
    return ScoreResult(metrics, milliseconds, export.digest(context.folder.saved_model))


def _items(context: Context, data: records.Data) -> List[_Item]:
    name = context.plan.name
    items = [_Item("val", record, name) for record in data.val]
    for fold in range(len(context.folder.twin_digests())):
        twin = run_dir.twin_name(name, fold)
        items += [_Item("val", record, twin) for record in data.of_twin(fold).val]
    return items + [_Item("test", record, name) for record in data.test]


class _Models:
    """The round's export and its twins', each loaded when it is first needed."""

    def __init__(self, context: Context, data: records.Data) -> None:
        self._context, self._data = context, data
        self._loaded: Dict[str, Predictor] = {}

    def _load(self, name: str) -> Predictor:
        if name not in self._loaded:
            self._loaded[name] = predictor = round_models.load(self._context, name)
            if predictor.backbone_owner:  # One backbone serves all.
                predictor.backbone_owner = lambda: self._load(self._context.plan.name)
        return self._loaded[name]

    def read(self, item: _Item) -> np.ndarray:
        return images.read(Path(item.record.image), self._data.decoding)

    def predict(self, item: _Item) -> Prediction:
        predictor = self._load(item.model_name)
        if predictor.metadata.features:
            return predictor.predict_from_views(self.read(item), self._context.plan.round.task)
        return scoring.predict(predictor, self.read(item))

    def latency(self, item: _Item) -> float:
        """Returns the milliseconds that a user would see: warmed up, and without the cache."""
        predictor = self._load(item.model_name)
        while len(predictor.latencies) < _MIN_TIMED_CALLS:
            scoring.predict(predictor, self.read(item))
            self._context.reporter.heartbeat()
        return round(1000 * statistics.median_low(predictor.latencies), 1)


def _predictions(context: Context, items: Sequence[_Item], models: _Models) -> Iterator[Prediction]:
    """Yields each item's prediction: the chief's own, or the one that its worker has posted."""
    own = set(context.role.shard(range(len(items))))
    for number, item in enumerate(items):
        context.reporter.heartbeat()
        context.reporter.progress(number + 1, len(items))
        if number in own:
            yield models.predict(item)
        else:
            yield context.rendezvous.take_arrays(f"prediction_{number}")


def _mean_loss_of_twins(context: Context, data: records.Data) -> float:
    folds = range(len(context.folder.twin_digests()))
    twins = (context.run.round(run_dir.twin_name(context.plan.name, fold)) for fold in folds)
    losses = [
        result.metrics["loss"] for result in (twin.train_result() for twin in twins) if result
    ]
    return float(np.average(losses, weights=[len(data.folds[fold]) for fold in folds]))
