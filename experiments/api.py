"""The Python API: a function for each command, which the command line only hands its flags to.

Each prints what its command prints, and replaces this process's gin bindings. Where the command
exits with 2 it raises InputError, and where that exits with 1, Error.
"""

import contextlib
import dataclasses
import math
import os
import sys
from pathlib import Path
from typing import Any, Dict, Iterator, List, Optional, Sequence, Union

from naive_student.base import errors, files, gpu_trial, serialization
from naive_student.base.files import PathLike
from naive_student.base.output_folders import OutputFolder, RunOutputs
from naive_student.estimators.custom.exports import SignatureModel
from naive_student.estimators.inference import precisions
from naive_student.estimators.inference.loaded_model import LoadedModel
from naive_student.experiments.console import Console, Reporter
from naive_student.experiments.planning import inputs, planner, runtime
from naive_student.experiments.planning.inputs import GinParams, Inputs
from naive_student.experiments.prediction import (
    clips,
    counting,
    job,
    output_layout,
    rows,
    suggestions,
)
from naive_student.experiments.report import comparisons, listing, pages
from naive_student.experiments.rounds import kinds, outside_teachers, profiling
from naive_student.experiments.rounds.base import Request
from naive_student.experiments.runs import debug as debugging
from naive_student.experiments.runs import watch as watching
from naive_student.experiments.runs.runner import Runner
from naive_student.experiments.store import models
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.sweeps import sweep as sweeping
from naive_student.input_fns.media import live
from naive_student.input_fns.writers import by_format

Paths = Union[PathLike, Sequence[PathLike], None]

_PREDICT: Dict[type, Any] = {kinds.ImageWorkload: job.predict, kinds.CustomWorkload: rows.predict}
_MAX_PROCESSES = 1024
_SECONDS_PER_MEASUREMENT = 3.0


def train(
    run_dir: Optional[PathLike] = None,
    data_dir: Paths = None,
    *,
    unlabeled: Paths = (),
    gin_files: Paths = (),
    gin_params: GinParams = (),
    workers: int = 1,
    previous_run: Optional[PathLike] = None,
    dry_run: bool = False,
    rerun: Union[str, Sequence[str]] = (),
    debug: bool = False,
) -> Dict[str, Any]:
    """Trains a teacher and its students. The same call again resumes.

    Args:
      run_dir: A new or empty folder, or a run to resume. Only `debug` needs none.
      data_dir: One or more folders of labelled data, or a Workload's `params['data_dir']`.
      unlabeled: Images, videos, or folders of them.
      gin_files: Names of shipped files, or paths. The default is default.gin, unless
        `gin_params` binds a Workload.
      gin_params: Single bindings, applied after the files: lines of gin, or values by key. A value
        may be a function, also one of the calling script or notebook, or text such as '@Tiny()'.
      workers: How many processes train together.
      previous_run: A run with fewer labels to go on from. Its images keep their folds.
      dry_run: Whether only to check everything, and to time each round's first steps.
      rerun: Rounds to train again, with all that depend on them. The old ones move to kept/.
      debug: Whether only to run a few steps of each stage, in this process and a scratch folder.

    Returns:
      The contents of results.json. A dry run gives 'seconds': a rough estimate for each round of an
      image task that is not done. `debug` gives nothing.
    """
    _check_range("--workers", workers, 1, _MAX_PROCESSES)
    inputs = _inputs(data_dir, unlabeled, gin_files, gin_params)
    with _console() as console:
        if debug and not dry_run:
            debugging.run(inputs, console)
            return {}
        if run_dir is None:
            raise errors.InputError("--run_dir is missing. Give a new folder, or a run to resume.")
        run = RunDir(Path(run_dir))
        runner = Runner(run, inputs, console, workers, _path(previous_run), rerun=_as_list(rerun))
        if dry_run:
            runner.check(is_dry_run=True)
            return {"seconds": runner.show_plan(with_times=True)}
        runner.train(pages.of_run)
    return serialization.as_json_value(run.read_results())


