"""What a sweep stores: its settings, its trials in Optuna's SQLite file, and their scores."""

import dataclasses
import sqlite3
import statistics
import warnings
from pathlib import Path
from typing import Any, Dict, Hashable, List, Optional, Sequence, Set, Tuple

from naive_student.base import errors, files, output_folders, serialization
from naive_student.estimators.metrics.metric_values import Objective, can_rank
from naive_student.experiments.console import Console
from naive_student.experiments.planning.rounds import Sweep
from naive_student.experiments.store.results import MeanAndDeviation, RoundResult
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.sweeps.space import Point, Space

# A space with more points than this for each trial is so empty that random draws find a new one.
_CANDIDATES_PER_TRIAL = 10
_MIN_CANDIDATES = 200

_SPLITS = "val", "test"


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


def mean_score(runs: Sequence[Path], objective: Objective) -> float:
    """Returns the mean validation score of the runs' exported models. Higher is better.

    A fold whose images let the metric tell nothing is left out, unless all are like that.
    """
    all_results = [RunDir(run).read_results() for run in runs]
    scored = [results.round(results.exported_round).metrics["val"] for results in all_results]
    telling = [metrics for metrics in scored if can_rank(metrics, objective.metric)]
    return statistics.mean(map(objective.score, telling or scored))


def publish_scores(
    outputs: output_folders.OutputFolder,
    trials: Sequence[Trial],
    run_suffixes: Sequence[str],
    objective: Objective,
    console: Console,
) -> None:
    """Prints the table, best trial first, and writes it as results.csv.

    Args:
      outputs: The sweep's folder.
      trials: All are over.
      run_suffixes: What follows a trial's name in the names of its runs.
      objective: The metric to show.
      console: Gets the table.
    """
    keys, metric = list(trials[0].point), objective.metric
    printed_rows: List[Sequence[object]] = []
    csv_rows: List[Sequence[object]] = []
    for trial in sorted(trials, key=lambda trial: (trial.value is None, -(trial.value or 0))):
        trial_cells = [trial.name, *(trial.point[key] for key in keys)]
        if trial.failure:
            printed_rows.append([*trial_cells, "failed", 0, "-", "-"])
            csv_rows.append([*trial_cells, None, 0, None, None, None, None, trial.failure])
            continue
        by_round: Dict[str, List[RoundResult]] = {}
        for suffix in run_suffixes:
            for result in RunDir(outputs.path / (trial.name + suffix)).read_results().rounds:
                by_round.setdefault(result.name, []).append(result)
        for name, results in by_round.items():
            val, test = (
                MeanAndDeviation.of([result.score(split, metric) for result in results])
                for split in _SPLITS
            )
            round_cells = [*trial_cells, name, len(results)]
            printed_rows.append([*round_cells, val.formatted(objective), test.formatted(objective)])
            csv_rows.append([*round_cells, *val, *test, None])
    header = ["trial", *keys, "round", "runs"]
    console.table([*header, f"val {metric}", f"test {metric}"], printed_rows, len(header) - 1)
    figures = [f"{split}_{metric}_{figure}" for split in _SPLITS for figure in ("mean", "std")]
    table = output_folders.as_csv([*header, *figures, "failure"], csv_rows)
    outputs.write_text(outputs.path / "results.csv", table)
