"""A panoptic teacher and student, their export and their predictions."""

import csv
import json

import numpy as np
import prelabeled
import pytest
from helpers import Run, cli, events, params, random_dinov2_folder, read_json

from naive_student.base.compat import tf
from naive_student.estimators.inference import onnx_export
from naive_student.experiments.planning.runtime import Runtime
from naive_student.input_fns.media import images, tiles

ROUNDS = """
experiment.rounds = ['first', 'student']
Round.task = @Panoptic()
Round.steps = 150
evaluation.every = 75
checkpoints.every = 75
image_summaries.samples = ['synthetic_00_0']
student/Round.teacher = 'first'
student/Round.warm_start_from = 'first'
labeling.scales = (1.0, 1.5)
"""


@pytest.fixture(scope="module")
def trained(once, scenes):
    return Run(
        once("panoptic", lambda path: Run(path, scenes, ROUNDS).train().ok()), scenes, ROUNDS
    )


def test_a_panoptic_run_chooses_by_pq_and_teaches_instances(trained):
    for row in trained.results()["rounds"]:
        measured = max(metrics["pq"] for metrics in trained.evaluations(row["name"]).values())
        assert row["metrics"]["val"]["pq"] == pytest.approx(measured, abs=1e-3)
        assert row["metrics"]["test"]["pq"] > 0.2
        assert {"sq", "rq", "pq_things", "pq_stuff", "ap", "miou"} < set(row["metrics"]["test"])
    numbers = [
        images.read_labels(path)
        for path in (trained.round("student") / "pseudo_instances").rglob("*.png")
    ]
    assert len(numbers) == 12
    assert np.max(numbers) > 1
    assert any(
        value.HasField("image")
        for event in events(trained.round() / "eval_val")
        for value in event.summary.value
    )


def test_the_export_holds_the_grouping_and_evaluate_repeats_the_results(
    trained, scenes, monkeypatch
):
    results = trained.results()
    expected = next(row for row in results["rounds"] if row["name"] == results["exported_round"])[
        "metrics"
    ]["test"]
    metrics = json.loads(
        cli("evaluate", f"--model={trained.path}/export", f"--data_dir={scenes}", "--json").ok()
    )
    assert [metrics["pq"], metrics["ap"]] == pytest.approx(
        [expected["pq"], expected["ap"]], abs=1e-3
    )
    (export,) = (trained.path / "export").iterdir()
    batch = np.array([images.read(path) for path in sorted((scenes / "test/images").iterdir())])
    with tf.Session(graph=tf.Graph()) as session:
        signature = tf.saved_model.load(session, ["serve"], str(export)).signature_def[
            "serving_default"
        ]
        assert set(signature.outputs) == {"labels", "instances", "confidence"}
        served = session.run(
            signature.outputs["instances"].name, {signature.inputs["image"].name: batch}
        )
    predictor = Runtime().load_model(export)
    np.testing.assert_array_equal(
        served, [predictor.predict(image)["instances"] for image in batch]
    )

    monkeypatch.setattr(tiles, "MAX_PIXELS", 100_000)
    numbers = predictor.predict(np.concatenate([*batch] * 4, axis=1))["instances"]
    assert set(numbers[:, :1216].flat) & set(numbers[:, 1344:].flat) == {0}, "far apart"
    assert np.unique(numbers).tolist() == list(range(numbers.max() + 1))


def test_onnx_runtime_gives_the_saved_models_instances(trained, scenes, tmp_path):
    assert_same_instances_in_onnx(trained.path, scenes, tmp_path)


@pytest.mark.slow
def test_the_recipes_first_round_runs_on_the_fast_engine_and_in_onnx(scenes, tmp_path):
    bindings = params(
        "experiment.rounds = ['quick']",
        f"DINOv2.weights = '{random_dinov2_folder(tmp_path / 'dino')}'",
        "experiment.step_scale = 0.3",
        "runtime.engine = 'openvino'",
    )
    places = f"--data_dir={scenes}", f"--run_dir={tmp_path}/run"
    cli("train", "--gin_file=panoptic.gin", *places, *bindings).ok()
    assert_same_instances_in_onnx(tmp_path / "run", scenes, tmp_path / "export")
    checks = read_json(tmp_path / "run/export/1/assets.extra/model.json")["precisions"]
    assert checks["fp32"]["passed"]


def assert_same_instances_in_onnx(run, scenes, folder):
    cli("export", f"--model={run}", f"--output_dir={folder}", "--format=onnx").ok()
    in_onnx = onnx_export.load(folder / onnx_export.FILE, threads=1)
    predictor = Runtime().load_model(folder, "fp32")
    photos = [images.read(path) for path in sorted((scenes / "test/images").iterdir())]
    most = 0
    for photo in [*photos, images.resize(photos[0], (101, 77))]:
        converted, expected = in_onnx(photo), predictor.predict(photo)
        assert np.mean(converted["instances"] == expected["instances"]) > 0.999
        assert np.mean(converted["labels"] == expected["labels"]) > 0.999
        assert np.abs(converted["confidence"] - expected["confidence"]).mean() < 1e-3
        most = max(most, converted["instances"].max())
    assert most > 1


def test_predictions_in_coco_format_read_back_unchanged(trained, scenes, tmp_path):
    cli(
        "predict",
        f"--model={trained.path}",
        f"--input={scenes}/test/images",
        f"--output_dir={tmp_path}",
    ).ok()
    annotations = read_json(tmp_path / "coco/panoptic.json")["annotations"]
    assert len(annotations) == 10
    assert all(
        sum(segment["area"] for segment in entry["segments_info"]) <= 48 * 64
        for entry in annotations
    )
    flags = f"--model={trained.path}", f"--data_dir={tmp_path}/coco", "--split=all", "--json"
    metrics = json.loads(cli("evaluate", *flags, "--gin_param=dataset.prelabels='keep'").ok())
    assert [metrics[name] for name in ("images", "pq", "pq_things", "ap", "miou")] == [
        10,
        1,
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("data_format", prelabeled.FORMATS)
def test_a_labelling_tools_folder_keeps_the_instances(trained, scenes, tmp_path, data_format):
    model, out = f"--model={trained.path}", tmp_path / "out"
    words = f"--input={scenes}/test/images", f"--output_dir={out}", f"--format={data_format}"
    cli("predict", model, *words).ok()
    confirmed = "--gin_param=dataset.prelabels='keep'"
    outcome = cli("evaluate", model, f"--data_dir={out}", "--json", confirmed)
    scores = json.loads(outcome.ok())
    assert "nobody has touched: 10 of 10" in outcome.err
    assert scores["accuracy"] >= 0.98 and scores["rq"] > 0.99 and scores["pq_things"] > 0.85
    rows = list(csv.DictReader((out / "areas.csv").read_text().splitlines()))
    assert sum(int(row[key]) for row in rows for key in row if key.endswith(" instances")) > 10


def test_its_report_fits_any_screen(trained, chromium):
    shown = chromium.read_whole(trained.path / "report.html")
    assert "test PQ" in shown and "Each class's test" in shown