def check(
    data_dir: Paths = None,
    *,
    unlabeled: Paths = (),
    gin_files: Paths = (),
    gin_params: GinParams = (),
    output_dir: Optional[PathLike] = None,
) -> Dict[str, Any]:
    """Says what is in a data set or a Workload, and raises InputError if it cannot be used.

    Args:
      data_dir: As for `train`.
      unlabeled: As for `train`.
      gin_files: As for `train`. If any are given, the data is also checked against their rounds.
      gin_params: As for `train`.
      output_dir: Gets the contact sheet of an image data set.

    Returns:
      What `check --json` prints: the classes, splits and 'warnings', or a Workload's 'rounds'.
    """
    inputs = _inputs(data_dir, unlabeled, gin_files, gin_params)
    with _console() as console:
        config = inputs.load_config(warn=console.warn)
        return kinds.of_config(config).check(inputs, config, _path(output_dir), console)


def evaluate(
    model: PathLike,
    data_dir: Optional[PathLike] = None,
    *,
    split: Optional[str] = None,
    round: Optional[str] = None,
    gin_params: GinParams = (),
    precision: str = precisions.AUTO,
) -> Dict[str, Any]:
    """Scores a model.

    Args:
      model: A run's folder, or the export of an image task.
      data_dir: The data to score on. A Workload's run remembers its own.
      split: 'train', 'val', 'test' or 'all'. None takes 'test'. Without one, that is 'val' for a
        Workload, and 'all' for a folder that has no splits.
      round: For a run, another round than the one that it exports.
      gin_params: As for `train`. For a Workload they apply on top of the run's.
      precision: As for `load`.

    Returns:
      What `evaluate --json` prints: the 'split' and each metric. For an image task, those are
      fractions, and 'confusion' has counts as [true class, predicted class].
    """
    errors.check_choice("--split", split, ("test", "val", "train", "all"))
    chosen, bindings = _model(model, round, precision), inputs.as_lines(gin_params)
    with _console() as console:
        return kinds.of_model(chosen.path).evaluate(
            chosen, _path(data_dir), split, bindings, console
        )


def watch(run_dir: Paths, *, split: str = "val") -> Dict[str, Any]:
    """Scores each new checkpoint of some runs, until they end.

    Args:
      run_dir: One or more runs.
      split: 'val' or 'test'.

    Returns:
      'scores': the 'run', 'round', 'step' and 'metrics' of each checkpoint that it has scored.
    """
    errors.check_choice("--split", split, ("val", "test"))
    with _console() as console:
        return watching.watch(list(map(RunDir, _paths(run_dir))), split, console)


def predict(
    model: PathLike,
    input: PathLike,
    output_dir: PathLike,
    *,
    round: Optional[str] = None,
    fps: Optional[float] = None,
    frame_labels: bool = False,
    precision: str = precisions.AUTO,
    format: Optional[str] = None,
    overlay: bool = True,
    overlay_size: Optional[int] = None,
    steady: bool = False,
    track: bool = False,
    track_class: Union[str, Sequence[str]] = (),
    line: Union[str, Sequence[Union[str, Sequence[float]]]] = (),
    seconds: Optional[float] = None,
) -> Dict[str, Any]:
    """Labels images, video or a Workload's rows into a folder. For arrays, see `load`.

    Args:
      model: A run's folder, or an export.
      input: An image, a video, or a folder of them. Or live: an RTSP or HTTP URL, a camera device,
        a named pipe, or '-'. For a Workload, a file of NPZ, JSON Lines, CSV or TFRecord.
      output_dir: Gets the labels, the overlays and areas.csv. The same call again resumes, and
        another input adds to what is there. For a Workload, it gets predictions.jsonl.
      round: For a run, another round than the one that it exports.
      fps: Frames to take from each second of video. None takes all.
      frame_labels: Whether to write each video frame's labels too.
      precision: As for `load`.
      format: Writes a data set for a labelling tool instead: 'masks', 'labelme', 'coco', 'yolo',
        'cvat' or 'label_studio'.
      overlay: Whether to draw overlays.
      overlay_size: The longest that their shorter side may be, in pixels.
      steady: Whether each video frame's scores are joined with its neighbours'.
      track: Whether to follow the objects in a video, into tracks.csv.
      track_class: The only classes to follow. The default is all but the background.
      line: Lines to count crossings of, each 'X1,Y1,X2,Y2' or four numbers, in the input's pixels.
      seconds: Ends a live input after so long.

    Returns:
      The 'output_dir', how many files or rows were 'predicted', how many 'skipped' as done already,
      and the names of the corrected files that were 'kept'. For a live input, how many frames were
      'predicted' and 'dropped'.
    """
    errors.check_choice("--format", format, list(by_format.WRITERS))
    for flag, value in (("fps", fps), ("seconds", seconds), ("overlay_size", overlay_size)):
        if value is not None and not 0 < value < math.inf:
            raise errors.InputError(f"--{flag} must be above 0, not {value:g}.")
    lines = list(dict.fromkeys(map(counting.Line.parse, _as_list(line))))
    options = clips.Options(
        fps,
        frame_labels,
        format,
        overlay,
        overlay_size,
        steady,
        track,
        _as_list(track_class),
        lines,
        seconds,
    )
    if format and (track or track_class or lines):
        raise errors.InputError("--format writes a data set, which has no tracks. Leave one out.")
    source = live.source_of(input) or errors.existing_path(Path(input), "--input")
    folder = Path(output_dir)
    if seconds and isinstance(source, Path):
        raise errors.InputError("--seconds is for a live input. Leave it out.")
    _check_output_dir(folder, [source] if format and isinstance(source, Path) else [])
    with _console() as console:
        chosen = _model(model, round, precision)
        return _PREDICT[kinds.of_model(chosen.path)](chosen, source, folder, options, console)


