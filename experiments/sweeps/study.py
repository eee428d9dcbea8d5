"""What a sweep stores: its settings, and its trials in Optuna's SQLite file."""

import dataclasses
import sqlite3
import warnings
from pathlib import Path
from typing import Any, Dict, Hashable, List, Optional, Sequence, Set, Tuple

from naive_student.base import errors, files, serialization
from naive_student.experiments.planning.rounds import Sweep
from naive_student.experiments.sweeps.space import Point, Space

# A space with more points than this for each trial is so empty that random draws find a new one.
_CANDIDATES_PER_TRIAL = 10
_MIN_CANDIDATES = 200


@dataclasses.dataclass(frozen=True)
class SweepMarker(serialization.StoredRecord):
    """sweep.json, which makes a folder a sweep.

    Attributes:
      config: The gin text that all its runs share.
      import_paths: Folders in which that text's plug-ins may lie.
      shipped_texts: The shipped gin files as they were when it began, by name.
      code: Digests of its plug-ins, as they were when it last ran.
    """

    FORMAT = "sweep"

    config: str
    import_paths: Sequence[str]
    shipped_texts: Dict[str, str] = dataclasses.field(default_factory=dict)
    code: Dict[str, str] = dataclasses.field(default_factory=dict)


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
    point: Point
    value: Optional[float] = None
    failure: Optional[str] = None

    @property
    def is_over(self) -> bool:
        """Whether it has finished or failed."""
        return self.value is not None or self.failure is not None


class Study:
    """The trials. Every change is on disk before it returns, so a killed sweep loses no trial."""

    def __init__(self, folder: Path, space: Space, options: Sweep) -> None:
        optuna = self._optuna = errors.import_extra("optuna", "sweep")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        # A value that is rounded to four digits may lie just outside its range.
        warnings.filterwarnings("ignore", "Fixed parameter", UserWarning)
        self._space, self._options = space, options

        def storage(path: Path) -> Any:
            # Not by URL, in which some characters of a path would have a meaning.
            connect = {"creator": lambda: sqlite3.connect(path, check_same_thread=False)}
            return optuna.storages.RDBStorage("sqlite:///sweep.db", connect)

        if not (folder / "sweep.db").exists():
            with files.replacing(folder / "sweep.db") as temporary:
                optuna.create_study(
                    storage=storage(temporary), study_name="sweep", direction="maximize"
                )
        self._study = optuna.load_study(study_name="sweep", storage=storage(folder / "sweep.db"))
        self.trials: List[Trial] = []
        self._identities: Set[Hashable] = set()
        self._rest_of_grid = space.grid()
        for stored in self._study.get_trials(deepcopy=False):
            # One without a point was a repeat, or a kill cut its draw short.
            if "point" in stored.user_attrs:
                trial = self._add(stored.number, stored.user_attrs["point"])
                trial.value = stored.value
                if stored.state == optuna.trial.TrialState.FAIL:
                    trial.failure = self._study.user_attrs[trial.name]

    def _add(self, number: int, point: Point) -> Trial:
        self._identities.add(self._space.identity(point))
        self.trials.append(Trial(f"trial_{len(self.trials):03d}", number, point))
        return self.trials[-1]

    def _is_new(self, point: Point) -> bool:
        return self._space.identity(point) not in self._identities

    def draw(self) -> Optional[Trial]:
        """Adds a trial at the search's next point, or returns None if every point has a trial.

        Runs are deterministic, so a point that the sampler repeats gives way to a random new one.
        """
        samplers, count, method = self._optuna.samplers, len(self.trials), self._options.method
        # Seeded for each trial, or a restarted sweep would draw its first points again.
        seed = int(files.digest_of(self._options.sampler_seed, count)[:8], 16)
        candidates = self._rest_of_grid
        if method != "grid":
            limit = max(_MIN_CANDIDATES, _CANDIDATES_PER_TRIAL * count)
            candidates = self._space.shuffled(seed, limit)
        new_point = next(filter(self._is_new, candidates), None)
        if new_point is None:
            return None
        sampler = samplers.RandomSampler(seed)
        fixed = samplers.PartialFixedSampler(self._space.as_parameters(new_point), sampler)
        if method == "tpe":
            sampler = samplers.TPESampler(seed=seed, n_startup_trials=5, constant_liar=True)
        optuna_trial, point = self._ask(fixed if method == "grid" else sampler)
        if not self._is_new(point):
            self._study.tell(optuna_trial, state=self._optuna.trial.TrialState.FAIL)
            optuna_trial, point = self._ask(fixed)
        optuna_trial.set_user_attr("point", point)
        return self._add(optuna_trial.number, point)

    def _ask(self, sampler: Any) -> Tuple[Any, Point]:
        self._study.sampler = sampler
        optuna_trial = self._study.ask()
        return optuna_trial, self._space.suggest(optuna_trial)

    def finish(self, trial: Trial, value: float) -> None:
        """Records a trial's score."""
        trial.value = value
        self._study.tell(trial.number, value)

    def fail(self, trial: Trial, failure: str) -> None:
        """Records why a trial has failed."""
        trial.failure = failure
        self._study.set_user_attr(trial.name, failure)
        self._study.tell(trial.number, state=self._optuna.trial.TrialState.FAIL)
