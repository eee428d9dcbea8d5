"""Reads what the report shows from a run's folder. It needs neither the data nor any plug-in."""

import base64
import collections
import contextlib
import io
import math
from pathlib import Path
from typing import Dict, Hashable, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np
from PIL import Image

from naive_student.base import errors, files, serialization
from naive_student.base.compat import tf
from naive_student.estimators.metrics.metric_values import Objective
from naive_student.estimators.tasks import built_in
from naive_student.estimators.training.history import History
from naive_student.experiments.planning import code_digests
from naive_student.experiments.store import (
    changes,
    eval_artifacts,
    fingerprints,
    provenance,
    pseudo_labels,
)
from naive_student.experiments.store.results import PENDING, RoundResult
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.store.stage_records import TrainRecord
from naive_student.experiments.store.workload_record import WorkloadRecord
from naive_student.hooks.image_summaries import TAG_PREFIX
from naive_student.input_fns import records
from naive_student.input_fns.media import images

_FRAMES_COMPARED = 40
_DIGEST_SHOWN = 7
_MAX_PICTURES = 24  # For each round and split.


class Round:
    """A finished round.

    Attributes:
      folder: Its files.
      result: Its entry in results.json.
      artifacts: The examples and bootstrap scores that scoring kept, if any.
    """

    def __init__(self, folder: RoundDir, result: RoundResult) -> None:
        self.folder, self.result, self.name = folder, result, result.name
        self.is_pending = result.scored_by.method == PENDING
        self.artifacts = None if self.is_pending else eval_artifacts.read(folder.eval_artifacts)
        self.history = History(folder.path, "loss")

    def split_summary(self, split: str) -> Optional[eval_artifacts.SplitSummary]:
        """Returns the bootstrap scores and the confusion matrix of 'val' or 'test', if kept."""
        return getattr(self.artifacts, split, None)

    def evaluations(self) -> Dict[str, List[Tuple[int, float]]]:
        """Returns the curve of each validation metric that is one number."""
        curves = collections.defaultdict(list)
        for step, metrics in sorted(self.history.evaluations.items()):
            for name, value in metrics.items():
                if isinstance(value, float):
                    curves[name].append((step, value))
        return curves

    def fold_curve(self, metric: str) -> List[Tuple[int, float]]:
        """Returns the mean of the fold models' scores on their own folds, at each evaluation."""
        by_step: Dict[int, List[float]] = collections.defaultdict(list)
        for fold in range(self.result.scored_by.twins):
            for step, metrics in History(
                self.folder.fold_model(fold).path, "loss"
            ).evaluations.items():
                by_step[step] += [] if metrics.get(metric) is None else [metrics[metric]]
        return [(step, float(np.mean(one))) for step, one in sorted(by_step.items()) if one]

    def scalars(self) -> Dict[str, List[Tuple[int, float]]]:
        """Returns each training curve by tag, without what a kill or a rollback has undone."""
        values: Dict[Tuple[str, int], float] = {}
        for event in _events_in(self.folder.path):
            if event.HasField("session_log"):
                values = {key: value for key, value in values.items() if key[1] < event.step}
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    values[value.tag, event.step] = value.simple_value
        curves: Dict[str, List[Tuple[int, float]]] = {}
        for (tag, step), value in sorted(values.items()):
            curves.setdefault(tag, []).append((step, value))
        return curves

    def pictures(self, split: str) -> Dict[str, str]:
        """Returns the first image summaries of the best step as data URLs, by sample."""
        return {name: _data_url(png, "png") for name, png in self._image_summaries(split).items()}

    def unlabeled_picture(self) -> Optional[Tuple[str, str]]:
        """Returns the name of one pictured frame, and its picture as the data URL of a JPEG."""
        for name, content in self._image_summaries("unlabeled").items():
            stream = io.BytesIO()
            Image.open(io.BytesIO(content)).save(stream, "JPEG", quality=80)
            return name, _data_url(stream.getvalue(), "jpeg")
        return None

    def _image_summaries(self, split: str) -> Dict[str, bytes]:
        contents: Dict[str, bytes] = {}
        for event in _events_in(self.folder.path / f"eval_{split}"):
            shown = [one for one in event.summary.value if one.tag.startswith(TAG_PREFIX)]
            if shown and event.step == self.result.best_step:
                contents = {
                    one.tag[len(TAG_PREFIX) :]: one.image.encoded_image_string
                    for one in shown[:_MAX_PICTURES]
                }
        return contents

    def image_url(self, file_name: str) -> str:
        """Returns one of the example images as a data URL."""
        path = self.folder.eval_artifacts / Path(file_name).name
        return _data_url(path.read_bytes() if path.exists() else b"", "jpeg")


