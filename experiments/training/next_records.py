"""Makes the record with which a round's training, or its twins', is started or resumed.

What an earlier attempt has left is kept if it still fits, and is cleared away if not.
"""

import dataclasses
from typing import Optional, Sequence

from naive_student import errors, files
from naive_student.estimators.custom import first_weights
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Console
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store import fingerprints, run_dir
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.store.stage_records import (
    BatchSizeChange,
    Fingerprint,
    TrainRecord,
    TwinsRecord,
)
from naive_student.experiments.training.initial_weights import InitialWeights


def for_training(
    folder: RoundDir, fingerprint: Fingerprint, weights: Optional[InitialWeights], console: Console
) -> TrainRecord:
    """Returns the record for a round's training, with the time and the notes that it has."""
    record = TrainRecord(
        fingerprint,
        warm_start_from=weights.name if weights else None,
        weights_source=weights.source if weights else None,
    )
    previous = folder.read_record(TrainRecord)
    if previous is None or not folder.started_training():
        # What is there holds no training, and the code that made it may have been edited since.
        checkpoints.prune(folder.path, keep=())
        files.remove(folder.path / first_weights.KERAS_FOLDER)
        if previous is None or previous.fingerprint != fingerprint:
            files.remove(folder.path / "history.json")
        return record
    changes = list(previous.batch_size_changes)
    old, new = previous.fingerprint[fingerprints.BATCH_SIZE], fingerprint[fingerprints.BATCH_SIZE]
    if old != new:
        changes.append(BatchSizeChange(checkpoints.saved_steps(folder.path)[-1], old, new))
        console.say(
            f"{folder.path.name}: the batch size changes from {old} to {new}, on the record."
        )
    return dataclasses.replace(
        record,
        seconds=previous.seconds,
        cpu_seconds=previous.cpu_seconds,
        batch_size_changes=changes,
    )


def for_twins(
    run: RunDir,
    plan: Plan,
    inputs: Fingerprint,
    teachers: Sequence[str],
    weights: Optional[InitialWeights],
) -> Optional[TwinsRecord]:
    """Returns the record for a round's twins, or None if all of them are trained.

    Args:
      run: The run directory.
      plan: The round's.
      inputs: What each twin depends on. More twins can be added as long as this is unchanged.
      teachers: The rounds that teach it. It has no more twins than any of them.
      weights: Where its warm start comes from.
    """
    folder, sources = run.round(plan.name), list(teachers)
    if weights and weights.name in run.round_names():
        sources.append(weights.name)
    count = min([plan.twins, *(len(run.round(name).twin_digests()) for name in sources)])
    fingerprint = {**inputs, fingerprints.TWIN_COUNT: count}
    record = folder.read_record(TwinsRecord)
    if record is None or any(record.fingerprint.get(key) != inputs[key] for key in inputs):
        files.remove(folder.twins)
        record = TwinsRecord(fingerprint)
    twins = (run.round(run_dir.twin_name(plan.name, fold)) for fold in range(count))
    if folder.twin_digests() == [checkpoints.digest(twin.weights) for twin in twins]:
        return None
    if weights and weights.path is None:
        raise errors.InputError(
            f"The twins of round {plan.name} start from {weights.source}, which has gone. "
            "Bring it back."
        )
    return dataclasses.replace(record, fingerprint=fingerprint, result=None)
