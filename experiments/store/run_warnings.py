"""warnings.json: what `train` has warned of in the terminal, for the report to repeat."""

import dataclasses
from typing import Collection, Dict, List, Sequence

from naive_student.base import serialization
from naive_student.experiments.store import stage_records
from naive_student.experiments.store.run_dir import RunDir

_OF_CHECKS = ""


@dataclasses.dataclass(frozen=True)
class Warnings(serialization.StoredRecord):
    """The texts by 'round/stage', or by '' for the checks before the first round."""

    FORMAT = "warnings"

    by_stage: Dict[str, List[str]] = dataclasses.field(default_factory=dict)


def of_run(run: RunDir) -> List[str]:
    """Returns each one once."""
    return list(dict.fromkeys(text for texts in _read(run).values() for text in texts))


def begin(run: RunDir, of_checks: Sequence[str], redone: Collection[str]) -> None:
    """Adds those of the checks, which a resumed run may not repeat. Forgets those of `redone`."""
    kept = {key: texts for key, texts in _read(run).items() if key.split("/")[0] not in redone}
    earlier = [] if redone else kept.get(_OF_CHECKS, [])
    _write(run, {**kept, _OF_CHECKS: list(dict.fromkeys([*earlier, *of_checks]))})


def add(run: RunDir, round_name: str, stage: str, texts: Sequence[str]) -> None:
    """Stores those of one stage. Only a training goes on from its last launch, and keeps those."""
    by_stage, key = _read(run), f"{round_name}/{stage}"
    earlier = by_stage.get(key, []) if stage == stage_records.TRAIN else []
    _write(run, {**by_stage, key: [*earlier, *texts]})


def _read(run: RunDir) -> Dict[str, List[str]]:
    return (serialization.read_if_exists(run.warnings, Warnings) or Warnings()).by_stage


def _write(run: RunDir, by_stage: Dict[str, List[str]]) -> None:
    serialization.write(run.warnings, Warnings({key: one for key, one in by_stage.items() if one}))
