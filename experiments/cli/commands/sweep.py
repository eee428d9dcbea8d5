"""`sweep`: runs `train` over a search space, crossed with seeds and folds."""

import collections
import io
from pathlib import Path
from typing import Counter, Deque, List, Tuple

from naive_student import errors, files
from naive_student.experiments.cli.commands import train
from naive_student.experiments.cli.commands.inputs import Inputs
from naive_student.experiments.console import Console, as_typed
from naive_student.experiments.planning import config, controls
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.sweeps import parallel_runs, results, space, study
from naive_student.output_folders import RunOutputs

# These may change when a sweep is resumed.
_FREE = ("sweep.trials", "runtime.", "checkpoints.", "rollback.", "image_summaries.")


def run(inputs: Inputs, folder: Path, parallel: int, dry_run: bool, console: Console) -> None:
    base = inputs.configure(console)
    options = space.Sweep()
    searched, metric = space.Space(base.text, options), controls.all_plans()[-1].metric
    repeats, workers = options.repeats(), parallel_runs.Slots(parallel)
    _check_place(inputs, folder, base)
    _check_points(inputs, searched, list(repeats.values()), folder, console)
    console.say(
        f"Sweep: {searched.trials} trials by {options.method}, of {len(repeats)} runs each."
    )
    if dry_run:
        return
    with RunDir(folder).locked():
        marker = {"config": base.text, "import_paths": base.import_paths}
        files.write_json(folder / study.MARKER, {"format_version": study.FORMAT_VERSION, **marker})
        (folder / "logs").mkdir(exist_ok=True)
        book = study.Ledger(folder, searched, options)
        try:
            _Scheduler(inputs, folder, book, options, metric, console).run(workers, searched.trials)
        finally:
            workers.stop()
    console.say("Results, as mean ± standard deviation. Validation alone sets the order:")
    outputs = RunOutputs(folder, console.warn)
    results.publish(outputs, book.trials, list(repeats), metric, console)
    done = [trial for trial in book.trials if trial.value is not None]
    if not done:
        raise errors.RunError(f"Every trial failed. Their output is in {folder / 'logs'}.")
    best = max(done, key=lambda trial: trial.value or 0)
    chosen = _with(inputs, space.as_bindings(best.point)).configure(Console(io.StringIO()))
    lines = [line for line in chosen.text.splitlines(True) if not line.startswith("sweep.")]
    outputs.write_text(folder / "best.gin", "".join(lines))
    console.say(f"The best is {best.name}. Its settings are in {folder / 'best.gin'}. To compare:")
    console.say(f"  {as_typed(['naive-student', 'report', f'--run_dir={folder}'])}")


def _with(inputs: Inputs, bindings: List[str]) -> Inputs:
    return inputs._replace(gin_param=[*inputs.gin_param, *bindings])


def _check_place(inputs: Inputs, folder: Path, base: config.Config) -> None:
    if RunDir(folder).marker.exists():
        raise errors.InputError(f"--run_dir: {folder} is a single run. Choose a new folder.")
    if not (folder / study.MARKER).exists():
        RunDir(folder).check_usable(inputs.paths())
        return
    old = files.read_stored(folder / study.MARKER, study.FORMAT_VERSION)["config"]
    differing = set(old.splitlines()) ^ set(base.text.splitlines())
    keys = sorted({line.partition(" = ")[0] for line in differing})
    changed = [key for key in keys if not key.rpartition("/")[2].startswith(_FREE)]
    if changed:
        raise errors.InputError(
            f"The sweep in {folder} began with other values of {errors.short_list(changed)}. Go back to "
            f"those in {folder / study.MARKER}, or choose a new --run_dir."
        )


def _check_points(
    inputs: Inputs, searched: space.Space, repeats: List[List[str]], folder: Path, console: Console
) -> None:
    """Checks every value's settings, and the data with the first's."""
    points = [point + repeats[0] for point in searched.extremes()]
    for point in points + [points[0] + repeat for repeat in repeats[1:]]:
        with errors.prefixed(f"The sweep, with {'; '.join(point)}"):
            loaded = _with(inputs, point).configure(Console(io.StringIO()))
            controls.all_plans()
    for warning in loaded.warnings:
        console.warn(warning)
    console.say("The first run:")
    train.run(_with(inputs, points[0]), folder / "plan", 1, True, console)


class _Scheduler:
    def __init__(
        self,
        inputs: Inputs,
        folder: Path,
        book: study.Ledger,
        options: space.Sweep,
        metric: str,
        console: Console,
    ) -> None:
        self._inputs = inputs
        self._folder = folder
        self._book = book
        self._repeats = options.repeats()
        self._metric = metric
        self._console = console

    def run(self, workers: parallel_runs.Slots, count: int) -> None:
        trials = self._book.trials
        finished: Counter[str] = collections.Counter()
        waiting: Deque[Tuple[study.Trial, str]] = collections.deque(
            (trial, ending) for trial in trials if not trial.is_over for ending in self._repeats
        )
        if trials:
            self._console.say(
                f"Resuming, with {sum(trial.is_over for trial in trials)} trials over."
            )
        while waiting or len(trials) < count or not workers.is_idle:
            if workers.has_room and waiting:
                self._start(workers, *waiting.popleft())
            elif workers.has_room and len(trials) < count:
                drawn = self._book.draw()
                waiting.extend((drawn, ending) for ending in self._repeats)
            else:
                (trial, ending), status = workers.wait()
                finished[trial.name] += not status
                if status and not trial.is_over:
                    self._fail(trial, trial.name + ending, status)
                elif finished[trial.name] == len(self._repeats):
                    runs = [self._folder / (trial.name + ending) for ending in self._repeats]
                    self._book.finish(trial, results.merit(runs, self._metric))
                    score = results.Spread(abs(trial.value), None).shown(self._metric)
                    self._console.say(f"{trial.name}: done, with val {self._metric} {score}.")

    def _log(self, name: str) -> Path:
        return self._folder / "logs" / f"{name}.txt"

    def _start(self, workers: parallel_runs.Slots, trial: study.Trial, ending: str) -> None:
        if trial.is_over:
            return
        name, point = trial.name + ending, space.as_bindings(trial.point)
        flags = _with(self._inputs, point + self._repeats[ending]).as_flags()
        self._console.say(f"{name}: running. {'; '.join(point)}".rstrip(), "dim")
        words = ["train", *flags, f"--run_dir={self._folder / name}"]
        workers.start(words, self._log(name), (trial, ending))

    def _fail(self, trial: study.Trial, name: str, status: int) -> None:
        if files.is_disk_full(self._folder):  # That is no fault of the trial's.
            raise errors.RunError(files.disk_full_message(self._folder))
        lines = self._log(name).read_text(errors="replace").splitlines()
        said = [line[len("Error: ") :] for line in lines if line.startswith("Error: ")]
        self._book.fail(trial, said[-1] if said else f"It ended with status {status}.")
        self._console.warn(f"{name} failed, and the rest go on. {trial.failure}")
