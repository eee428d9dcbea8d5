"""What the default precision gains over `--precision=fp32` in time, and loses in mIoU.

The whole `predict` command takes turns at each, on a folder of images: its start, its files and its
overlays all count. `evaluate` then scores each on the test split. The last line is JSON.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Dict, Sequence

import launch

from naive_student.estimators.inference import openvino_graph

PRECISIONS = "auto", "fp32"


def run(*words: str) -> bytes:
    return subprocess.check_output([*launch.COMMAND, *words])


def predict_seconds(model_flags: Sequence[str], images: Path, turns: int) -> Dict[str, float]:
    seconds = dict.fromkeys(PRECISIONS, 0.0)
    for precision in PRECISIONS * turns:
        with tempfile.TemporaryDirectory() as output_dir:
            flags = [f"--input={images}", f"--output_dir={output_dir}", f"--precision={precision}"]
            started = time.perf_counter()
            run("predict", *model_flags, *flags)
            seconds[precision] += (time.perf_counter() - started) / turns
    return seconds


def miou_on_test(model_flags: Sequence[str], data: Path, precision: str) -> float:
    flags = [f"--data_dir={data}", f"--precision={precision}", "--json"]
    return round(100 * json.loads(run("evaluate", *model_flags, *flags))["miou"], 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="A run, or an export.")
    parser.add_argument("data", type=Path, help="A data set with a test split.")
    parser.add_argument("--round", help="Default: the run's choice.")
    parser.add_argument("--images", type=Path, help="Default: the data set's test/images/.")
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    model_flags = [f"--model={options.model}"]
    if options.round:
        model_flags.append(f"--round={options.round}")
    images = options.images or options.data / "test/images"
    seconds = predict_seconds(model_flags, images, options.turns)
    figures = {
        "fastest_precision_here": openvino_graph.precisions()[0],
        "predict_vs_fp32": round(seconds["fp32"] / seconds["auto"], 2),
        "seconds": {precision: round(value, 1) for precision, value in seconds.items()},
        "miou": {each: miou_on_test(model_flags, options.data, each) for each in PRECISIONS},
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
