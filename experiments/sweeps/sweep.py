"""The `sweep` command: runs `train` over a search space, crossed with seeds and folds."""

import functools
from pathlib import Path
from typing import Any, Dict, List, Optional, Sequence, Set

from naive_student.base import errors, serialization
from naive_student.base.output_folders import RunOutputs
from naive_student.experiments.console import Console, counted, shell_command
from naive_student.experiments.planning import code_digests, planner, sweep_options, unused_bindings
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.rounds import kinds
from naive_student.experiments.runs.runner import Runner
from naive_student.experiments.store import changes
from naive_student.experiments.store.run_dir import SWEEP_MARKER, RunDir
from naive_student.experiments.sweeps import space, study
from naive_student.experiments.sweeps.scheduler import CommandPool, Scheduler

_MAY_CHANGE_ON_RESUME = (
    "sweep.trials",
    "runtime.",
    "checkpoints.",
    "rollback.",
    "image_summaries.",
)


def run(
    folder: Path, inputs: Inputs, parallel: int, dry_run: bool, console: Console
) -> Dict[str, Any]:
    """Does what `api.sweep` does."""
    marker = serialization.read_if_exists(folder / SWEEP_MARKER, study.SweepMarker)
    stored = RunDir(folder).config_of(marker.config, marker) if marker else None
    config = inputs.load_config(stored)
    recipe = Config(
        import_paths=config.import_paths, shipped_texts=config.shipped_texts, script=config.script
    )
    options = sweep_options.Sweep()
    search_space = space.Space(
        config.text, options, functools.partial(_unused_keys, inputs, recipe)
    )
    objective = planner.all_plans()[-1].objective
    bound_files = kinds.of_config(config).bound_files()
    repeats = options.repeats()
    pool = CommandPool(parallel)
    _check_folder(folder, inputs, config, stored)
    first = _check_points(inputs, recipe, search_space, list(repeats.values()), console)
    console.say("The first run:")
    runner = Runner(RunDir(folder / "plan"), inputs.with_bindings(first), console, recipe=recipe)
    runner.check(is_dry_run=True)
    runner.workload.check_trials_can_be_ranked(runner.plans[-1])
    runner.show_plan(with_times=dry_run)
    data_files = _checked_inputs(folder, inputs, config, stored, bound_files, console)
    console.say(
        f"Sweep: {search_space.trial_count} trials by {options.method}, of {len(repeats)} runs "
        "each."
    )
    if options.trials and options.trials > search_space.trial_count:
        console.say(f"sweep.trials is {options.trials}, but the space has no more points.")
    if dry_run:
        return {}

    def train_flags(bindings: Sequence[str]) -> List[str]:
        return inputs.with_bindings(bindings).as_words()

    def check_inputs() -> None:
        changes.check(folder, changes.in_modules(config.code))
        if not config.accepts_changes:
            changes.check(folder, data_files.edits(data_files.rescanned(inputs.data_paths())))

    with RunDir(folder).locked():
        marker = study.SweepMarker(
            config.text, config.import_paths, config.shipped_texts, config.code
        )
        serialization.write(folder / SWEEP_MARKER, marker)
        RunDir(folder).write_script(config.script)
        serialization.write(RunDir(folder).data_files, data_files)
        trial_store = study.Study(folder, search_space, options)
        scheduler = Scheduler(
            folder, trial_store, options, recipe, train_flags, check_inputs, objective, console
        )
        try:
            scheduler.run(pool, search_space.trial_limit)
        finally:
            pool.stop()
    if len(trial_store.trials) < search_space.trial_count:
        console.say(
            f"The sweep ends after {counted(len(trial_store.trials), 'trial')}, as every other "
            "point differs from one of them only in settings that have no effect."
        )
    console.say("Results, as mean ± standard deviation. Validation alone sets the order:")
    outputs = RunOutputs(folder, console.warn)
    study.publish_scores(outputs, trial_store.trials, list(repeats), objective, console)
    finished = [trial for trial in trial_store.trials if trial.value is not None]
    if not finished:
        raise errors.RunError(f"Every trial failed. Their output is in {folder / 'logs'}.")
    best = max(finished, key=lambda trial: trial.value or 0)
    best_config = inputs.with_bindings(space.as_bindings(best.point)).load_config(recipe)
    lines = [line for line in best_config.text.splitlines(True) if not line.startswith("sweep.")]
    outputs.write_text(folder / "best.gin", "".join(lines))
    console.say(f"The best is {best.name}. Its settings are in {folder / 'best.gin'}. To compare:")
    console.say(f"  {shell_command(['naive-student', 'report', f'--run_dir={folder}'])}")
    sign = 1 if objective.higher_is_better else -1
    outcomes = [
        {
            "name": trial.name,
            "bindings": trial.point,
            "val": None if trial.value is None else sign * trial.value,
            "failure": trial.failure,
            "runs": [str(folder / (trial.name + suffix)) for suffix in repeats],
        }
        for trial in trial_store.trials
    ]
    return {"metric": objective.metric, "best": best.name, "trials": outcomes}


