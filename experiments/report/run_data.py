"""Reads what a run has stored. It needs neither the data nor the gin files' plug-ins."""

import base64
import contextlib
import dataclasses
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from naive_student import errors, files, serialization
from naive_student.compat import tf
from naive_student.estimators.metrics import metric_values
from naive_student.estimators.training import history
from naive_student.experiments.store import eval_artifacts, pseudo_labels, run_dir
from naive_student.input_fns import records
from naive_student.input_fns.media import images

_FRAMES_COMPARED = 40
_MAIN_METRICS = ("pq", "miou", "accuracy")  # For rounds that were scored without details.


@dataclasses.dataclass
class Round:
    """A finished round.

    Attributes:
      row: Its entry in results.json.
      details: What scoring kept, if anything.
    """

    folder: run_dir.RoundDir
    row: Dict[str, Any]
    details: Optional[Dict[str, Any]]

    @property
    def name(self) -> str:
        return self.row["name"]

    def score(self, split: str, metric: str) -> Optional[float]:
        return metric_values.flatten(self.row["metrics"].get(split, {})).get(metric)

    def history(self) -> history.History:
        return history.History(self.folder.path, "loss")

    def losses(self) -> List[Tuple[int, float]]:
        """Returns the training loss by step, without what a kill or a rollback has undone."""
        found: Dict[int, float] = {}
        for path in sorted(self.folder.path.glob("events.out.*")):
            with contextlib.suppress(tf.errors.DataLossError):  # A kill tears the last record.
                for event in tf.train.summary_iterator(str(path)):
                    if event.HasField("session_log"):
                        found = {step: loss for step, loss in found.items() if step < event.step}
                    for value in event.summary.value:
                        found.update(
                            {event.step: value.simple_value} if value.tag == "loss" else {}
                        )
        return sorted(found.items())

    def picture(self, name: str) -> str:
        """Returns one of the details' files as a data URL."""
        path = self.folder.details / Path(name).name
        content = path.read_bytes() if path.exists() else b""
        return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"


class Run:
    """A run with at least one finished round.

    Attributes:
      split: 'test' if there is one, and otherwise 'val', which also chose the model.
      metric: The task's main one.
    """

    def __init__(self, folder: run_dir.RunDir) -> None:
        if not folder.results.exists():
            raise errors.InputError(
                f"--run_dir: {folder.path} has no finished round yet. Run its `train` command "
                "again."
            )
        stored = files.read_stored(folder.results, run_dir.FORMAT_VERSION)
        self.folder = folder
        self.name = folder.path.resolve().name
        self.data = serialization.read(folder.data, records.Data)
        self.config = folder.config.read_text(encoding="utf-8")
        self.rounds = [
            Round(
                folder.round(row["name"]),
                row,
                eval_artifacts.read(folder.round(row["name"]).details),
            )
            for row in stored["rounds"]
        ]
        self.best = self.round(stored["exported_round"])
        scores = self.best.row["metrics"]
        self.split = "test" if "test" in scores else "val"
        known = [name for name in (*_MAIN_METRICS, *scores["val"]) if name in scores["val"]]
        self.metric = self.best.details["val"]["metric"] if self.best.details else known[0]

    def round(self, name: str) -> Round:
        return next(found for found in self.rounds if found.name == name)

    def used_unlabeled(self, found: Round) -> bool:
        """Whether it, or a round whose weights it carries on, trained on unlabelled frames."""
        record, source = found.folder.record("train"), found.row["warm_start_from"]
        return bool(record and "the unlabeled data" in record.fingerprint) or any(
            self.used_unlabeled(other) for other in self.rounds if other.name == source
        )

    def bindings(self) -> Dict[str, str]:
        parts = (line.partition(" = ") for line in self.config.splitlines())
        return {key: value for key, _, value in parts if not key.startswith("sweep.")}

    def label_health(self) -> List[Dict[str, Any]]:
        """Describes the human labels, and then each round's pseudo-labels."""
        found: List[Dict[str, Any]] = [
            {"name": "human labels", "pixels": self.data.class_pixels("train")}
        ]
        before = None
        for student in self.rounds:
            if not student.folder.pseudo_index.exists():
                continue
            frames = pseudo_labels.read_index(student.folder)
            known = [frame["confidence"] for frame in frames.values() if frame.get("confidence")]
            found.append(
                {
                    "name": f"for {student.name}",
                    "pixels": np.sum([frame["pixels"] for frame in frames.values()], axis=0),
                    "frames": len(frames),
                    "confidence": float(np.mean(known)) if known else None,
                    "least_sure": float(np.percentile(known, 10)) if known else None,
                    "changed": before and _changed(before.folder, student.folder, list(frames)),
                }
            )
            before = student
        return [
            {**entry, "shares": entry["pixels"] / max(entry["pixels"].sum(), 1)} for entry in found
        ]


def _changed(old: run_dir.RoundDir, new: run_dir.RoundDir, names: List[str]) -> Optional[float]:
    """Returns the share of pixels that got another label, over a sample of the frames."""
    shares = []
    for name in names[:: -(-len(names) // _FRAMES_COMPARED)]:
        with contextlib.suppress(errors.InputError):  # A finished round's may have been deleted.
            was, now = (images.read_labels(one.pseudo_labels / f"{name}.png") for one in (old, new))
            shares += [np.mean(was != now)] if was.shape == now.shape else []
    return float(np.mean(shares)) if shares else None