def suggest(
    input: Paths,
    count: int,
    output_dir: PathLike,
    *,
    model: Optional[PathLike] = None,
    round: Optional[str] = None,
    data_dir: Paths = None,
    format: str = "labelme",
    gin_params: GinParams = (),
) -> Dict[str, Any]:
    """Chooses the frames to label next, and pre-labels them if there is a model.

    Args:
      input: One or more images, videos, or folders of them.
      count: How many frames to choose.
      output_dir: A new folder for them.
      model: A run's folder, or an export. The frames that it is unsure of are then preferred.
      round: For a run, another round than the one that it exports.
      data_dir: What is labelled already, beside a run's own data.
      format: The labelling tool's, as for `predict`.
      gin_params: As for `train`.

    Returns:
      The contents of suggestions.json: the number of 'candidates', and the chosen 'frames', each
      with its 'source', 'seconds', 'image' and 'reason'.
    """
    _check_range("--count", count, 1, 1000)
    errors.check_choice("--format", format, list(by_format.WRITERS))
    chosen = _optional_model(model, round)
    sources = [errors.existing_path(path, "--input") for path in _paths(input)]
    data_dirs = [errors.existing_path(path, "--data_dir") for path in _paths(data_dir)]
    outputs, bindings = OutputFolder(Path(output_dir)), inputs.as_lines(gin_params)
    _check_output_dir(outputs.path, [*sources, *data_dirs])
    output_layout.check_holds_none(outputs.path, [*sources, *data_dirs])
    with _console() as console, outputs.locked(console.say):
        suggested = suggestions.suggest(
            sources, count, outputs, chosen, data_dirs, format, bindings, console
        )
    return serialization.as_json_value(suggested)


def label(
    input: Paths = (),
    output_dir: PathLike = "labels",
    *,
    data_dir: Paths = None,
    model: Optional[PathLike] = None,
    round: Optional[str] = None,
    gin_params: GinParams = (),
    host: str = "127.0.0.1",
    port: int = 8502,
) -> None:
    """Serves a page to paint labels on, with a model that follows, until it is interrupted.

    Args:
      input: Images, videos, or folders of them.
      output_dir: A new folder, or one to go on with. It is a `data_dir` for `train`.
      data_dir: Earlier labels in any format, which are copied there to be corrected.
      model: A run's folder, or an export, whose guesses the strokes then correct.
      round: For a run, another round than the one that it exports.
      gin_params: As for `train`. The page passes them on to that.
      host: The address to listen on. Any but loopback needs the token that is printed.
      port: 0 takes a free one.
    """
    from naive_student.experiments.label_page import app  # No other command needs its libraries.

    _check_range("--port", port, 0, 65535)
    sources = [errors.existing_path(path, "--input") for path in _paths(input)]
    data_dirs = [errors.existing_path(path, "--data_dir") for path in _paths(data_dir)]
    folder, chosen = Path(output_dir), _optional_model(model, round)
    if not (sources or data_dirs or folder.exists()):
        raise errors.InputError("--input is missing. Give an image, a video, or a folder of them.")
    _check_output_dir(folder, [*sources, *data_dirs])
    output_layout.check_holds_none(folder, [*sources, *data_dirs])
    with _console() as console:
        app.run(
            sources, folder, data_dirs, chosen, inputs.as_lines(gin_params), host, port, console
        )


