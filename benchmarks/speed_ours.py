"""Our contenders in speed.py. Each answers a line on standard input with a turn's seconds."""

import dataclasses
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable

from naive_student.base.compat import tf
from naive_student.estimators import estimator as estimators
from naive_student.estimators.inference import engines, export, onnx_export, openvino_graph
from naive_student.estimators.inference.precisions import OpenVinoEngine
from naive_student.estimators.inference.predictor import Predictor
from naive_student.estimators.networks import hub, layers
from naive_student.estimators.tasks.model import Model
from naive_student.estimators.training import warm_start
from naive_student.experiments.planning import config, planner
from naive_student.experiments.rounds.images import timing, training_setup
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
    function = dataclasses.replace(training_setup.build_model_fn(plan, data), hooks=hooks)
    input()
    started = time.perf_counter()
    estimators.build(function, folder, plan.runtime.session_config()).train(
        timing.input_fn(plan, data)
    )


def weights_of(model: Model) -> dict:
    """A frozen backbone's real weights, and initial ones for all else."""
    with tf.Graph().as_default(), tf.Session() as session:
        model.head_only().outputs(tf.zeros([1, 64, 64, 3]), training=False)
        session.run(tf.global_variables_initializer())
        weights = session.run({variable.op.name: variable for variable in tf.global_variables()})
    # A decision's time grows with its borders. Left random, these would put a quarter of the
    # pixels on one. Without them it is 2%, as for a model trained on CamVid.
    weights.update({name: 0 * value for name, value in weights.items() if "/own/" in name})
    backbone = model.network.backbone
    if backbone.frozen_stride():
        source = backbone.pretrained()
        weights.update(warm_start.read(backbone, hub.find(source) or hub.download(source)))
    return weights


def bare_step(plan: planner.Plan, data: records.Data, folder: Path, is_plain: bool) -> Callable:
    if is_plain:
        layers.same_convolution = lambda x, kernel: tf.nn.conv2d(x, kernel, [1] * 4, "SAME")
        layers.zero_pad = lambda x, width: tf.pad(x, [[0, 0], [width] * 2, [width] * 2, [0, 0]])
    tf.train.create_global_step()
    features, labels = tf.data.make_one_shot_iterator(timing.input_fn(plan, data)()).get_next()
    step = training_setup.build_model_fn(plan, data)(
        features, labels, "train", tf.estimator.RunConfig(str(folder))
    )
    session = tf.Session(config=None if is_plain else plan.runtime.session_config())
    session.run(tf.global_variables_initializer())
    batch = [*features.values(), labels]
    fixed = dict(zip(batch, session.run(batch)))
    return lambda: session.run(step.train_op, fixed)


def inference(
    plan: planner.Plan, data: records.Data, folder: Path, work: str, arithmetic: str, trained: list
) -> Callable:
    if trained:
        folder, image = Path(trained[0]), images.resize(images.read(Path(trained[1])), SIZE)
    else:
        image, model = images.read(Path(data.train[0].image)), plan.model(data)
        export.write(folder, model, weights_of(model), {}, for_fast_engine=True)
    if work == "onnx":
        onnx_export.write(folder, folder / onnx_export.FILE)
        predict = onnx_export.load(folder / onnx_export.FILE, plan.runtime.thread_count)
        return lambda: predict(image)
    if arithmetic == "fp32":
        engine = engines.TensorFlowEngine(folder, plan.runtime.session_config())
    else:
        precision = openvino_graph.precisions()[0 if arithmetic == "auto" else -1]
        engine = OpenVinoEngine(folder, precision, plan.runtime.session_config())
    if work == "features":
        return lambda: engine.run("features", {"image": image[None], "scale": 1.0})
    predictor = Predictor(export.Metadata.load(folder), engine)
    return lambda: predictor.predict(image, labels_only=work == "labels")


def main(kind: str, steps: int, threads: int, folder: Path, trained: list) -> None:
    network, work, arithmetic = f"{kind}:".split(":")[:3]
    recipe, name = ("self_training", "student") if network == "resnet" else ("default", network)
    config.load([f"{recipe}.gin"], [f"runtime.threads = {threads}"])
    plan, data = planner.plan(name), scenes(folder / "data")
    if work != "plain":
        plan.runtime.size_thread_pools()
    if work == "loop":
        loop(plan, data, folder / "model", steps)
    elif work in ("step", "plain"):
        take_turns(bare_step(plan, data, folder, work == "plain"), steps)
    else:
        take_turns(inference(plan, data, folder / "export", work, arithmetic, trained), steps)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(name), sys.argv[4:])
