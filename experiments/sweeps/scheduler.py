"""Draws a sweep's trials, starts a run for each seed and fold of each, and records how they end."""

import collections
import dataclasses
import math
import os
import subprocess
import time
from pathlib import Path
from typing import (
    Callable,
    Deque,
    Dict,
    List,
    NamedTuple,
    Optional,
    Sequence,
    Tuple,
)

from naive_student.base import errors, files
from naive_student.estimators.metrics.metric_values import Objective
from naive_student.experiments import fork_server
from naive_student.experiments.console import Console
from naive_student.experiments.launch import resources
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.sweep_options import Sweep
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.sweeps import space, study
from naive_student.experiments.sweeps.study import Study, Trial

_RUN_COMMAND = (
    "fork_server.end_with_parent(); from naive_student.experiments.cli import main; main.run()"
)


_ERROR_PREFIX = "Error: "


class TrialRun(NamedTuple):
    """One of a trial's runs, with the bindings for its seed and fold."""

    trial: Trial
    name: str
    bindings: Sequence[str]


class CommandPool:
    """Up to `size` commands at a time. They end with this process."""

    def __init__(self, size: int) -> None:
        self._free = resources.divide(size, "--parallel")
        self._running: Dict[subprocess.Popen, Tuple[resources.Allocation, TrialRun]] = {}

    @property
    def has_room(self) -> bool:
        """Whether another command can start."""
        return bool(self._free)

    @property
    def is_idle(self) -> bool:
        """Whether none is running."""
        return not self._running

    def start(self, words: Sequence[str], log: Path, tag: TrialRun) -> None:
        """Starts `naive-student` with some arguments. `wait` returns the `tag`."""
        allocation = self._free.pop(0)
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
        self._running[process] = allocation, tag

    def wait(self) -> Tuple[TrialRun, int]:
        """Returns the tag and the exit status of the next command to end."""
        while True:
            for process in self._running:
                if process.poll() is not None:
                    process.communicate()
                    allocation, tag = self._running.pop(process)
                    self._free.append(allocation)
                    return tag, process.returncode
            time.sleep(0.1)

    def stop(self) -> None:
        """Has each command save, and waits for that."""
        for process in self._running:
            process.terminate()
        while self._running:
            self.wait()


@dataclasses.dataclass
class Scheduler:
    """Keeps a pool of `train` commands busy.

    Attributes:
      folder: The sweep's.
      study: Its trials.
      options: Its seeds and folds.
      recipe: The shipped gin files as the sweep has stored them, which every run must take.
      train_flags: Returns the data and gin flags of a run, given its own bindings.
      check_inputs: Raises an error if the code or the data has changed since the sweep started.
      objective: What ranks the trials.
      console: For messages.
    """

    folder: Path
    study: Study
    options: Sweep
    recipe: Config
    train_flags: Callable[[Sequence[str]], List[str]]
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
        while waiting or len(trials) < trial_count or not pool.is_idle:
            if pool.has_room and waiting:
                self._start(pool, waiting.popleft())
            elif pool.has_room and len(trials) < trial_count:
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
        words = ["train", *self.train_flags([*point, *run.bindings]), f"--run_dir={run_dir.path}"]
        self._log(run).parent.mkdir(exist_ok=True)
        pool.start(words, self._log(run), run)

    def _finish(self, trial: Trial) -> None:
        value = study.mean_score(
            [self.folder / run.name for run in self._runs_of(trial)], self.objective
        )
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
