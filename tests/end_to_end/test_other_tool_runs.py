"""What we write, as other tools read it, and what they send, as they send it."""

import csv
import json
import os
import subprocess

import numpy as np
import onnx
import prelabeled
import pytest
import random_models
import yaml
from helpers import COMMAND, ROOT, cli, noise, plain_data, save
from own_runs import inspect
from PIL import Image, ImageOps
from servers import encoded

from naive_student.base import gpu_trial
from naive_student.base.compat import cpu_session, tf
from naive_student.estimators.inference import engines, image_bytes
from naive_student.experiments.serving import rest
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.readers import registry
from naive_student.input_fns.writers.by_format import WRITERS

NAMES = [f"frame {number}" for number in range(6)]
LOAD_IN_ULTRALYTICS = """
import json, sys
from ultralytics.data import YOLODataset, utils
data = utils.check_det_dataset(sys.argv[1])
sets = [YOLODataset(data[split], data=data, task="segment").labels for split in ("train", "val")]
print(json.dumps([[(one["im_file"], len(one["segments"])) for one in each] for each in sets]))
"""


@pytest.fixture
def yolo(tmp_path):
    classes = prelabeled.classes("background", "ring", "box")
    return prelabeled.write(
        tmp_path / "a", "yolo", classes, dict.fromkeys(NAMES, prelabeled.scene())
    )


def test_yolo_lists_each_image_once_and_we_read_them_all_as_train(yolo):
    content = yaml.safe_load((yolo / "data.yaml").read_text())
    train, val = ((yolo / content[split]).read_text().splitlines() for split in ("train", "val"))
    assert [*train, *val] == [f"./images/{name}.png" for name in NAMES] and len(val) == 2
    for name in NAMES:
        (yolo / f"labels/{name}.txt").write_text("0 0.1 0.1 0.9 0.1 0.5 0.9\n")
    splits = registry.read(yolo, DatasetOptions(), Findings()).splits
    assert {name: len(samples) for name, samples in splits.items()} == {"train": len(NAMES)}


@pytest.mark.slow
def test_ultralytics_loads_it(yolo):
    python = ROOT / ".venv-yolo/bin/python"
    if not python.exists():
        pytest.skip("`make test-all` installs Ultralytics")
    environment = {**os.environ, "YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": str(yolo.parent)}
    command = [python, "-c", LOAD_IN_ULTRALYTICS, yolo / "data.yaml"]
    train, val = json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])
    assert [*train, *val] == [[f"{yolo}/images/{name}.png", 4] for name in NAMES] and val


def test_the_hints_leave_out_no_step():
    assert all("labels" in WRITERS[name].HOW_TO_OPEN for name in ("cvat", "coco", "yolo"))
    assert "labeling_config.xml" in WRITERS["label_studio"].HOW_TO_OPEN


def test_onnx_names_its_classes_and_its_axes(once, tmp_path):
    cli(
        "export", f"--model={random_models.get(once)}", f"--output_dir={tmp_path}", "--format=onnx"
    ).ok()
    model = onnx.load(str(tmp_path / "model.onnx"))
    properties = {entry.key: entry.value for entry in model.metadata_props}
    assert json.loads(properties["classes"]) == ["ground", "sky", "tree"]
    for tensor in (*model.graph.input, *model.graph.output):
        axes = [axis.dim_param for axis in tensor.type.tensor_type.shape.dim]
        assert axes[:3] == ["batch", "height", "width"]


def test_the_graph_turns_a_photo_as_pillow_does(tmp_path):
    with tf.Graph().as_default(), cpu_session() as session:
        content = tf.placeholder(tf.string, [])
        upright, as_stored = (image_bytes.decode(content, turns) for turns in (True, False))
        for orientation in range(10):
            for suffix, order in (("jpg", "<"), ("jpg", ">"), ("png", ">")):
                exif = Image.Exif()
                exif.endian, exif[0x010F], exif[0x0112] = order, "A camera", orientation
                path = save(tmp_path / f"a.{suffix}", noise(0), exif=exif.tobytes())
                ours, plain = session.run([upright, as_stored], {content: path.read_bytes()})
                assert np.array_equal(ours, ImageOps.exif_transpose(Image.open(path))), orientation
                assert np.array_equal(plain, Image.open(path))
        assert np.array_equal(session.run(upright, {content: encoded(noise(0))}), noise(0))


def test_extra_inputs_are_ignored_in_columns_and_refused_in_rows(once):
    signatures = engines.TensorFlowEngine(random_models.get(once)).signatures
    given = {"image": [1], "other": [2]}

    def ask(**body):
        return rest.predict(signatures, lambda _, inputs, rows: inputs, json.dumps(body).encode())

    assert ask(inputs=given) == {"outputs": [1]}
    with pytest.raises(rest.BadRequest, match="each by its name"):
        ask(instances=[given])


def test_a_spec_for_a_tpu_is_told_its_conversion():
    def model_fn(features, labels, mode):
        return tf.estimator.tpu.TPUEstimatorSpec(mode, loss=tf.zeros([]), train_op=tf.no_op())

    assert "Return its .as_estimator_spec()." in inspect(model_fn=model_fn).problem


def test_a_folder_with_no_splits_is_scored_whole(once, tmp_path):
    data = plain_data(tmp_path / "data", train=3, val=0)
    words = f"--model={random_models.get(once)}", f"--data_dir={data}", "--json"
    scores = json.loads(cli("evaluate", *words).ok())
    assert (scores["split"], scores["images"]) == ("all", 3)


@pytest.mark.slow
def test_names_are_kept_in_the_c_locale(once, tmp_path):
    save(tmp_path / "in/größe 猫.png", noise(0))
    model = random_models.get(once, names=("straße", "sky", "tree"))
    words = f"--model={model}", f"--input={tmp_path}/in", f"--output_dir={tmp_path}/out"
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0"}
    subprocess.check_call([*COMMAND, "predict", *words], env=environment)
    with open(tmp_path / "out/areas.csv", newline="", encoding="utf-8-sig") as stream:
        titles, row = csv.reader(stream)
    assert (titles[1], row[0]) == ("straße", "größe 猫.png")


def test_a_gpu_that_fails_its_trial_is_hidden_and_a_success_is_remembered(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-1, 550\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_CACHE_MAXSIZE"):
        monkeypatch.setenv(name, "0")
    said = []
    for _ in range(2):
        gpu_trial.run(f"print(1, file=open({str(tmp_path / 'tried')!r}, 'a'))", said.append)
    assert ((tmp_path / "tried").read_text(), said) == ("1\n", [])
    gpu_trial.run("raise SystemExit('no kernel image is available')", said.append)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
    assert "the CPU is used. It says: no kernel image" in said[0]
