"""Refuses to mix changed settings or data into rounds that have trained, and says what changed."""

import itertools
from pathlib import Path
from typing import List, Mapping, Optional, Sequence

from naive_student import errors, serialization
from naive_student.estimators.networks import network
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import as_typed
from naive_student.experiments.planning import controls, planner
from naive_student.experiments.store import fingerprints
from naive_student.experiments.store.fingerprints import Fingerprint
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.training.initial_weights import Origin
from naive_student.input_fns import records

_PARTS = {f"the {part} data": part for part in records.PARTS}
_DIGESTS = ("the teacher's weights", "the starting weights", "the void mask")
LINKS = ("the teacher", "the teacher's weights", "the starting weights")


class Guard:
    """Compares what a run was started with to what it is given now."""

    def __init__(
        self,
        run: RunDir,
        plans: Sequence[planner.Plan],
        data: records.Data,
        command: Sequence[str],
    ) -> None:
        """Takes the words of the `train` command, without its --run_dir."""
        self._run = run
        self._plans = plans
        self._data = data
        self._command = command

    def check_all(self, outside: Mapping[str, Origin], unknown: Sequence[str] = ()) -> None:
        """Checks all that can be known before any stage runs, but for the `unknown` entries."""
        names = [plan.name for plan in self._plans]
        for name in self._run.round_names():
            # A control can be left out, as nothing builds on it.
            listed = name in names or name in (other + controls.SUFFIX for other in names)
            if not listed and self._run.round(name).has_trained():
                raise errors.InputError(
                    f"{self._run.path} has the round {name}, which experiment.rounds lacks. List "
                    f"it again, as --gin_file={self._run.config} does, or choose a new --run_dir."
                )
        for plan in self._plans:
            new = fingerprints.train(plan, self._data)
            origin = outside.get(plan.name)
            if origin and origin.digest:
                new["the starting weights"] = origin.digest
            self.check(plan, new, [*unknown, *(name for name in LINKS if name not in new)])

    def check(self, plan: planner.Plan, new: Fingerprint, unknown: Sequence[str] = ()) -> None:
        folder = self._run.round(plan.name)
        record = folder.record("train")
        if record is None or not folder.has_trained():
            return
        free = [*unknown, *[fingerprints.BATCH_SIZE] * (record.result is None)]
        changed = [
            name for name in fingerprints.changed(record.fingerprint, new, plan) if name not in free
        ]
        if not changed:
            return
        before = (
            serialization.read(self._run.data, records.Data)
            if self._run.data.exists()
            else self._data
        )
        lines = [f"Round {plan.name} of {self._run.path} was trained with other settings or data:"]
        lines += [f"- {self._describe(name, record.fingerprint, new, before)}" for name in changed]
        lines.append(
            f"Go back to what it had ({self._run.config} holds the settings), choose a new "
            f"--run_dir, or delete {folder.path} and any later rounds to train them again."
        )
        if {"the train data", "the val data", "the unlabeled data", "the classes"}.intersection(
            changed
        ):
            lines += self._start_from_old(before)
        raise errors.InputError("\n".join(lines))

    def _describe(self, name: str, old: Fingerprint, new: Fingerprint, before: records.Data) -> str:
        if name in _PARTS:
            was, now = before.digests(_PARTS[name]), self._data.digests(_PARTS[name])
            kinds = {
                "added": [key for key in now if key not in was],
                "removed": [key for key in was if key not in now],
                "changed": [key for key in now if was.get(key, now[key]) != now[key]],
            }
            told = [
                f"{len(keys)} {kind} ({errors.short_list(keys, 3)})"
                for kind, keys in kinds.items()
                if keys
            ]
            return f"{name}: {'; '.join(told) or 'not the same'}"
        if name in _DIGESTS:
            return f"{name}: not the same"
        return f"{name}: was {old.get(name)!r}, is now {new.get(name)!r}"

    def _start_from_old(self, before: records.Data) -> List[str]:
        first, source = self._plans[0], self._old_model()
        if source is None:
            return []
        path = self._run.path.resolve()
        numbered = (path.with_name(f"{path.name}_{number}") for number in itertools.count(2))
        words = [*self._command, f"--run_dir={next(new for new in numbered if not new.exists())}"]
        words.append(f"--gin_param={first.name}/Round.warm_start_from={str(source)!r}")
        if before.class_names != self._data.class_names:
            words.append(f"--gin_param={first.name}/warm_start.skip={[network.HEADS]!r}")
        lines = ["To use the new data, start a new run from the old model:", f"  {as_typed(words)}"]
        trained_on = set(before.digests("train").values())
        seen = [record.name for record in self._data.val if record.digest in trained_on]
        if seen:
            lines.append(
                f"The old model was trained on {errors.short_list(seen, 3)}, now held out for "
                "validation, so that run's scores will read high. A val/ folder keeps the split "
                "fixed."
            )
        return lines

    def _old_model(self) -> Optional[Path]:
        """Returns the chosen model, or else the last one, whose network is the first round's."""
        names = [
            plan.name
            for plan in self._plans
            if plan.round.network == self._plans[0].round.network and not plan.control_of
        ]
        folders = [
            self._run.round(name)
            for name in names
            if checkpoints.files_of(self._run.round(name).weights)
        ]
        if not folders or not self._run.results.exists():
            return None
        chosen = self._run.finished_round(None, "--run_dir")
        return (chosen if chosen.path.name in names else folders[-1]).path.absolute()