def _unused_keys(inputs: Inputs, recipe: Config, point: space.Point) -> Set[str]:
    """Returns a point's bindings that no round uses. It replaces this process's gin bindings."""
    try:
        config = inputs.with_bindings(space.as_bindings(point)).load_config(recipe)
        return set(point).intersection(unused_bindings.reasons(config, in_sweep=True))
    except errors.InputError:  # The trial's run will fail, and say why.
        return set()


def _check_folder(folder: Path, inputs: Inputs, config: Config, stored: Optional[Config]) -> None:
    """Refuses a folder that holds something else, or a sweep with other settings."""
    if RunDir(folder).marker.exists():
        raise errors.InputError(f"--run_dir: {folder} is a single run. Choose a new folder.")
    if stored is None:
        RunDir(folder).check_usable(inputs.data_paths())
        return
    differing_lines = set(stored.text.splitlines()) ^ set(config.text.splitlines())
    keys = sorted({line.partition(" = ")[0] for line in differing_lines})
    changed = [key for key in keys if not key.rpartition("/")[2].startswith(_MAY_CHANGE_ON_RESUME)]
    if changed:
        raise errors.InputError(
            f"The sweep in {folder} began with other values of {errors.short_list(changed)}. Go "
            f"back to those in {folder / SWEEP_MARKER}, or choose a new --run_dir."
        )


def _checked_inputs(
    folder: Path,
    inputs: Inputs,
    config: Config,
    stored: Optional[Config],
    bound_files: Sequence[str],
    console: Console,
) -> changes.DataFiles:
    """Refuses to rank trials on other code or data than the first had. Returns the data's state."""
    old = serialization.read_if_exists(RunDir(folder).data_files, changes.DataFiles)
    new = (old or changes.DataFiles()).rescanned(inputs.data_paths(), bound_files)
    if stored and any(RunDir(path).has_trained() for path in folder.glob("trial_*")):
        changed = [*code_digests.changed(stored.code, config.code), *(old or new).changes(new)]
        changes.check(folder, changed, config.accepts_changes, console.warn)
    return new


def _check_points(
    inputs: Inputs,
    recipe: Config,
    search_space: space.Space,
    repeats: Sequence[List[str]],
    console: Console,
) -> List[str]:
    """Checks the settings with every value of the space, and returns the first run's bindings."""
    points = [space.as_bindings(point) + repeats[0] for point in search_space.extremes()]
    unused: Optional[Dict[str, str]] = None
    for point in points + [points[0] + repeat for repeat in repeats[1:]]:
        with errors.prefixed(f"The sweep, with {'; '.join(point)}"):
            config = inputs.with_bindings(point).load_config(recipe)
            planner.all_plans()
        reasons = unused_bindings.reasons(config, in_sweep=True)
        unused = {key: why for key, why in reasons.items() if unused is None or key in unused}
    for warning in unused_bindings.warnings(config, unused or {}):
        console.warn(warning)
    return points[0]
