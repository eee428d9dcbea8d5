"""A sweep's folder: its marker, and its trials in Optuna's SQLite storage."""

import dataclasses
import sqlite3
import warnings
from pathlib import Path
from typing import Any, Dict, List, Optional

from naive_student import errors, files
from naive_student.experiments.sweeps.space import Space, Sweep

FORMAT_VERSION = 1
MARKER = "sweep.json"


@dataclasses.dataclass
class Trial:
    """One point of the space.

    Attributes:
      name: Begins the names of its runs' folders.
      number: Optuna's.
      point: Gin text by binding.
      value: The mean validation score of its runs, once they are done. Higher is better.
      failure: What went wrong, if a run crashed.
    """

    name: str
    number: int
    point: Dict[str, str]
    value: Optional[float] = None
    failure: Optional[str] = None

    @property
    def is_over(self) -> bool:
        return self.value is not None or self.failure is not None


class Ledger:
    """Every change is on disk before it returns, so a killed sweep loses no trial."""

    def __init__(self, folder: Path, space: Space, options: Sweep) -> None:
        optuna = self._optuna = errors.import_extra("optuna", "sweep")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        self._space, self._options = space, options

        def storage(path: Path) -> Any:
            # Not by URL, in which some characters of a path would have a meaning.
            connect = {"creator": lambda: sqlite3.connect(path, check_same_thread=False)}
            return optuna.storages.RDBStorage("sqlite:///sweep.db", connect)

        if not (folder / "sweep.db").exists():
            with files.replacing(folder / "sweep.db") as new:
                optuna.create_study(storage=storage(new), study_name="sweep", direction="maximize")
        self._study = optuna.load_study(study_name="sweep", storage=storage(folder / "sweep.db"))
        self.trials: List[Trial] = []
        for found in self._study.get_trials(deepcopy=False):
            if "point" in found.user_attrs:  # Or else a kill came while it was being drawn.
                trial = self._add(found.number, found.user_attrs["point"])
                trial.value = found.value
                if found.state == optuna.trial.TrialState.FAIL:
                    trial.failure = self._study.user_attrs[trial.name]

    def _add(self, number: int, point: Dict[str, str]) -> Trial:
        self.trials.append(Trial(f"trial_{len(self.trials):03d}", number, point))
        return self.trials[-1]

    def draw(self) -> Trial:
        samplers, count = self._optuna.samplers, len(self.trials)
        # Seeded for each trial, or a restarted sweep would draw its first points again.
        seed = int(files.digest_of(self._options.sampler_seed, count)[:8], 16)
        sampler = samplers.RandomSampler(seed)
        if self._options.method == "tpe":
            sampler = samplers.TPESampler(seed=seed, n_startup_trials=5, constant_liar=True)
        elif self._options.method == "grid":
            point = next(row for place, row in enumerate(self._space.grid()) if place == count)
            sampler = samplers.PartialFixedSampler(point, sampler)
        self._study.sampler = sampler
        asked = self._study.ask()
        point = self._space.suggest(asked)
        asked.set_user_attr("point", point)
        return self._add(asked.number, point)

    def finish(self, trial: Trial, value: float) -> None:
        trial.value = value
        self._study.tell(trial.number, value)

    def fail(self, trial: Trial, failure: str) -> None:
        trial.failure = failure
        self._study.set_user_attr(trial.name, failure)
        self._study.tell(trial.number, state=self._optuna.trial.TrialState.FAIL)
