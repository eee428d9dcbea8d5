"""Renders the page that compares runs. Only those scored on the same data are ranked together."""

import math
from typing import Dict, Hashable, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from naive_student.base import errors
from naive_student.experiments.report import charts, pages, templates, verdict
from naive_student.experiments.report.run_data import ImageRun, Run
from naive_student.experiments.rounds import kinds
from naive_student.experiments.store import comparison
from naive_student.experiments.store.run_dir import SWEEP_MARKER, RunDir

_REPEATED_OVER = "experiment.seed", "dataset.fold"  # The runs of one trial differ in these.


class _Group(NamedTuple):
    """Runs whose scores compare, best first, with their table and the charts of the best ones."""

    runs: List[Run]
    rows: List[comparison.Row]
    charts: List[Optional[charts.Chart]]


def page(folders: Sequence[RunDir]) -> str:
    """Returns the page."""
    by_kind = {kinds.of_run(folder): folder.path for folder in folders}
    if len(by_kind) > 1:
        raise errors.InputError(
            f"--run_dir: of {' and '.join(map(str, by_kind.values()))}, one is a Workload's run, "
            "and one an image task's. Compare runs of one kind."
        )
    runs = list(map(pages.read, folders))
    if len({run.name for run in runs}) < len(runs):
        for run in runs:
            run.name = str(run.folder.path)
    return templates.render(
        "runs.html",
        runs=runs,
        groups=list(map(_group, _comparable(runs))),
        titles=comparison.titles,
        legend=comparison.LEGEND,
        max_series=charts.MAX_SERIES,
        differences=_differences(runs),
    )


def settings_of(runs: Sequence[Run]) -> Dict[str, Dict[Hashable, Run]]:
    """Groups the runs that differ only in seed and fold, under a name for each group."""
    by_bindings: Dict[Hashable, Dict[Hashable, Run]] = {}
    for run in runs:
        shared = (item for item in run.bindings.items() if item[0] not in _REPEATED_OVER)
        group = by_bindings.setdefault((frozenset(shared), _inputs_of(run)), {})
        key = tuple(run.bindings.get(name, "0") for name in _REPEATED_OVER)
        group[run.name if key in group else key] = run
    settings: Dict[str, Dict[Hashable, Run]] = {}
    for group in by_bindings.values():
        first, *others = (run.name for run in group.values())
        name = comparison.setting_name(first) if others else first
        if name in settings or any(comparison.setting_name(other) != name for other in others):
            name = f"{first} and {len(others)} more" if others else first
        settings[name] = group
    return settings


def table_of(settings: Mapping[str, Mapping[Hashable, Run]]) -> List[comparison.Row]:
    """Compares those groups round by round, by the first run's metric."""
    results = {
        name: {key: run.results for key, run in group.items()} for name, group in settings.items()
    }
    first_group = next(iter(settings.values()))
    return comparison.table(results, next(iter(first_group.values())).objective)


def _sweep_of(run: Run) -> Hashable:
    """A sweep has itself made sure that its trials have one data set and code, and compare."""
    parent = run.folder.path.resolve().parent
    return parent if (parent / SWEEP_MARKER).exists() else None


def _inputs_of(run: Run) -> Hashable:
    return _sweep_of(run) or (run.data_digest(), run.code_name())


def _comparable(runs: Sequence[Run]) -> List[List[Run]]:
    """Groups the runs that have one val split, and one test split where they have any."""
    sweeps = {run: _sweep_of(run) for run in runs}
    val = {run: run.basis("val") for run in runs}
    test = {run: run.basis("test") for run in runs}

    def compare(first: Run, second: Run) -> bool:
        if sweeps[first] and sweeps[first] == sweeps[second]:
            return True
        shares_val = val[first] is not None and val[first] == val[second]
        return shares_val and len({test[first], test[second]} - {None}) < 2

    groups: List[List[Run]] = []
    for run in runs:
        for group in groups:
            if all(compare(run, other) for other in group):
                group.append(run)
                break
        else:
            groups.append([run])
    return groups


def _group(runs: Sequence[Run]) -> _Group:
    settings = settings_of(runs)
    rows = table_of(settings)
    order = dict.fromkeys(row.setting for row in rows)
    ranked = [run for name in order for run in settings[name].values()]
    shown, metric = ranked[: charts.MAX_SERIES], runs[0].objective.metric
    curves = []
    for tone, run in enumerate(shown):
        best = run.round(run.exported.name)
        points = [point for point in run.val_curve(best) if math.isfinite(point[1])]
        curves += [charts.Series(run.name, points, tone)] if points else []
    plots = [charts.plot(curves, "step", f"val {verdict.metric_title(metric)}")]
    models = [(run.name, run.best) for run in shown if isinstance(run, ImageRun)]
    if models:
        split = "test" if all("test" in run.exported.metrics for run in shown) else "val"
        plots.append(pages.latency_chart(models, split, shown[0].objective.metric))
    return _Group(ranked, rows, plots)


def _differences(runs: Sequence[Run]) -> List[Tuple[str, Dict[str, List[str]]]]:
    """Lists the data, the code, and each binding that differs, with the runs of each value."""
    values = {"data": [run.data_name() for run in runs], "code": [run.code_name() for run in runs]}
    for key in sorted({key for run in runs for key in run.bindings}):
        if len({run.bindings.get(key) for run in runs}) > 1:
            values[key] = [run.bindings.get(key, "not set") for run in runs]
    rows = []
    for key, of_runs in values.items():
        names_by_value: Dict[str, List[str]] = {}
        for run, value in zip(runs, of_runs):
            names_by_value.setdefault(value, []).append(run.name)
        rows.append((key, names_by_value))
    return rows