def _data_url(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def _events_in(folder: Path) -> Iterator[tf.Event]:
    for path in sorted(folder.glob("events.out.*")):
        with contextlib.suppress(tf.errors.DataLossError):  # A kill tears the last record.
            yield from tf.train.summary_iterator(str(path))


class LabelStatistics(NamedTuple):
    """The human labels, or one round's pseudo-labels.

    Attributes:
      name: The column's title.
      shares: Each class's share of the pixels.
      confidence: The teacher's mean confidence over the frames.
      tenth_percentile: Of the frames' confidences.
      changed: The share of pixels whose label differs from the round before.
    """

    name: str
    shares: np.ndarray
    confidence: Optional[float] = None
    tenth_percentile: Optional[float] = None
    changed: Optional[float] = None


class Run:
    """A run of either kind, with at least one finished round.

    Attributes:
      exported: The result of the round that validation has chosen.
      bindings: Each value of its config.gin as text, but for those of a sweep.
      objective: The metric to show.
    """

    objective: Objective

    def __init__(self, folder: RunDir) -> None:
        if not folder.results.exists():
            raise folder.no_round_yet("--run_dir")
        self.folder, self.name = folder, folder.path.resolve().name
        self.results = folder.read_results()
        self.exported = self.results.round(self.results.exported_round)
        self.config = folder.config.read_text(encoding="utf-8")
        parts = (line.partition(" = ") for line in self.config.splitlines())
        self.bindings = {key: value for key, _, value in parts if not key.startswith("sweep.")}
        self.rounds = [Round(folder.round(one.name), one) for one in self.results.rounds]

    def round(self, name: str) -> Round:
        """Returns the finished round of that name."""
        return next(round_ for round_ in self.rounds if round_.name == name)

    def formatted(self, result: RoundResult, split: str) -> str:
        """Returns a round's value of the objective, as text."""
        return self.objective.formatted(result.score(split, self.objective.metric))

    def basis(self, split: str) -> Hashable:
        """Returns what runs share if their scores on a split compare, or None without it."""
        raise NotImplementedError

    def data_digest(self) -> str:
        """Returns what two runs share if they have read the same data."""
        raise NotImplementedError

    def data_name(self) -> str:
        """Names its data, by the flags that it was given and by their content."""
        flags = " ".join(self.folder.read_marker().data_flags) or "no folder"
        return f"{flags} ({self.data_digest()[:_DIGEST_SHOWN]})"

    def code_name(self) -> str:
        """Names the user's own code, by its modules and their content."""
        digests = self.folder.code_digests()
        names = ", ".join(code_digests.modules_in(digests)) or "a script"
        digest = files.digest_of(sorted(digests.items()))[:_DIGEST_SHOWN]
        return f"{names} ({digest})" if digests else "built in"

    def rounds_to_come(self) -> List[str]:
        """Names the planned rounds that have no score yet."""
        starts = provenance.starts_of(self.folder)
        done = [
            *(one.name for one in self.rounds if not one.is_pending),
            *self.results.skipped_rounds,
        ]
        return [name for name in (starts[-1].rounds if starts else ()) if name not in done]

    def better_rounds(self) -> List[RoundResult]:
        """Lists those that score above the exported round on the same data, best first."""
        best, split = self.exported, self.exported.fairest_split
        comparable = [
            one
            for one in self.results.rounds
            if split in one.metrics
            and (split == "test" or one.scored_by.twins == best.scored_by.twins)
        ]
        scores = {one.name: self.objective.score(one.metrics[split]) for one in comparable}
        better = [one for one in comparable if scores[one.name] > scores.get(best.name, math.inf)]
        return sorted(better, key=lambda one: -scores[one.name])

    def val_curve(self, round_: Round) -> List[Tuple[int, float]]:
        """Returns a round's objective by step, on examples that it has not trained on."""
        return round_.evaluations().get(self.objective.metric, [])


class WorkloadRun(Run):
    """A run of a user's own Estimator."""

    def __init__(self, folder: RunDir) -> None:
        super().__init__(folder)
        self.record = serialization.read(folder.workload, WorkloadRecord)
        self.objective = self.record.rounds[self.exported.name].objective

    def basis(self, split: str) -> Hashable:
        if split not in self.exported.metrics:
            return None
        input_fn = self.bindings.get(f"Workload.{'eval' if split == 'val' else split}_input_fn", "")
        prefix = input_fn.strip("@()") + "."
        arguments = [item for item in self.bindings.items() if item[0].startswith(prefix)]
        return self.objective, self.data_digest(), input_fn, frozenset(arguments)

    def data_digest(self) -> str:
        stored = serialization.read_if_exists(self.folder.data_files, changes.DataFiles)
        if stored is None:
            return files.digest_of(self.record.data_dir, self.record.data_listing)
        return files.digest_of(
            sorted((name, content or stamp) for name, (stamp, content) in stored.digests.items())
        )


class ImageRun(Run):
    """A run of an image task.

    Attributes:
      best: The exported round.
      split: The one to report: 'test' if there is one, and otherwise 'val'.
      metric: The task's main one.
    """

    def __init__(self, folder: RunDir) -> None:
        super().__init__(folder)
        self.data = serialization.read(folder.data, records.Data)
        self.best, self.split = self.round(self.exported.name), self.exported.fairest_split
        summary = self.best.split_summary(self.split)
        self.metric = summary.metric if summary else self._guess_metric()
        self.objective = Objective.of_task(self.metric)

    def score(self, round_: Round) -> Optional[float]:
        """Returns a round's main metric on the reported split."""
        return round_.result.score(self.split, self.metric)

    def formatted_range(self, round_: Round, split: str) -> str:
        """Returns the range of a round's main metric, as in '58.1 to 66.0', or ''."""
        summary, score = round_.split_summary(split), round_.result.score(split, self.metric)
        by_fold_models = split == "val" and bool(round_.result.scored_by.twins)
        bounds = summary.interval(self.metric, score, by_fold_models) if summary else None
        return " to ".join(map(self.objective.formatted, bounds or ()))

    def critic(self) -> Optional[Round]:
        """Returns the round to check the labels by: the best of those scored on the most images."""
        candidates = [
            (round_.result.scored_by.images or 0, round_ is self.best, position, round_)
            for position, round_ in enumerate(self.rounds)
            if round_.artifacts and round_.artifacts.disputes and not round_.result.control_of
        ]
        return max(candidates)[-1] if candidates else None

    def basis(self, split: str) -> Hashable:
        data, folds = self.data, self.bindings.get("dataset.folds", "None")
        scored = data.test if split == "test" else data.scored
        if split == "val" and folds != "None":  # The runs of all folds make one score.
            scored = [*data.train, *data.val]
        if not scored:
            return None
        how = (folds, bool(data.val)) if split == "val" else None
        return self.metric, how, frozenset(record.digest for record in scored)

    def data_digest(self) -> str:
        data = self.data
        parts = [*data.train, *data.val], data.test, data.unlabeled
        return files.digest_of([sorted(record.digest for record in part) for part in parts])

    def val_curve(self, round_: Round) -> List[Tuple[int, float]]:
        points = super().val_curve(round_) if self.data.val else round_.fold_curve(self.metric)
        return [(step, 100 * value) for step, value in points]

    def used_unlabeled(self, round_: Round) -> bool:
        """Whether a round, or one that it was warm-started from, trained on unlabelled frames."""
        record, source = round_.folder.read_record(TrainRecord), round_.result.warm_start_from
        return bool(record and fingerprints.UNLABELED_DATA in record.fingerprint) or any(
            self.used_unlabeled(other) for other in self.rounds if other.name == source
        )

    def label_statistics(self) -> List[LabelStatistics]:
        """Describes the human labels, and then each round's pseudo-labels."""
        columns = [LabelStatistics("human labels", _shares(self.data.class_pixels("train")))]
        previous: Optional[RoundDir] = None
        for student in self.rounds:
            frames = pseudo_labels.read_index(student.folder)
            if not frames:
                continue
            confidences = [frame.confidence for frame in frames.values() if frame.confidence]
            column = LabelStatistics(
                f"for {student.name}",
                _shares(np.sum([frame.pixels for frame in frames.values()], axis=0)),
                float(np.mean(confidences)) if confidences else None,
                float(np.percentile(confidences, 10)) if confidences else None,
                _changed_share(previous, student.folder, list(frames)) if previous else None,
            )
            columns.append(column)
            previous = student.folder
        return columns

    def _guess_metric(self) -> str:
        scored = {name: None for one in self.best.history.evaluations.values() for name in one}
        main_metrics = [task.MAIN_METRICS[0] for task in built_in.TASKS.values()]
        return next(name for name in (*main_metrics, *scored) if name in scored)


def _shares(pixels: np.ndarray) -> np.ndarray:
    return pixels / max(pixels.sum(), 1)


def _changed_share(old: RoundDir, new: RoundDir, frame_names: List[str]) -> Optional[float]:
    """Returns the share of pixels that got another label, over a sample of the frames."""
    shares = []
    for name in frame_names[:: math.ceil(len(frame_names) / _FRAMES_COMPARED)]:
        with contextlib.suppress(errors.InputError):  # A finished round's may have been deleted.
            old_labels = images.read_labels(old.pseudo_labels / f"{name}.png")
            new_labels = images.read_labels(new.pseudo_labels / f"{name}.png")
            if old_labels.shape == new_labels.shape:
                shares.append(np.mean(old_labels != new_labels))
    return float(np.mean(shares)) if shares else None
