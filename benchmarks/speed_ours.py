"""Our contenders in speed.py. Each answers a line on standard input with a turn's seconds."""

import dataclasses
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable

from naive_student.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.inference import export, onnx_export
from naive_student.estimators.networks import convolution
from naive_student.experiments.evaluation import profiling
from naive_student.experiments.planning import config, planner
from naive_student.hooks import progress, saver
from naive_student.input_fns import records, spec
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.media import images

SIZE = 360, 480
CLASSES = [spec.Class(str(number), (0, 0, 0)) for number in range(11)]


def take_turns(run: Callable, steps: int) -> None:
    for _ in sys.stdin:
        started = time.perf_counter()
        for _ in range(steps):
            run()
        print(time.perf_counter() - started, flush=True)


def scenes(folder: Path) -> records.Data:
    synthetic.write(folder, labeled=8, unlabeled=0, scored=1, size=SIZE)
    train = []
    for image in sorted(folder.glob("train/images/*")):
        label = folder / "train/labels" / f"{image.stem}.png"
        pixels = records.count_pixels(images.read_labels(label), len(CLASSES))
        train.append(records.Record(image.stem, str(image), SIZE, "", str(label), pixels))
    return records.Data(CLASSES, SIZE[0], True, train, ())


def loop(plan: planner.Plan, data: records.Data, folder: Path, steps: int) -> None:
    """The Estimator, with a student's input and the hooks of a real round."""

    def between_turns(count: int) -> None:
        nonlocal started
        if count % steps == 0:
            print(time.perf_counter() - started, flush=True)
            input()
            started = time.perf_counter()

    hooks = [
        progress.StepTimeHook(lambda _: None),
        saver.SafeSaverHook(folder, plan.checkpoints.every, plan.steps, plan.steps),
        progress.CallbackHook(between_turns),
    ]
    function = dataclasses.replace(profiling.model_fn_without_teacher(plan, data), hooks=hooks)
    input()
    started = time.perf_counter()
    estimators.build(function, folder, plan.runtime.session_config()).train(
        profiling.input_fn(plan, data)
    )


def main(kind: str, steps: int, threads: int, folder: Path) -> None:
    config.load(["self_training.gin"], [f"runtime.threads = {threads}"])
    plan, data = planner.plan("student"), scenes(folder / "data")
    if kind == "loop":
        return loop(plan, data, folder / "model", steps)
    if kind == "plain":
        convolution.same = lambda x, kernel: tf.nn.conv2d(x, kernel, [1] * 4, "SAME")
        convolution.pad = lambda x, width: tf.pad(x, [[0, 0], [width] * 2, [width] * 2, [0, 0]])
    tf.train.create_global_step()
    features, labels = tf.data.make_one_shot_iterator(profiling.input_fn(plan, data)()).get_next()
    step = profiling.model_fn_without_teacher(plan, data)(
        features, labels, "train", tf.estimator.RunConfig(str(folder))
    )
    session = tf.Session(config=None if kind == "plain" else plan.runtime.session_config())
    session.run(tf.global_variables_initializer())
    if kind in ("step", "plain"):
        batch = [features["image"], labels]
        fixed = dict(zip(batch, session.run(batch)))
        return take_turns(lambda: session.run(step.train_op, fixed), steps)
    weights = session.run({variable.op.name: variable for variable in tf.global_variables()})
    export.write(folder / "export", plan.model(data), weights, {})
    if kind == "onnx":
        onnx_export.write(folder / "export", folder / onnx_export.FILE)
        predict = onnx_export.load(folder / onnx_export.FILE, threads)
    else:
        predict = plan.runtime.load_model(folder / "export").predict
    image = images.read(Path(data.train[0].image))
    return take_turns(lambda: predict(image), steps)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(name))