def export(
    model: PathLike,
    output_dir: PathLike,
    *,
    round: Optional[str] = None,
    format: str = "saved_model",
    size: Optional[str] = None,
) -> Path:
    """Copies a model to a folder of its own, once it has proved to answer as it should.

    Args:
      model: A run's folder, or an export.
      output_dir: A new or empty folder, or an earlier export.
      round: For a run, another round than the one that it exports.
      format: 'onnx' adds that to the SavedModel of an image task.
      size: Such as '360x480': the only height and width that the ONNX model is to take.

    Returns:
      `output_dir`.
    """
    errors.check_choice("--format", format, ("saved_model", "onnx"))
    if size is not None and format != "onnx":
        raise errors.InputError("--size is for the ONNX model. Add --format=onnx, or leave it out.")
    saved_model, outputs = models.locate(Path(model), round), OutputFolder(Path(output_dir))
    _check_output_dir(outputs.path, [Path(model)])
    with _console() as console, outputs.locked(console.say):
        kinds.of_model(saved_model).export(saved_model, outputs, format == "onnx", size, console)
    return outputs.path


def load(
    model: PathLike, round: Optional[str] = None, precision: str = precisions.AUTO
) -> Union[LoadedModel, SignatureModel]:
    """Loads a model to predict with, from any thread.

    Args:
      model: A run's folder, or an export.
      round: For a run, another round than the one that it exports.
      precision: 'auto', the fastest that has been checked on the model; 'fp32', which gives the
        SavedModel's answer; or 'bf16'.

    Returns:
      For an image task, an object with `classes`, `predict(images)`, which takes uint8 RGB
      [H, W, 3] or [N, H, W, 3], and `stream(source)`. A Workload's has `signatures` and
      `predict(inputs, signature)`.
    """
    saved_model = _model(model, round, precision).saved_model()
    return kinds.of_model(saved_model).load(saved_model, precision, _Warnings())


def serve(
    model: PathLike,
    *,
    round: Optional[str] = None,
    host: str = "127.0.0.1",
    port: int = 8501,
    model_name: str = "default",
    precision: str = precisions.AUTO,
) -> None:
    """Answers TensorFlow Serving's REST requests, until it is interrupted.

    Args:
      model: A run's folder, an export, or a folder of numbered versions.
      round: For a run, another round than the one that it exports.
      host: The address to listen on.
      port: 0 takes a free one.
      model_name: The model's name in URLs.
      precision: As for `load`.
    """
    from naive_student.experiments.serving import server  # No other command needs its libraries.

    _check_range("--port", port, 0, 65535)
    with _console() as console:
        server.serve(_model(model, round, precision), host, port, model_name, console)


def report(run_dir: Paths, *, output_dir: Optional[PathLike] = None) -> Path:
    """Writes a run's report.html, or a page that compares runs or a sweep's.

    Args:
      run_dir: One or more runs or sweeps.
      output_dir: Where to write. None takes the first of those.

    Returns:
      The page.
    """
    folders = list({path.resolve(): path for path in _paths(run_dir)}.values())
    runs = [run for folder in folders for run in pages.runs_in(folder)]
    console = Console(sys.stdout)
    outputs = OutputFolder(Path(output_dir)) if output_dir else RunOutputs(folders[0], console.warn)
    files.check_writable_folder(outputs.path, "--output_dir")
    # A comparison must not replace the first run's own report.
    page = outputs.path / ("comparison.html" if len(folders) > 1 else "report.html")
    outputs.write_text(page, comparisons.page(runs) if runs[1:] else pages.of_run(runs[0]))
    console.say(f"Wrote {page}")
    return page


def runs(folder: PathLike = ".") -> Dict[str, Any]:
    """Lists the runs and sweeps under a folder.

    Args:
      folder: Where to look, at any depth.

    Returns:
      'runs': each one's 'path', 'kind', 'state', 'started', 'best_round', 'metric' and validation
      'score'.
    """
    entries = listing.show(errors.existing_path(Path(folder), "runs"), Console(sys.stdout))
    return {"format_version": 1, "runs": list(map(dataclasses.asdict, entries))}


