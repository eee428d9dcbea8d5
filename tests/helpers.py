"""Ways to run the product and to read what it wrote."""

import contextlib
import io
import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import safetensors.numpy
from PIL import Image

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.networks.dinov2 import Size
from naive_student.estimators.networks.resnet import ResNet
from naive_student.estimators.training import checkpoints
from naive_student.experiments.cli import flags, main
from naive_student.experiments.console import Console
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.runs.runner import Runner
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import cache
from naive_student.input_fns.preparation import prepare

TESTS = Path(__file__).absolute().parent
ROOT = TESTS.parent
COMMAND = [sys.executable, "-m", "naive_student"]
AWKWARD = ["<script>alert(1)</script>", "=1+1"]

# One round of the smallest network, with `faults.Faulty` as its task.
SMALL = """
import faults
experiment.rounds = ['first']
Round.task = @Faulty()
Round.steps = 20
Round.batch_size = 4
Network.backbone = @Tiny()
Tiny.width = 8
Tiny.stages = 2
FPN.width = 8
augment.crop_size = 32
optimizer.learning_rate = 0.02
evaluation.every = 10
checkpoints.every = 5
runtime.threads = 1
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def ok(self):
        assert self.status == 0, self.out + self.err
        return self.out

    def refused(self, *parts, status=2):
        assert self.status == status, self.out + self.err
        assert "Traceback" not in self.err
        for part in parts:
            assert str(part) in self.err
        return self.err


def cli(*words):
    """Runs a command in this process. Its stages still get their own."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main.main([str(word) for word in words])
    return Outcome(status, out.getvalue(), err.getvalue())


def planned(*words):
    """Does what a `train` command does before it trains. Unlike --dry_run, it times no step."""
    values, out = flags.parse("train", [str(word) for word in words[1:]]), io.StringIO()
    data_dir, unlabeled = ([*map(Path, values.get(name, ()))] for name in ("data_dir", "unlabeled"))
    inputs = Inputs(data_dir, unlabeled, values.get("gin_file", ()), values.get("gin_param", ()))
    previous = values.get("previous_run") and Path(values["previous_run"])
    try:
        run, workers = RunDir(Path(values["run_dir"])), values.get("workers", 1)
        runner = Runner(run, inputs, Console(out), workers, previous)
        runner.check(is_dry_run=True)
        runner.show_plan()
    except errors.Error as error:
        return Outcome(error.exit_status, out.getvalue(), error.text)
    return Outcome(0, out.getvalue(), "")


def params(*bindings):
    return [f"--gin_param={binding}" for binding in bindings]


class Run:
    """A `train` command on the small recipe, and its run directory."""

    def __init__(self, path, data_dir, *bindings):
        self.path, self.data_dir, self.bindings = path, data_dir, bindings

    def words(self, *bindings):
        places = f"--data_dir={self.data_dir}", f"--run_dir={self.path}"
        recipe = "--gin_file=supervised.gin", *params(SMALL, "image_summaries.worst = 0")
        return ["train", *places, *recipe, *params(*self.bindings, *bindings)]

    def train(self, *bindings):
        return cli(*self.words(*bindings))

    def plan(self, *bindings):
        return planned(*self.words(*bindings))

    def start(self, *bindings):
        return start(*self.words(*bindings))

    def round(self, name="first"):
        return self.path / "rounds" / name

    def results(self):
        return read_json(self.path / "results.json")

    def history(self, name="first"):
        return read_json(self.round(name) / "history.json")

    def evaluations(self, name="first"):
        return {entry["step"]: entry["metrics"] for entry in self.history(name)["evaluations"]}

    def digest(self, name="first"):
        checkpoints.read(self.round(name) / "best.ckpt")
        return checkpoints.digest(self.round(name) / "best.ckpt")

    def batches(self, name="first", node=None):
        """Returns (step, digest of the batch) for every step taken, by any attempt."""
        lines = (
            (self.round(name) / (f"log_{node}.txt" if node else "log.txt")).read_text().splitlines()
        )
        return [
            (int(line.split()[1]), line.split()[2]) for line in lines if line.startswith("batch ")
        ]


