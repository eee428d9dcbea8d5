"""Benchmarks a user's own Estimator: the examples, the loop's speed, and a sweep's memory.

python benchmarks/own_estimator.py [examples] [speed] [sweep]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Dict, List

import launch
import numpy as np
import sweep

from naive_student.base.compat import tf

HERE = Path(__file__).absolute().parent
EXAMPLES = {
    "distillation": ["train"],
    "gan": ["train"],
    "q_network": ["train"],
    "actor_critic": ["train", "--workers=2"],
    "lstm": ["sweep"],
}
SMALL_MODEL = f"--gin_file={HERE / 'small_model.gin'}"
REPEATS = 3


def run_example(name: str, folder: Path) -> None:
    flags = (
        f"--gin_file={HERE.parent / 'examples' / name}.gin",
        f"--run_dir={folder}",
        launch.ONE_THREAD,
    )
    subprocess.run(
        [*launch.COMMAND, *EXAMPLES[name], *flags], check=True, stdout=subprocess.DEVNULL
    )


def scores_on_test(run: Path) -> Dict[str, Dict[str, float]]:
    """Returns each round's metrics on the test input."""
    rounds = json.loads((run / "results.json").read_text())["rounds"]
    return {row["name"]: row["metrics"]["test"] for row in rounds}


def step_milliseconds(run: Path) -> List[float]:
    """Returns a step's time in the first and in the last quarter of the round `main`.

    Each is the lower quartile between points of the loss curve, which leaves out saves and
    evaluations, and most of what other programs cost.
    """
    points = sorted(
        (event.step, event.wall_time)
        for path in (run / "rounds/main").glob("events.*")
        for event in tf.train.summary_iterator(str(path))
        if any(value.tag == "loss" for value in event.summary.value)
    )
    steps, seconds = np.diff(points, axis=0).T
    quarters = np.array_split(1000 * seconds[steps > 0] / steps[steps > 0], 4)
    return [round(float(np.percentile(quarters[index], 25)), 2) for index in (0, -1)]


def examples(scratch: Path) -> Dict[str, Any]:
    figures: Dict[str, Any] = {}
    for name in EXAMPLES:
        run_example(name, scratch / name)
        if name == "lstm":
            figures[name] = (scratch / name / "results.csv").read_text().splitlines()
        else:
            figures[name] = scores_on_test(scratch / name)
        if name in ("q_network", "actor_critic"):
            figures[name]["ms_a_step"] = step_milliseconds(scratch / name)
    return figures


def speed(scratch: Path) -> Dict[str, Any]:
    """Has both loops take turns of 50 steps, with the same model, input and evaluations."""
    rates: Dict[str, List[Dict[str, float]]] = {"stock": [], "ours": []}
    for repeat in range(REPEATS):
        stock, ours = scratch / f"stock_{repeat}", scratch / f"ours_{repeat}"
        pipes = [f"{stock}.pipe", f"{ours}.pipe"]
        for pipe in pipes:
            os.mkfifo(pipe)
        our_flags = f"--run_dir={ours}", f"--gin_param=small_model.model_fn.pipes = {pipes[::-1]}"
        quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        # Ours has the first turn, by when the stock loop, which starts sooner, is waiting.
        with open(pipes[1], "r+b", buffering=0) as first_turn, subprocess.Popen(
            [sys.executable, HERE / "small_model.py", stock, *pipes], **quiet
        ):
            first_turn.write(b".")
            subprocess.run(
                [*launch.COMMAND, "train", SMALL_MODEL, launch.ONE_THREAD, *our_flags],
                check=True,
                **quiet,
            )
        for name, model_dir in (("stock", stock), ("ours", ours / "rounds/main")):
            rates[name].append(json.loads((model_dir / "rate.json").read_text()))
    figures = {}
    for clock in ("wall", "processor"):
        stock_rates, our_rates = ([rate[clock] for rate in rates[name]] for name in rates)
        ratios = np.divide(our_rates, stock_rates).round(2).tolist()
        figures[clock] = {
            "stock": round(statistics.median(stock_rates)),
            "ours": round(statistics.median(our_rates)),
            "ratios": ratios,
        }
    return figures


def sweep_memory(scratch: Path) -> Dict[int, int]:
    """Returns the parent's megabytes, by trial."""
    bindings = (
        "Round.steps = 10\nevaluation.every = 10\nsweep.method = 'tpe'\nsweep.trials = 20\n"
        "sweep.space = {'small_model.model_fn.learning_rate': (1e-3, 1e-1, 'log')}"
    )
    flags = (
        SMALL_MODEL,
        f"--run_dir={scratch / 'sweep'}",
        f"--gin_param={bindings}",
        launch.ONE_THREAD,
    )
    megabytes = sweep.follow([*launch.COMMAND, "sweep", *flags], scratch / "sweep", until=20)
    assert len(sweep.finished(scratch / "sweep")) == 20
    return {trial: round(megabytes[trial]) for trial in (2, 10, 19)}


def main() -> None:
    parts = {"examples": examples, "speed": speed, "sweep": sweep_memory}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps({name: parts[name](Path(scratch))}, indent=1), flush=True)


if __name__ == "__main__":
    main()
