"""What a run keeps of the one that it goes on from, which may then be moved or deleted."""

import dataclasses
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence

from naive_student.base import errors, files, serialization
from naive_student.experiments.store import eval_artifacts, pseudo_labels
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records

_DATA, _HISTORY = "data.json", "history.json"


@dataclasses.dataclass(frozen=True)
class Score:
    """A round's main metric, with a digest of what it was measured on."""

    value: Optional[float]
    images: int
    basis: str


@dataclasses.dataclass(frozen=True)
class Turn:
    """One run of a series that gains labels.

    Attributes:
      run: Its folder's name.
      labels: How many labelled images it trained on.
      scores: By round, on test if there is such a split, and else on the images of the first run.
    """

    run: str
    labels: int
    scores: Dict[str, Score]


@dataclasses.dataclass(frozen=True)
class History(serialization.StoredRecord):
    """previous/history.json.

    Attributes:
      path: The previous run's, absolute.
      turns: The earlier runs, from the first to the previous one.
      frames: The digests of the unlabelled frames that their teachers labelled.
    """

    FORMAT = "previous_run"

    path: str
    turns: List[Turn]
    frames: List[str]


class Previous(NamedTuple):
    """The previous run's data and history."""

    data: records.Data
    history: History

    def store_in(self, run: RunDir) -> None:
        """Makes `run` go on from the previous run whenever it is resumed."""
        with files.replacing(run.previous) as temporary:
            serialization.write(temporary / _DATA, self.data)
            serialization.write(temporary / _HISTORY, self.history)

    def carried_into(self, data: records.Data) -> records.Data:
        """Tells a new run's data which images its scores compare on, and which frames to reuse."""
        before = self.data
        new_name = records.names_now([*before.train, *before.val], [*data.train, *data.val])
        first_scored = before.first_scored or [record.name for record in before.scored]
        # With new footage, the frames that differ most are chosen afresh.
        has_new_frames = set(data.digests("unlabeled").values()).difference(
            before.digests("unlabeled").values()
        )
        return dataclasses.replace(
            data,
            first_scored=[new_name[name] for name in first_scored if name in new_name],
            earlier_frames=[] if has_new_frames else self.history.frames,
        )


def stored_in(run: RunDir) -> Optional[Previous]:
    """Returns what a run has kept, or None if it went on from no other."""
    if not run.previous.exists():
        return None
    return Previous(
        serialization.read(run.previous / _DATA, records.Data),
        serialization.read(run.previous / _HISTORY, History),
    )


def find(run: RunDir, path: Optional[Path]) -> Optional[Previous]:
    """Returns what a run goes on from: what it has stored, or else what --previous_run names.

    Raises:
      InputError: If that is no finished run of an image task, or not what `run` started from.
    """
    stored = stored_in(run)
    if path is None or (stored and stored.history.path == str(path.resolve())):
        return stored
    if run.has_trained():
        raise errors.InputError(
            f"--previous_run: {run.path} was not started from {path}. Leave the flag out, or "
            "choose a new --run_dir."
        )
    previous = RunDir(errors.existing_path(path, "--previous_run"))
    if not (previous.data.exists() and previous.results.exists()):
        raise errors.InputError(
            f"--previous_run: {path} is no run of an image task with a finished round. Give the "
            "--run_dir of one."
        )
    data = serialization.read(previous.data, records.Data)
    labeled = {
        name
        for round_name in previous.round_names()
        for name in pseudo_labels.read_index(previous.round(round_name))
    }
    frames = [record.digest for record in data.unlabeled if record.name in labeled]
    if set(frames) <= set(data.earlier_frames):
        frames = list(data.earlier_frames)
    return Previous(data, History(str(path.resolve()), turns_of(previous, data), frames))


def turns_of(run: RunDir, data: records.Data) -> List[Turn]:
    """Returns the series of runs that ends with this one, which must have a finished round."""
    scores = {}
    for result in run.read_results().rounds:
        artifacts = eval_artifacts.read(run.round(result.name).eval_artifacts)
        split = result.fairest_split
        summary = getattr(artifacts, split, None) if split in result.metrics else None
        if artifacts and summary and not result.control_of:
            metric = summary.metric
            value, count = result.score(split, metric), summary.images
            if split == "val" and artifacts.of_first_run:
                value, count = artifacts.of_first_run.score, artifacts.of_first_run.images
            names: Sequence[str] = [record.name for record in data.test]
            scores[result.name] = Score(value, count, files.digest_of(metric, count, names)[:16])
    previous = stored_in(run)
    earlier = previous.history.turns if previous else []
    return [*earlier, Turn(run.path.resolve().name, len(data.train), scores)]