def start(*words, prefix=(), command=COMMAND):
    return subprocess.Popen(
        [*prefix, *command, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell has its background jobs ignore Ctrl-C, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def stages_of(pid=None):
    """Returns the stages' processes of a command, which are the children of its fork server."""
    return [stage for server in psutil.Process(pid).children() for stage in server.children()]


def finish(process):
    out, err = process.communicate(timeout=900)  # Only against a hang.
    return Outcome(process.returncode, out, err)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def read_json(path):
    return json.loads(path.read_text())


def snapshot(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def events(folder):
    written = [
        event for path in folder.glob("events.*") for event in tf.train.summary_iterator(str(path))
    ]
    return sorted(written, key=lambda event: event.wall_time)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def noise(seed, size=(24, 32)):
    """Returns a picture that is like no other seed's."""
    coarse = np.random.RandomState(seed).randint(0, 256, (6, 8, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC))


def plain_data(root, classes="ground\nsky\ntree\n", train=3, val=2, mask=None):
    """Writes the plain layout, with images named like train0 and val1."""
    root.mkdir(parents=True, exist_ok=True)
    (root / "classes.txt").write_text(classes)
    if mask is None:
        mask = np.repeat(np.arange(3, dtype=np.uint8), 8)[:, None].repeat(32, 1)
    for offset, split, count in ((0, "train", train), (1000, "val", val)):
        for number in range(count):
            save(
                root / split / "images" / f"{split}{number}.png",
                noise(offset + number, mask.shape[:2]),
            )
            save(root / split / "labels" / f"{split}{number}.png", mask)
    return root


def prepared(root, *sources):
    findings = Findings()
    return prepare.prepare(root, sources, findings).data, findings


def labels_of(record):
    return cache.read_labels(Path(record.label))


def random_resnet_file(path, depth):
    """Writes random weights under timm's names, so that no test of a recipe needs a download."""
    with tf.Graph().as_default():
        ResNet(depth)(tf.zeros([1, 32, 32, 3]), training=False)
        shapes = {variable.op.name: variable.shape.as_list() for variable in tf.global_variables()}
    random, tensors = np.random.RandomState(0), {}
    kinds = {
        "gamma": "weight",
        "beta": "bias",
        "moving_mean": "running_mean",
        "moving_variance": "running_var",
    }
    for name, shape in shapes.items():
        scope, _, kind = name.replace("/", ".").rpartition(".")
        if kind == "kernel":
            value = random.normal(0, np.prod(shape[:3]) ** -0.5, shape).transpose(3, 2, 0, 1)
            key = scope.replace("downsample", "downsample.0") + ".weight"
        else:
            value = random.uniform(0.4, 0.6, shape)
            key = (
                scope.replace("conv", "bn").replace("downsample", "downsample.1")
                + f".{kinds[kind]}"
            )
        tensors[key] = np.ascontiguousarray(value, np.float32)
    safetensors.numpy.save_file(tensors, str(path))
    return path


def random_dinov2_folder(folder):
    """Writes a very small DINOv2 with random weights, under the hub's names."""
    width, shapes = 16, {"layernorm.weight": [16], "layernorm.bias": [16]}
    for name, shape in {
        "cls_token": [1, 1, width],
        "mask_token": [1, width],
        "position_embeddings": [1, 10, width],
        "patch_embeddings.projection.weight": [width, 3, 4, 4],
        "patch_embeddings.projection.bias": [width],
    }.items():
        shapes[f"embeddings.{name}"] = shape
    dense = [f"attention.attention.{part}" for part in ("query", "key", "value")]
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for layer in (*dense, "attention.output.dense", "mlp.fc1", "mlp.fc2", "norm1", "norm2"):
            shapes[f"{block}.{layer}.weight"] = [width] * (1 if "norm" in layer else 2)
            shapes[f"{block}.{layer}.bias"] = [width]
        shapes.update({f"{block}.layer_scale{n}.lambda1": [width] for n in (1, 2)})
    random = np.random.RandomState(0)
    tensors = {
        name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()
    }
    folder.mkdir()
    safetensors.numpy.save_file(tensors, str(folder / "model.safetensors"))
    size = Size(width, 2, 2, mlp_ratio=1, patch_size=4, image_size=12)
    (folder / "config.json").write_text(json.dumps(size._asdict()))
    return folder


def peak_megabytes():
    """This process's peak memory, on Linux. `getrusage` would count its parent's too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
