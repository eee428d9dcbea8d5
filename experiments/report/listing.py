"""The `runs` command: finds the runs and sweeps under a folder, and says how far each has come."""

import dataclasses
import os
from pathlib import Path
from typing import Iterator, List, Optional

from naive_student.base import errors
from naive_student.experiments.console import Console
from naive_student.experiments.planning import gin_parser
from naive_student.experiments.report import comparisons, pages
from naive_student.experiments.store import comparison, provenance
from naive_student.experiments.store.results import PENDING
from naive_student.experiments.store.run_dir import SWEEP_MARKER, RunDir

RUNNING, DONE, UNFINISHED, UNREADABLE = "running", "done", "unfinished", "unreadable"


@dataclasses.dataclass
class Entry:
    """One run or sweep. docs/commands.md describes the fields, which are public."""

    path: str
    kind: str
    state: str = UNFINISHED
    started: Optional[str] = None
    best_round: Optional[str] = None
    metric: Optional[str] = None
    score: Optional[float] = None


def show(folder: Path, console: Console) -> List[Entry]:
    """Prints and returns an entry for each. It runs none of the user's code."""
    entries, rows = [], []
    for path in _folders_below(folder):
        entry = Entry(str(path), "sweep" if (path / SWEEP_MARKER).exists() else "run")
        try:
            score = _fill_in(entry, RunDir(path))
        except (errors.InputError, OSError) as error:
            entry.state, score = UNREADABLE, "-"
            console.warn(str(error))
        entries.append(entry)
        started = entry.started[:16].replace("T", " ") if entry.started else "-"
        rows.append([entry.path, entry.kind, entry.state, started, entry.best_round or "-", score])
    if rows:
        console.table(["path", "kind", "state", "started", "best round", "val"], rows, 5)
    else:
        console.say(f"There is no run under {folder}.")
    return entries


def _folders_below(folder: Path) -> Iterator[Path]:
    for name, subfolders, file_names in os.walk(folder):
        is_found = RunDir(Path(name)).marker.name in file_names or SWEEP_MARKER in file_names
        subfolders[:] = [] if is_found else sorted(one for one in subfolders if one[0] != ".")
        yield from [Path(name)] if is_found else []


def _fill_in(entry: Entry, folder: RunDir) -> str:
    """Returns its score as text."""
    runs = [folder]
    if entry.kind == "sweep":
        runs = [RunDir(path.parent) for path in sorted(folder.path.glob("trial_*/run.json"))]
    starts = [start for run in runs for start in provenance.starts_of(run)]
    entry.started = min((start.started for start in starts), default=None)
    done = list(filter(_is_done, runs))
    if folder.is_locked():
        entry.state = RUNNING
    elif done if entry.kind == "run" else _has_current_table(folder, runs):
        entry.state = DONE
    scored = done if entry.kind == "sweep" else [run for run in runs if run.results.exists()]
    if not scored:
        return "-"
    read = list(map(pages.read, scored))
    best = next(row for row in comparisons.table_of(comparisons.settings_of(read)) if row.is_chosen)
    objective = read[0].objective
    entry.best_round, entry.metric, entry.score = best.round, objective.metric, best.scores[0].mean
    return f"{objective.metric} {objective.formatted(entry.score)}"


def _is_done(run: RunDir) -> bool:
    run.read_marker()
    if not run.results.exists():
        return False
    results, starts = run.read_results(), provenance.starts_of(run)
    planned = starts[-1].rounds if starts else _listed_rounds(run)
    scored = [one.name for one in results.rounds if one.scored_by.method != PENDING]
    finished = [name for name in scored if run.round(name).train_result()]
    return set(planned) <= {*finished, *results.skipped_rounds}


def _listed_rounds(run: RunDir) -> List[str]:
    """Those that have a folder, and those in config.gin."""
    bindings = gin_parser.parse([], [run.config.read_text("utf-8", "replace")]).bindings
    lists = [one.value for one in bindings if one.key == "experiment.rounds"]
    return [*run.round_names(), *(one for one in gin_parser.leaves(lists) if isinstance(one, str))]


def _has_current_table(sweep: RunDir, runs: List[RunDir]) -> bool:
    """A sweep writes its table last, so a row is missing only if it was stopped."""
    table = sweep.path / "results.csv"
    text = table.read_text("utf-8", "replace") if table.exists() else ""
    listed = {line.partition(",")[0] for line in text.splitlines()}
    return bool(text) and all(comparison.setting_name(run.path.name) in listed for run in runs)
