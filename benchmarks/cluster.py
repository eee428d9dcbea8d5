"""Labelling and training with one and with two workers, of one core each.

ResNet-18 with the FPN trains on batches of 8 crops of 160x160, and labels synthetic frames of
360x480 with their mirror images. Rates leave out the start of the processes, and the stages'
seconds include it. The last line is JSON.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Dict, Sequence

import launch

from naive_student.base.compat import tf
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.experiments.store.stage_records import LabelRecord
from naive_student.input_fns.datasets import synthetic

WARM_UP = 5
RECIPE = """
include 'supervised.gin'
Round.warm_start_from = None
teacher/Round.steps = 35
augment.crop_size = 160
evaluation.every = 1000
image_summaries.worst = 0
"""
STUDENT = """
experiment.rounds = ['teacher', 'student']
student/Round.teacher = 'teacher'
student/Round.steps = 1
student/Network.backbone = @Tiny()
"""


def train(data: Path, run: RunDir, workers: int, flags: Sequence[str]) -> None:
    cores = sorted(os.sched_getaffinity(0))[:workers]
    words = ["train", f"--data_dir={data}", f"--run_dir={run.path}", f"--workers={workers}"]
    subprocess.run(
        [*launch.COMMAND, *words, f"--gin_file={data}.gin", *flags],
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        stdout=subprocess.DEVNULL,
        check=True,
    )


def steps_per_second(folder: RoundDir) -> float:
    (path,) = folder.path.glob("events.*")
    events = [event for event in tf.train.summary_iterator(str(path)) if event.summary.value]
    first, *_, last = (event for event in events if event.step >= WARM_UP)
    return (last.step - first.step) / (last.wall_time - first.wall_time)


def labelling(folder: RoundDir) -> Dict[str, float]:
    times = sorted(path.stat().st_mtime for path in folder.pseudo_labels.rglob("*.png"))
    rate = (len(times) - 1 - WARM_UP) / (times[-1] - times[WARM_UP])
    seconds = folder.read_record(LabelRecord).seconds
    return {"frames": len(times), "per_second": round(rate, 2), "seconds": round(seconds, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=34, help="Of six frames each.")
    clips = parser.parse_args().clips
    with tempfile.TemporaryDirectory() as name:
        os.environ["NAIVE_STUDENT_CACHE"] = f"{name}/cache"
        data, steps, labelled = Path(name, "data"), {}, {}
        synthetic.write(data, labeled=4, unlabeled=clips, scored=1, size=(360, 480))
        Path(f"{data}.gin").write_text(RECIPE)
        for mode in ("alone", "all_reduce", "ps_sync", "ps_async"):
            run, together = RunDir(Path(name, mode)), mode != "alone"
            train(data, run, 1 + together, [f"--gin_file={mode}.gin"] * together)
            steps[mode] = steps_per_second(run.round("teacher"))
        for workers in (1, 2):
            run = RunDir(Path(shutil.copytree(Path(name, "alone"), Path(name, str(workers)))))
            train(data, run, workers, [f"--gin_param={STUDENT}"])
            labelled[workers] = labelling(run.round("student"))
    summary = {
        "labelling": labelled,
        "labelling_ratio": round(labelled[2]["per_second"] / labelled[1]["per_second"], 2),
        "steps_per_second": {mode: round(rate, 2) for mode, rate in steps.items()},
        "training_ratio": {mode: round(rate / steps["alone"], 2) for mode, rate in steps.items()},
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
