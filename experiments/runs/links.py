"""Follows what a round learns from: its teachers, and the weights that it starts with."""

import dataclasses
from pathlib import Path
from typing import List, Mapping, Optional

from naive_student.estimators.inference import export
from naive_student.experiments.planning import rounds
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds import outside_teachers
from naive_student.experiments.rounds.initial_weights import InitialWeights
from naive_student.experiments.runs.model_selection import ModelSelection
from naive_student.experiments.store import fingerprints
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.store.stage_records import Fingerprint


@dataclasses.dataclass
class Links:
    """Each method takes the `selection` so far, for 'best'. The rounds that it needs have trained.

    Attributes:
      run: The run.
      external_weights: By round, the initial weights that come from outside the run.
      outside: The SavedModel of each teacher from outside the run, by its name.
    """

    run: RunDir
    external_weights: Mapping[str, InitialWeights]
    outside: Mapping[str, Path]

    def __post_init__(self) -> None:
        self._digests = {name: export.digest(path) for name, path in self.outside.items()}

    def copy_outside_teachers(self) -> None:
        """Gives the run a copy of each."""
        for name, saved_model in self.outside.items():
            outside_teachers.copy_into(self.run, saved_model, self._digests[name])

    def teachers(self, plan: Plan, selection: ModelSelection) -> List[RoundDir]:
        """Returns the folders of a round's teachers."""
        return [
            self.run.outside_teacher(self._digests[name])
            if name in self.outside
            else self.run.round(selection.resolve(name))
            for name in plan.round.teachers
        ]

    def initial_weights(self, plan: Plan, selection: ModelSelection) -> Optional[InitialWeights]:
        """Returns those of a round, or None for random ones."""
        name = plan.round.warm_start_from
        if plan.name in self.external_weights or name is None or name == rounds.PRETRAINED:
            return self.external_weights.get(plan.name)
        name = selection.resolve(name)
        prefix = self.run.round(name).weights.absolute()
        return InitialWeights(name, name, prefix, self.weights_digest(name))

    def of_teachers(self, plan: Plan, selection: ModelSelection) -> Fingerprint:
        """Returns the teachers' part of a round's fingerprints."""
        names = map(selection.resolve, plan.round.teachers)
        return fingerprints.of_teachers(
            [(name, self._digests.get(name) or self.weights_digest(name)) for name in names]
        )

    def of_training(self, plan: Plan, selection: ModelSelection) -> Fingerprint:
        """Returns that, and the initial weights' part."""
        weights = self.initial_weights(plan, selection)
        digest = weights and weights.digest
        return {**self.of_teachers(plan, selection), fingerprints.INITIAL_WEIGHTS: digest}

    def weights_digest(self, round_name: str) -> str:
        """Returns that of a round's best weights."""
        result = self.run.round(round_name).train_result()
        assert result is not None
        return result.digest
