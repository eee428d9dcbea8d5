"""Has the runs of a sweep train a round only once, if its fingerprint is the same in several."""

import contextlib
import dataclasses
import fcntl
import json
import shutil
from pathlib import Path
from typing import Iterator

from naive_student.base import files
from naive_student.experiments.console import Console
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import SWEEP_MARKER, RoundDir, RunDir
from naive_student.experiments.store.stage_records import Fingerprint, TrainRecord


@contextlib.contextmanager
def taken_over(
    run: RunDir, plan: Plan, fingerprint: Fingerprint, console: Console
) -> Iterator[None]:
    """Copies the round from another run of the sweep, if one has it.

    The block must finish the round. Runs that need the same one wait for that.
    """
    folder, sweep = run.round(plan.name), run.path.absolute().parent
    if not (sweep / SWEEP_MARKER).exists():
        yield
        return
    key = _key(plan, fingerprint)
    # This file names the run that has finished the round, with the same code.
    note = sweep / "shared_rounds" / files.digest_of(key, sorted(run.code_digests().items()))[:32]
    note.parent.mkdir(exist_ok=True)
    with open(note, "a") as lock:
        with contextlib.suppress(OSError):  # Without locks, two runs may both train it.
            fcntl.flock(lock, fcntl.LOCK_EX)
        name = note.read_text(encoding="utf-8", errors="replace")
        source = RunDir(sweep / name).round(plan.name)
        is_copied = not folder.path.exists() and _can_be_copied(source, plan, key)
        if is_copied:
            _copy(source, folder.path, fingerprint)
            console.say(f"{plan.name}: the same as in {name}, so it is copied from there.")
        yield
        if not is_copied:
            note.write_text(run.path.absolute().name, encoding="utf-8")


def _key(plan: Plan, fingerprint: Fingerprint) -> str:
    """Leaves out our settings that the round does not use, such as a teacher's `labeled_share`."""
    used = {
        key: value
        for key, value in fingerprint.items()
        if not (key.startswith(("Round.", "augment.")) and plan.why_idle(*key.split(".")))
    }
    return files.digest_of(plan.name, json.dumps(used, sort_keys=True))


def _can_be_copied(source: RoundDir, plan: Plan, key: str) -> bool:
    record = source.read_record(TrainRecord)
    return bool(
        record
        and record.result
        and _key(plan, record.fingerprint) == key
        and source.has_intact_weights()
        and not record.result.rollbacks  # `rollback.*` is in no fingerprint.
    )


def _copy(source: RoundDir, path: Path, fingerprint: Fingerprint) -> None:
    with files.replacing(path) as temporary:
        shutil.copytree(source.path, temporary)
        copy, record = RoundDir(temporary), source.read_record(TrainRecord)
        assert record is not None
        copy.write_record(dataclasses.replace(record, fingerprint=fingerprint))
        files.remove(copy.saved_model / models.MODEL_CARD)  # Each run writes its own.