def sweep(
    run_dir: PathLike,
    data_dir: Paths = None,
    *,
    unlabeled: Paths = (),
    gin_files: Paths = (),
    gin_params: GinParams = (),
    parallel: int = 1,
    dry_run: bool = False,
) -> Dict[str, Any]:
    """Trains over a search space, seeds and folds. The same call again resumes.

    Args:
      run_dir: A new or empty folder, or a sweep to resume.
      data_dir: As for `train`.
      unlabeled: As for `train`.
      gin_files: As for `train`.
      gin_params: As for `train`. Here or in the files, `sweep.*` gives the space.
      parallel: How many runs train at a time.
      dry_run: Whether only to check everything, and to print the first run's plan.

    Returns:
      'metric', the name of the 'best' trial, and 'trials'. Each has its 'name', its 'bindings' as
      gin text, its mean score on 'val' or else its 'failure', and the folders of its 'runs'.
    """
    _check_range("--parallel", parallel, 1, _MAX_PROCESSES)
    inputs = _inputs(data_dir, unlabeled, gin_files, gin_params)
    with _console() as console:
        return sweeping.run(Path(run_dir), inputs, parallel, dry_run, console)


def profile(
    run_dir: PathLike,
    data_dir: Paths = None,
    *,
    unlabeled: Paths = (),
    gin_files: Paths = (),
    gin_params: GinParams = (),
    round: Optional[str] = None,
) -> None:
    """Says what limits a round's speed, and which setting to change.

    Args:
      run_dir: Gets a trace of one step, in profile/.
      data_dir: As for `train`.
      unlabeled: As for `train`.
      gin_files: As for `train`.
      gin_params: As for `train`.
      round: The one to time. None takes the longest.
    """
    run, inputs = RunDir(Path(run_dir)), _inputs(data_dir, unlabeled, gin_files, gin_params)
    with _console() as console:
        config = inputs.load_config(warn=console.warn)
        errors.check_choice("--round", round, [plan.name for plan in planner.all_plans()])
        run.check_usable(inputs.data_paths())
        teachers = outside_teachers.find(planner.all_plans(), run)
        request = Request(inputs, config, run, teachers=teachers)
        workload = kinds.of_config(config).prepare(request, console)
        plans = planner.all_plans(workload.facts())
        plan = max(plans, key=lambda plan: (plan.name == round, not plan.control_of, plan.steps))
        runtime.keep_freed_memory()
        plan.runtime.size_thread_pools()
        _, batch = workload.describe(plan)
        console.say(f"Round {plan.name}, batches of {batch}, on {plan.runtime.device()}:")
        timed = workload.profile(plan, _SECONDS_PER_MEASUREMENT)
        profiling.show(timed, plan, console)
        trace = run.profile / f"{plan.name}_trace.json"
        RunOutputs(run.profile, console.warn).write_text(trace, timed.trace)
        console.say(f"Open {trace} in chrome://tracing or Perfetto for every op.")


class _Warnings(Reporter):
    """Logs even plain messages as warnings, for a caller who has asked for no output."""

    say = Reporter.warn


@contextlib.contextmanager
def _console() -> Iterator[Console]:
    """Begins a command that may run a model, and so tries the GPU first."""
    gpu_trial.run_once()
    console = Console(sys.stdout)
    try:
        yield console
    finally:
        console.end_progress()


def _inputs(data_dir: Paths, unlabeled: Paths, gin_files: Paths, gin_params: GinParams) -> Inputs:
    gin_names = [os.fspath(name) for name in _as_list(gin_files)]
    return Inputs(_paths(data_dir), _paths(unlabeled), gin_names, inputs.as_lines(gin_params))


def _model(path: PathLike, round: Optional[str], precision: str = precisions.AUTO) -> models.Choice:
    errors.check_choice("--precision", precision, precisions.CHOICES)
    return models.Choice(Path(path), round, precision)


def _optional_model(path: Optional[PathLike], round: Optional[str]) -> Optional[models.Choice]:
    if round and not path:
        raise errors.InputError("--round chooses within --model. Give that, or leave it out.")
    return _model(path, round) if path else None


def _check_range(flag: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise errors.InputError(f"{flag} must be from {low} to {high}, not {value}.")


def _check_output_dir(output_dir: Path, inputs: Sequence[Path]) -> None:
    files.check_writable_folder(output_dir, "--output_dir")
    files.check_outside(output_dir, inputs, "--output_dir")  # It would later be read with them.


def _path(path: Optional[PathLike]) -> Optional[Path]:
    return None if path is None else Path(path)


def _paths(one_or_several: Paths) -> List[Path]:
    return [Path(path) for path in _as_list(one_or_several)]


def _as_list(one_or_several: Any) -> List[Any]:
    if isinstance(one_or_several, (str, os.PathLike)):
        return [one_or_several]
    return list(one_or_several or ())
