"""ONNX, the checks that exporting makes, and the model card."""

import json
import shutil
from pathlib import Path

import kills
import numpy as np
import onnx
import pytest
import random_models
from helpers import cli, noise, read_json, snapshot
from servers import encoded

import naive_student
from naive_student.base import files
from naive_student.estimators.inference import engines, export, onnx_export
from naive_student.estimators.training import checkpoints


def agreement(folder, size):
    image = noise(3, size)
    ours = naive_student.load(folder).predict(image)
    theirs = onnx_export.load(folder / "model.onnx", 1)(image)
    assert set(theirs) == set(ours)
    assert np.abs(ours["confidence"] - theirs["confidence"]).max() < 2e-3
    return np.mean(ours["labels"] == theirs["labels"])


def test_onnx_agrees_at_any_size_and_comes_with_a_card(awkward, tmp_path):
    out = cli(
        "export", f"--model={awkward.path}", f"--output_dir={tmp_path}/a", "--format=onnx"
    ).ok()
    for kind in ("SavedModel", "ONNX model"):
        assert f"The {kind} agrees with the checkpoint" in out
    assert (
        min(agreement(tmp_path / "a", size) for size in ((48, 64), (37, 29), (301, 203))) >= 0.999
    )
    card = (tmp_path / "a/assets.extra/model_card.md").read_text()
    miou = awkward.results()["rounds"][1]["metrics"]["test"]["miou"]
    assert f"| {100 * miou:.1f} |" in card
    assert r"\<script\>alert(1)\</script\>" in card
    assert card == (awkward.path / "export/2/assets.extra/model_card.md").read_text()
    out = cli("export", f"--model={tmp_path}/a", f"--output_dir={tmp_path}/b", "--format=onnx").ok()
    assert "agrees with the SavedModel" in out


def test_a_second_export_keeps_the_onnx_model_and_keeps_it_true(awkward, tmp_path):
    words, path = (
        ("export", f"--model={awkward.path}", f"--output_dir={tmp_path}"),
        tmp_path / "model.onnx",
    )
    cli(*words, "--format=onnx", "--size=37x53").ok()
    before = snapshot(tmp_path)
    assert "model.onnx is of the same model, and stays" in cli(*words).ok()
    assert snapshot(tmp_path) == before
    assert "a SavedModel and model.onnx" in cli(*words, "--round=first").ok()
    assert path.read_bytes() != before[Path(path.name)] and agreement(tmp_path, (37, 53)) >= 0.999
    assert onnx_export.fixed_size(path) == (37, 53)
    path.write_text("quantised")
    before = snapshot(tmp_path)
    cli(*words).refused(path, "has been edited")
    assert snapshot(tmp_path) == before


def test_a_killed_export_is_never_taken_for_whole_and_runs_again(once, tmp_path):
    models, out = [random_models.get(once, seed=seed) for seed in (0, 1)], tmp_path / "out"
    for step in range(6):
        words = "export", f"--model={models[step % 2]}", f"--output_dir={out}"
        kills.run(out, step, *words)
        if (out / export.GRAPH_FILE).exists():
            assert export.digest(out) in map(export.digest, models)
        cli(*words).ok()
        assert export.digest(out) == export.digest(models[step % 2])


def test_onnx_for_one_size_has_no_dynamic_shape(awkward, tmp_path):
    words = "export", f"--model={awkward.path}", f"--output_dir={tmp_path}"
    cli(*words, "--size=37x53").refused("Add --format=onnx")
    for size in ("37", "0x53", "3000x3000"):
        cli(*words, "--format=onnx", f"--size={size}").refused("such as 360x480")
    cli(*words, "--format=onnx", "--size=37x53").ok()
    assert agreement(tmp_path, (37, 53)) >= 0.999
    graph = onnx.load(str(tmp_path / "model.onnx")).graph
    assert [side.dim_value for side in graph.input[0].type.tensor_type.shape.dim] == [1, 37, 53, 3]
    assert "Shape" not in {node.op_type for node in graph.node}


def test_the_graph_batches_its_scores_and_refuses_a_huge_image(undisturbed):
    engine = engines.TensorFlowEngine(undisturbed.round() / "saved_model")
    batch = {"image": np.stack([noise(0), noise(1)])}
    assert list(engine.signatures["batch_scores"].inputs) == ["image"]
    np.testing.assert_equal(
        engine.run("batch_scores", batch), engine.run("scores", {**batch, "scale": 1})
    )
    blank = np.zeros((7100, 7100), np.uint8)
    for signature, inputs in (
        ("scores", {**batch, "scale": 300}),
        ("serving_default", {"image": np.zeros((1, *blank.shape, 3), np.uint8)}),
        ("encoded", {"image_bytes": [encoded(blank > 0)]}),
        ("encoded", {"image_bytes": [encoded(blank, "JPEG")]}),
    ):
        with pytest.raises(engines.InvalidInput, match="over 50,000,000 pixels"):
            engine.run(signature, inputs)
    for image_format in ("PNG", "JPEG"):
        outputs = engine.run("encoded", {"image_bytes": [encoded(noise(0), image_format)]})
        assert outputs["labels"].shape == (1, 24, 32)


def test_an_export_that_differs_from_its_checkpoint_is_not_written(finished, tmp_path):
    weights = checkpoints.read(finished.round() / "best.ckpt")
    weights["heads/classes/bias"] = weights["heads/classes/bias"][::-1] * 100
    checkpoints.write(finished.round() / "best.ckpt", weights)
    outcome = cli("export", f"--model={finished.path}", f"--output_dir={tmp_path}/out")
    outcome.refused("nothing is written", status=1)
    assert not (tmp_path / "out").exists()


def test_what_cannot_be_converted_is_refused_at_the_start(undisturbed, tmp_path):
    folder = shutil.copytree(undisturbed.round() / "saved_model", tmp_path / "model")
    words = "export", f"--model={folder}", f"--output_dir={tmp_path}/out", "--format=onnx"
    graph = (folder / export.GRAPH_FILE).read_bytes()
    (folder / export.GRAPH_FILE).write_bytes(graph.replace(b"\x12\x04Relu", b"\x12\x04Zeta"))
    export.seal(folder)
    cli(*words).refused("the ops Zeta cannot be converted")
    card = read_json(folder / export.METADATA_FILE)
    files.write_text(folder / export.METADATA_FILE, json.dumps({**card, "task": "panoptic"}))
    cli(*words).refused("a panoptic model that an earlier release trained cannot be converted")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("content", [b"", b"half written", b"\x08\x01\x12\xff"])
def test_a_damaged_graph_is_named(content, undisturbed, tmp_path):
    folder = shutil.copytree(undisturbed.round() / "saved_model", tmp_path / "model")
    (folder / "saved_model.pb").write_bytes(content)
    cli("export", f"--model={folder}", f"--output_dir={tmp_path}/out").refused("is damaged")
