"""Refuses to resume a round whose settings or data have changed, and says what has changed."""

import itertools
import re
from pathlib import Path
from typing import List, Mapping, Optional, Sequence

from naive_student import errors
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import shell_command
from naive_student.experiments.planning import controls
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store import fingerprints, stage_records
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.store.stage_records import Fingerprint
from naive_student.experiments.training.initial_weights import InitialWeights
from naive_student.experiments.workloads.base import DataChanges, Workload

_WEIGHT_KEYS = fingerprints.TEACHER_WEIGHTS, fingerprints.INITIAL_WEIGHTS


class ResumeCheck:
    """Compares what a run was started with to what it is given now."""

    def __init__(
        self, run: RunDir, plans: Sequence[Plan], workload: Workload, command: Sequence[str]
    ) -> None:
        """`command` has the words of the `train` command, without its --run_dir."""
        self._run = run
        self._plans = plans
        self._workload = workload
        self._command = command

    def check_run(
        self, external_weights: Mapping[str, InitialWeights], ignored_keys: Sequence[str] = ()
    ) -> None:
        """Checks all that can be known before any stage runs.

        Args:
          external_weights: By round, the initial weights that come from outside the run.
          ignored_keys: Of the fingerprints, where their values are not known yet.
        """
        names = [plan.name for plan in self._plans]
        # A control can be left out, as nothing builds on it.
        allowed = [*names, *(name + controls.SUFFIX for name in names)]
        for name in self._run.round_names():
            if name not in allowed and self._run.round(name).started_training():
                raise errors.InputError(
                    f"{self._run.path} has the round {name}, which experiment.rounds lacks. List "
                    f"it again, as --gin_file={self._run.config} does, or choose a new --run_dir."
                )
        for plan in self._plans:
            fingerprint = self._workload.fingerprint(stage_records.TRAIN, plan)
            weights = external_weights.get(plan.name)
            if weights and weights.digest:
                fingerprint[fingerprints.INITIAL_WEIGHTS] = weights.digest
            unknown = [
                key for key in (fingerprints.TEACHER, *_WEIGHT_KEYS) if key not in fingerprint
            ]
            self.check_round(plan, fingerprint, [*ignored_keys, *unknown])

    def check_round(self, plan: Plan, new: Fingerprint, ignored_keys: Sequence[str] = ()) -> None:
        """Raises InputError if the round has taken steps under another fingerprint than `new`."""
        folder = self._run.round(plan.name)
        record = folder.started_training()
        if record is None:
            return
        if record.result is None:
            ignored_keys = [*ignored_keys, fingerprints.BATCH_SIZE]
        old = record.fingerprint
        changed = [
            key for key in fingerprints.changed_keys(old, new, plan) if key not in ignored_keys
        ]
        if not changed:
            return
        data_changes = self._workload.changes_since(self._run)
        descriptions = {
            **dict.fromkeys(_WEIGHT_KEYS, fingerprints.DIFFERS),
            **data_changes.descriptions,
        }
        lines = [f"Round {plan.name} of {self._run.path} was trained with other settings or data:"]
        for key in changed:
            change = descriptions.get(key, f"was {old.get(key)!r}, is now {new.get(key)!r}")
            lines.append(f"- {fingerprints.describe(key)}: {change}")
        if data_changes.upgrade_note:
            lines.append(data_changes.upgrade_note)
        lines.append(
            f"Go back to what it had ({self._run.config} holds the settings), choose a new "
            f"--run_dir, or delete {folder.path} and any later rounds to train them again."
        )
        if set(changed).intersection(data_changes.retraining_keys):
            lines += self._new_run_advice(data_changes)
        raise errors.InputError("\n".join(lines))

    def _new_run_advice(self, data_changes: DataChanges) -> List[str]:
        old_model = self._old_model() if data_changes.warm_starts else None
        goes_on = data_changes.goes_on and self._run.results.exists()
        if old_model is None and not data_changes.goes_on:
            return []
        path, first_round = self._run.path.resolve(), self._plans[0].name
        stem = re.sub(r"_\d+$", "", path.name) if self._run.previous.exists() else path.name
        siblings = (path.with_name(f"{stem}_{number}") for number in itertools.count(2))
        new_run_dir = next(sibling for sibling in siblings if not sibling.exists())
        words = [*self._command, f"--run_dir={new_run_dir}"]
        if goes_on:
            words.append(f"--previous_run={path}")
        if old_model:
            words.append(f"--gin_param={first_round}/Round.warm_start_from={str(old_model)!r}")
        if old_model and data_changes.variables_to_skip:
            words.append(
                f"--gin_param={first_round}/warm_start.skip={data_changes.variables_to_skip!r}"
            )
        return [
            "To use the new data, go on in a new run, and this one stays whole:",
            f"  {shell_command(words)}",
            *data_changes.cautions,
        ]

    def _old_model(self) -> Optional[Path]:
        """Returns the exported round, or else the last one, whose network is the first round's."""
        folders = [
            self._run.round(plan.name)
            for plan in self._plans
            if plan.round.network == self._plans[0].round.network and not plan.control_of
        ]
        paths = [folder.path for folder in folders if checkpoints.files_of(folder.weights)]
        if not paths or not self._run.results.exists():
            return None
        exported = self._run.finished_round(None, "--run_dir").path
        return (exported if exported in paths else paths[-1]).absolute()
