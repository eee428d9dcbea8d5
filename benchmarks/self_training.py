"""Benchmarks the teacher-student loop on a user's own Estimator.

python benchmarks/self_training.py [gains] [speed] [memory] [large_teacher] [sweep]
"""

import contextlib
import csv
import itertools
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, List, Sequence

import launch
import psutil
import student_model

from naive_student.base.compat import tf

HERE = Path(__file__).absolute().parent
RELEASE = "1f3f2ea"
REPEATS = 3
MODEL = """
import student_model
Workload.model_fn = @student_model.model_fn
Workload.train_input_fn = @student_model.train_input_fn
Workload.eval_input_fn = @student_model.eval_input_fn
experiment.rounds = ['teacher', 'student']
student/Round.teacher = 'teacher'
Round.batch_size = 32
Round.steps = 2000
evaluation.every = 100000
"""
STORED = "Workload.unlabeled_input_fn = @student_model.unlabeled_input_fn"
IN_GRAPH = "student/student_model.model_fn.asks_teacher = True"


def words(command: str, run: Path, *bindings: str) -> List[str]:
    flags = [f"--gin_param={binding}" for binding in (MODEL, *bindings)]
    return [*launch.COMMAND, command, f"--run_dir={run}", launch.ONE_THREAD, *flags]


def call(command: Sequence[str], **environment: str) -> None:
    environment = {**os.environ, **environment}
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=HERE, env=environment)


def step_ms(run: Path, name: str) -> float:
    return float((run / "rounds" / name / "step.txt").read_text())


def gains(scratch: Path) -> Dict[str, Any]:
    """Returns each round's mean test score in the two examples, over three seeds."""
    figures = {}
    for name, metric in (("digits", "accuracy"), ("ink", "miou")):
        flags = f"--gin_file=../examples/{name}.gin", "--gin_param=sweep.seeds = [0, 1, 2]"
        call([*launch.COMMAND, "sweep", f"--run_dir={scratch / name}", launch.ONE_THREAD, *flags])
        rows = csv.DictReader((scratch / name / "results.csv").read_text().splitlines())
        figures[name] = {row["round"]: float(row[f"test_{metric}_mean"]) for row in rows}
    return figures


def stock_predict_seconds(run: Path, units: int) -> float:
    """Like the label stage's time, it includes building the graph and loading the weights."""

    def model_fn(features: Any, mode: str) -> Any:
        return student_model.model_fn(features, None, mode, {}, None, units)

    threads = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config = tf.estimator.RunConfig(str(run / "stock"), session_config=threads)
    started, weights = time.perf_counter(), str(run / "rounds/teacher/best.ckpt")
    estimator = tf.estimator.Estimator(model_fn, config=config)
    for _ in estimator.predict(lambda: student_model.unlabeled_input_fn(), None, None, weights):
        pass
    return time.perf_counter() - started


def speed(scratch: Path) -> Dict[int, Any]:
    """By the layers' width: our rate over the stock one's, and a student's over its teacher's."""
    figures = {}
    for units in (64, 512):
        labelling, steps = [], []
        for repeat in range(REPEATS):
            run = scratch / f"{units}_{repeat}"
            call(words("train", run, STORED, f"student_model.model_fn.units = {units}"))
            seconds = json.loads((run / "rounds/student/label.json").read_text())["seconds"]
            with multiprocessing.get_context("spawn").Pool(1) as fresh:  # As a stage's is.
                stock_seconds = fresh.apply(stock_predict_seconds, (run, units))
            labelling.append(round(stock_seconds / seconds, 2))
            steps.append(round(step_ms(run, "teacher") / step_ms(run, "student"), 2))
        figures[units] = {"labelling": labelling, "step": steps, "seconds": round(seconds, 2)}
    return figures


def memory(scratch: Path) -> Dict[int, int]:
    """Returns the megabytes of the largest process at its peak, by the unlabelled rows."""
    figures = {}
    for rows in (100_000, 1_000_000):
        count = f"student_model.unlabeled_input_fn.rows = {rows}"
        command, peak = words("train", scratch / str(rows), STORED, count), 0
        parent = psutil.Popen(command, stdout=subprocess.DEVNULL, cwd=HERE)
        while parent.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes = [one.memory_info().rss for one in [parent, *parent.children(True)]]
                peak = max(peak, *sizes)
            time.sleep(0.02)
        assert parent.returncode == 0, "the command failed"
        figures[rows] = round(peak / 1e6)
    return figures


def large_teacher(scratch: Path) -> Dict[int, List[float]]:
    """With 860,000 and 85,000 parameters: the gain from stored labels, by batch size."""
    sizes = (
        "teacher/student_model.model_fn.units = 890",
        "student/student_model.model_fn.units = 256",
    )
    ratios: Dict[int, List[float]] = {32: [], 256: []}
    for size, repeat in itertools.product(ratios, range(REPEATS)):
        lengths = "teacher/Round.steps = 10", "Round.steps = 600", f"Round.batch_size = {size}"
        runs = [scratch / f"{name}_{size}_{repeat}" for name in ("stored", "in_graph")]
        for run, binding in zip(runs, (STORED, IN_GRAPH)):
            call(words("train", run, binding, *sizes, *lengths))
        ratios[size].append(round(step_ms(runs[1], "student") / step_ms(runs[0], "student"), 2))
    return ratios


def sweep(scratch: Path) -> Dict[str, float]:
    """Returns the processor seconds of a sweep of four students, here and in the last release."""
    old = scratch / "release/naive_student"
    old.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=HERE.parent)
    subprocess.run(["tar", "x", "-C", old], input=archive, check=True)
    space = "sweep.space = {'student/student_model.model_fn.rate': [1e-4, 3e-4, 1e-3, 3e-3]}"
    bindings, figures = (space, "student_model.model_fn.units = 512", "Round.steps = 4000"), {}
    for name, environment in (("release", {"PYTHONPATH": str(old.parent)}), ("now", {})):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        call(words("sweep", scratch / f"sweep_{name}", *bindings), **environment)
        figures[name] = round(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, 1)
    assert not (scratch / "sweep_release/results.md").exists(), "the release has not run"
    return {**figures, "ratio": round(figures["now"] / figures["release"], 2)}


def main() -> None:
    parts = {part.__name__: part for part in (gains, speed, memory, large_teacher, sweep)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps({name: parts[name](Path(scratch))}), flush=True)


if __name__ == "__main__":
    main()
