"""Compares settings round by round, over seeds and folds. Sweeps and reports show this table."""

import re
from typing import Any, Dict, Hashable, List, Mapping, NamedTuple, Optional, Sequence

from naive_student.estimators.metrics.metric_values import Objective, can_rank
from naive_student.experiments.store.results import MeanAndDeviation, Results, RoundResult

SPLITS = "val", "test"

# The runs of one setting. Runs of different settings with the same key, such as a seed, are paired.
Repeats = Mapping[Hashable, Results]
_Scored = Dict[Hashable, RoundResult]


class Row(NamedTuple):
    """One round of one setting. Each pair of figures is for val and test.

    Attributes:
      setting: Its name.
      round: The round's.
      is_chosen: Whether this round stands for its setting.
      runs: How many have finished it.
      scores: The metric.
      baseline: The round's control, or else the first round. None for those themselves.
      gains: Its paired difference from that round, in the same runs.
      differences: Its paired difference from the same round of the best setting.
    """

    setting: str
    round: str
    is_chosen: bool
    runs: int
    scores: Sequence[MeanAndDeviation]
    baseline: Optional[str]
    gains: Sequence[MeanAndDeviation]
    differences: Sequence[MeanAndDeviation]

    def formatted(self, objective: Objective) -> List[str]:
        """Returns the cells under `titles`."""
        scores = [score.formatted(objective) for score in self.scores]
        signed = [
            ("+" if (one.mean or 0) > 0 else "") + one.formatted(objective)
            for one in (*self.gains, *self.differences)
        ]
        name = f"{self.round} *" if self.is_chosen else self.round
        return [name, self.baseline or "-", str(self.runs), *scores, *signed]


def titles(metric: str) -> List[str]:
    """Returns those of a row's columns, from its round on."""
    figures = metric, "vs baseline", "vs best"
    return ["round", "baseline", "runs", *(f"{s} {figure}" for figure in figures for s in SPLITS)]


LEGEND = (
    "Figures are mean ± standard deviation. Differences are paired by seed and fold: from the "
    "baseline round of the same runs, and from the same round of the best setting, which comes "
    "first. A * marks the round that stands for its setting. Validation alone sets the order."
)


def chosen_round(repeats: Repeats, objective: Objective) -> str:
    """Returns the round that every run exports, or else the best on average of those in all."""
    exported = {results.exported_round for results in repeats.values()}
    if len(exported) == 1:
        return exported.pop()
    by_round = _by_round(repeats)
    names = [name for name, runs in by_round.items() if not next(iter(runs.values())).control_of]
    return max(
        names, key=lambda name: (len(by_round[name]), _mean_score(by_round[name], objective))
    )


def score(repeats: Repeats, objective: Objective) -> float:
    """Returns the mean validation score of the chosen round. Higher is better."""
    return _mean_score(_by_round(repeats)[chosen_round(repeats, objective)], objective)


def table(settings: Mapping[str, Repeats], objective: Objective) -> List[Row]:
    """Returns a row for each round of each setting, with the best setting first."""

    def differences(ours: _Scored, theirs: _Scored) -> List[MeanAndDeviation]:
        figures = []
        for split in SPLITS:
            pairs: List[Any] = [
                [runs[key].score(split, objective.metric) for runs in (ours, theirs)]
                for key in ours
                if key in theirs
            ]
            figures.append(MeanAndDeviation.of([p[0] - p[1] for p in pairs if None not in p]))
        return figures

    order, rows = sorted(settings, key=lambda name: -score(settings[name], objective)), []
    for setting in order:
        by_round, chosen = _by_round(settings[setting]), chosen_round(settings[setting], objective)
        of_best = _by_round(settings[order[0]]) if setting != order[0] else {}
        controls = {next(iter(runs.values())).control_of: name for name, runs in by_round.items()}
        first = next(iter(by_round))
        for name, runs in by_round.items():
            has_baseline = name != first and not next(iter(runs.values())).control_of
            baseline = controls.get(name, first) if has_baseline else None
            scores = [
                MeanAndDeviation.of([one.score(split, objective.metric) for one in runs.values()])
                for split in SPLITS
            ]
            gains = differences(runs, by_round[baseline] if baseline else {})
            from_best = differences(runs, of_best.get(name, {}))
            rows.append(
                Row(setting, name, name == chosen, len(runs), scores, baseline, gains, from_best)
            )
    return rows


def setting_name(run_name: str) -> str:
    """Returns the name of a sweep's trial, given that of one of its runs."""
    return re.sub(r"(_seed_\d+)?(_fold_\d+)?$", "", run_name)


def _by_round(repeats: Repeats) -> Dict[str, _Scored]:
    by_round: Dict[str, _Scored] = {}
    for key, results in repeats.items():
        for result in results.rounds:
            by_round.setdefault(result.name, {})[key] = result
    return by_round


def _mean_score(runs: _Scored, objective: Objective) -> float:
    """A fold whose images let the metric tell nothing is left out, unless all are like that."""
    scored = [result.metrics.get("val", {}) for result in runs.values()]
    telling = [metrics for metrics in scored if can_rank(metrics, objective.metric)] or scored
    return sum(map(objective.score, telling)) / len(telling)
