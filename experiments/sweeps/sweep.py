"""The `sweep` command: runs `train` over a search space, crossed with seeds and folds."""

import collections
import dataclasses
import functools
import math
import os
import subprocess
import time
from pathlib import Path
from typing import Any, Callable, Deque, Dict, List, NamedTuple, Optional, Sequence, Set, Tuple

from naive_student.base import errors, files, serialization
from naive_student.base.output_folders import RunOutputs
from naive_student.estimators.metrics.metric_values import Objective
from naive_student.experiments import fork_server
from naive_student.experiments.console import Console, counted, shell_command
from naive_student.experiments.launch import resources
from naive_student.experiments.planning import code_digests, planner, rounds, unused_bindings
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.planning.rounds import Sweep
from naive_student.experiments.rounds import kinds
from naive_student.experiments.runs.runner import Runner
from naive_student.experiments.store import changes, comparison
from naive_student.experiments.store.run_dir import SWEEP_MARKER, RunDir
from naive_student.experiments.sweeps import space, study, tables
from naive_student.experiments.sweeps.study import Study, Trial

_RUN_COMMAND = (
    "fork_server.end_with_parent(); from naive_student.experiments.cli import main; main.run()"
)


_ERROR_PREFIX = "Error: "

_MAY_CHANGE_ON_RESUME = (
    "sweep.trials",
    "runtime.",
    "checkpoints.",
    "rollback.",
    "image_summaries.",
)


class TrialRun(NamedTuple):
    """One of a trial's runs, with the bindings for its seed and fold."""

    trial: Trial
    name: str
    bindings: Sequence[str]


class CommandPool:
    """Up to `size` commands at a time. They end with this process.

    Attributes:
      free: The cores and GPUs that no command has.
      running: Each process's share of those, and its tag.
    """

    def __init__(self, size: int) -> None:
        self.free = resources.divide(size, "--parallel")
        self.running: Dict[subprocess.Popen, Tuple[resources.Allocation, TrialRun]] = {}

    def start(self, words: Sequence[str], log: Path, tag: TrialRun) -> None:
        """Starts `naive-student` with some arguments. `wait` returns the `tag`."""
        allocation = self.free.pop(0)
        with open(log, "ab") as output:
            process = subprocess.Popen(
                [*fork_server.python_command(_RUN_COMMAND), *words],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **allocation.environment, "TF_CONFIG": ""},
                # So that Ctrl-C reaches only us, and a stop is never taken for a crash.
                start_new_session=True,
            )
        if allocation.cores:
            os.sched_setaffinity(process.pid, allocation.cores)
        self.running[process] = allocation, tag

    def wait(self) -> Tuple[TrialRun, int]:
        """Returns the tag and the exit status of the next command to end."""
        while True:
            for process in self.running:
                if process.poll() is not None:
                    process.communicate()
                    allocation, tag = self.running.pop(process)
                    self.free.append(allocation)
                    return tag, process.returncode
            time.sleep(0.1)

    def stop(self) -> None:
        """Has each command save, and waits for that."""
        for process in self.running:
            process.terminate()
        while self.running:
            self.wait()


@dataclasses.dataclass
class Scheduler:
    """Keeps a pool of `train` commands busy.

    Attributes:
      folder: The sweep's.
      study: Its trials.
      options: Its seeds and folds.
      recipe: The shipped gin files as the sweep has stored them, which every run must take.
      inputs: The data and gin flags that its runs share.
      check_inputs: Raises an error if the code or the data has changed since the sweep started.
      objective: What ranks the trials.
      console: For messages.
    """

    folder: Path
    study: Study
    options: Sweep
    recipe: Config
    inputs: Inputs
    check_inputs: Callable[[], None]
    objective: Objective
    console: Console

    def run(self, pool: CommandPool, trial_limit: Optional[int]) -> None:
        """Returns when that many trials are over, earlier ones included, or no point is left."""
        trials, trial_count = self.study.trials, trial_limit or math.inf
        runs_done: Dict[str, int] = collections.Counter()
        waiting: Deque[TrialRun] = collections.deque(
            run for trial in trials if not trial.is_over for run in self._runs_of(trial)
        )
        if trials:
            self.console.say(
                f"Resuming, with {sum(trial.is_over for trial in trials)} trials over."
            )
        while waiting or len(trials) < trial_count or pool.running:
            if pool.free and waiting:
                self._start(pool, waiting.popleft())
            elif pool.free and len(trials) < trial_count:
                trial = self.study.draw()
                if trial is None:
                    trial_count = len(trials)
                else:
                    waiting.extend(self._runs_of(trial))
            else:
                run, status = pool.wait()
                self.check_inputs()  # An edit is no trial's fault, and its score must not count.
                if status == 0:
                    runs_done[run.trial.name] += 1
                    if runs_done[run.trial.name] == len(self.options.repeats()):
                        self._finish(run.trial)
                elif not run.trial.is_over:
                    self._fail(run, status)

    def _runs_of(self, trial: Trial) -> List[TrialRun]:
        repeats = self.options.repeats().items()
        return [TrialRun(trial, trial.name + suffix, bindings) for suffix, bindings in repeats]

    def _log(self, run: TrialRun) -> Path:
        return self.folder / "logs" / f"{run.name}.txt"

    def _start(self, pool: CommandPool, run: TrialRun) -> None:
        if run.trial.is_over:
            return
        run_dir, point = RunDir(self.folder / run.name), space.as_bindings(run.trial.point)
        if not run_dir.marker.exists():  # So that it takes the sweep's recipe, as if it resumed.
            run_dir.write_marker(self.recipe, data_flags=())
        self.console.say(f"{run.name}: running. {'; '.join(point)}".rstrip(), "dim")
        flags = self.inputs.with_bindings([*point, *run.bindings]).as_words()
        self._log(run).parent.mkdir(exist_ok=True)
        pool.start(["train", *flags, f"--run_dir={run_dir.path}"], self._log(run), run)

    def _finish(self, trial: Trial) -> None:
        repeats = tables.results_of(self.folder, trial, list(self.options.repeats()))
        value = comparison.score(repeats, self.objective)
        self.study.finish(trial, value)
        score = self.objective.formatted(value if self.objective.higher_is_better else -value)
        self.console.say(f"{trial.name}: done, with val {self.objective.metric} {score}.")

    def _fail(self, run: TrialRun, status: int) -> None:
        if files.is_disk_full(self.folder):  # That is no fault of the trial's.
            raise errors.RunError(files.disk_full_message(self.folder))
        lines = self._log(run).read_text(errors="replace").splitlines()
        causes = [line[len(_ERROR_PREFIX) :] for line in lines if line.startswith(_ERROR_PREFIX)]
        self.study.fail(run.trial, causes[-1] if causes else f"It ended with status {status}.")
        self.console.warn(f"{run.name} failed, and the rest go on. {run.trial.failure}")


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
    options = rounds.Sweep()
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
    runner.workload.check_trials_can_be_ranked(runner.plans)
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
            folder, trial_store, options, recipe, inputs, check_inputs, objective, console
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
    console.say("Results:")
    outputs = RunOutputs(folder, console.warn)
    tables.publish(outputs, trial_store.trials, list(repeats), objective, console)
    finished = [trial for trial in trial_store.trials if trial.value is not None]
    if not finished:
        raise errors.RunError(f"Every trial failed. Their output is in {folder / 'logs'}.")
    for trial in finished:  # As in the table, even if one of its runs has been changed since.
        trial.value = comparison.score(tables.results_of(folder, trial, list(repeats)), objective)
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
