"""How a run's time and memory grow with its unlabelled frames, and whether the input keeps up.

Each run reads a synthetic video of 96x128 frames with an empty cache, labels every frame with the
tiny network, and trains a student on them. Then the pipeline alone feeds the default recipe's
student from 2,000 files of 360x480, and is compared with the bare ResNet-18 step.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Dict, Iterator

import numpy as np
import peak

from naive_student.base import serialization
from naive_student.base.compat import tf
from naive_student.estimators.training import updates
from naive_student.experiments.planning import config, planner
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.loading import batches, pipeline
from naive_student.input_fns.media import cache, encoding, images

SIZE = (96, 128)
INPUT_SIZE = (360, 480)
RECIPE = """
include 'tiny.gin'
experiment.rounds = ['teacher', 'student']
teacher/Round.steps = 100
student/Round.steps = 100
unlabeled.max_frames = None
labeling.flip = False
runtime.threads = 1
"""


def write_video(path: Path, count: int) -> None:
    """Shifts each of 200 scenes a little further every time round, so that no frame repeats."""
    scenes = [image for seed in range(50) for image, _ in synthetic.clip(90_000 + seed, 4, SIZE)]
    with encoding.writing(path, SIZE, fps=2) as add_frame:
        for number in range(count):
            add_frame(np.roll(scenes[number % len(scenes)], number // len(scenes), axis=1))


def cpu_seconds() -> float:
    """Returns the processor time of all ended child processes."""
    return os.times().children_user + os.times().children_system


def measure_run(folder: Path, count: int) -> Dict[str, float]:
    write_video(folder / f"{count}.mp4", count)
    os.environ["NAIVE_STUDENT_CACHE"] = str(folder / f"cache_{count}")
    run = RunDir(folder / f"run_{count}")
    flags = [
        f"--data_dir={folder / 'data'}",
        f"--unlabeled={folder}/{count}.mp4",
        f"--run_dir={run.path}",
    ]
    started, worked = time.monotonic(), cpu_seconds()
    most = max(peak.megabytes(["train", *flags, f"--gin_param={RECIPE}"], period=0.1))
    seconds, worked = time.monotonic() - started, cpu_seconds() - worked
    frames = len(serialization.read(run.data, records.Data).unlabeled)
    return {
        "frames": frames,
        "seconds": round(seconds),
        "cpu_seconds": round(worked),
        "peak_megabytes": round(most),
    }


def per_second(session: tf.Session, op: tf.Operation, count: int) -> float:
    for _ in range(3):
        session.run(op)
    started = time.monotonic()
    for _ in range(count):
        session.run(op)
    return count / (time.monotonic() - started)


def frames_on_disk(folder: Path, count: int) -> Iterator[records.Record]:
    """Yields frames as a run stores them. Each has files of its own, too many to stay decoded."""
    for number, (image, label) in enumerate(synthetic.clip(0, 20, INPUT_SIZE)):
        paths = folder / f"{number}.jpg", folder / f"{number}.png"
        cache.write_pixels(paths[0], image)
        images.write_labels(paths[1], label.classes, synthetic.CLASSES)
        pixels = records.count_pixels(label.classes, len(synthetic.CLASSES))
        for copy in range(count // 20):
            image_path, label_path = (
                shutil.copy(path, folder / f"{copy}_{path.name}") for path in paths
            )
            yield records.Record(
                f"{copy}_{number}", str(image_path), INPUT_SIZE, "", str(label_path), pixels
            )


def measure_input(folder: Path) -> Dict[str, float]:
    config.load(["self_training.gin"])
    plan, pseudo = planner.plan("student"), list(frames_on_disk(folder, 2000))
    data = records.Data(synthetic.CLASSES, INPUT_SIZE[0], True, train=pseudo[::100], val=())
    source = batches.TrainBatches(data, pseudo, plan.round.batch_counts, plan.augment, 0, plan.name)
    with tf.Graph().as_default(), tf.Session(config=plan.runtime.session_config()) as session:
        dataset = pipeline.train_input(
            source, 0, 10_000, lambda step: step, plan.runtime.input_threads
        )()
        features, labels = tf.data.make_one_shot_iterator(dataset).get_next()
        tf.train.create_global_step()
        model, batch = plan.model(data), source(0)
        outputs = model.outputs(
            tf.placeholder_with_default(batch["image"], batch["image"].shape), training=True
        )
        losses = model.task.losses(outputs, tf.constant(batch["labels"]), model.domain)
        step = updates.build([updates.Update(lambda: losses)], plan.optimizer, 1000).op
        session.run(tf.global_variables_initializer())
        consumed = source.batch_size * per_second(session, step, 15)
        delivered = source.batch_size * per_second(
            session, tf.group(features["image"], labels), 500
        )
    return {"crops_per_second": round(delivered, 1), "step_crops_per_second": round(consumed, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs=2, default=[2_000, 20_000])
    counts = parser.parse_args().frames
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        synthetic.write(folder / "data", unlabeled=0, scored=4, size=SIZE)
        small, large = (measure_run(folder, count) for count in counts)
        rates = measure_input(folder / "input")
    ratios = {f"{key}_ratio": round(large[key] / small[key], 2) for key in small}
    ratios["input_vs_step"] = round(rates["crops_per_second"] / rates["step_crops_per_second"], 1)
    print(json.dumps({"small": small, "large": large, **rates, **ratios}))


if __name__ == "__main__":
    main()
