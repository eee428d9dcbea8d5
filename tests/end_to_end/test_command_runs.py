"""`predict`, `evaluate` and `export`, and the SavedModel in plain TensorFlow."""

import dataclasses
import json
import os
import pty
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import (
    COMMAND,
    Run,
    cli,
    finish,
    noise,
    params,
    read_json,
    save,
    snapshot,
    start,
    wait_until,
)
from PIL import Image

from naive_student.estimators.tasks.semantic import Semantic
from naive_student.estimators.training import checkpoints
from naive_student.experiments.planning.runtime import Runtime
from naive_student.input_fns.media import encoding, images, tiles, video

PLAIN_TENSORFLOW = """
import sys, pathlib, numpy as np, tensorflow.compat.v1 as tf
from PIL import Image
paths = sorted(pathlib.Path(sys.argv[2]).iterdir())
with tf.Session(graph=tf.Graph()) as session:
    signatures = tf.saved_model.load(session, ['serve'], sys.argv[1]).signature_def
    def run(name, key, value):
        signature = signatures[name]
        fetches = {k: v.name for k, v in signature.outputs.items()}
        outputs = session.run(fetches, {signature.inputs[key].name: value})
        return {f'{name}_{k}': v for k, v in outputs.items()}
    np.savez(
        sys.argv[3],
        **run('serving_default', 'image', [np.asarray(Image.open(path)) for path in paths]),
        **run('encoded', 'image_bytes', [path.read_bytes() for path in paths]),
    )
assert not any(name.startswith('naive_student') for name in sys.modules)
"""


def serve(export, folder, tmp_path):
    subprocess.check_call(
        [sys.executable, "-c", PLAIN_TENSORFLOW, export, folder, tmp_path / "served.npz"]
    )
    return np.load(tmp_path / "served.npz")


def predict(model, source, output, *flags):
    return cli("predict", f"--model={model}", f"--input={source}", f"--output_dir={output}", *flags)


def stack(folder):
    return np.array([images.read_labels(path) for path in sorted(folder.iterdir())])


def test_plain_tensorflow_gives_predicts_labels_and_the_miou_in_the_results(
    undisturbed, scenes, tmp_path
):
    served = serve(undisturbed.path / "export/1", scenes / "test/images", tmp_path)
    labels, confidence = served["serving_default_labels"], served["serving_default_confidence"]
    assert (labels.dtype, labels.shape, confidence.shape) == (np.int32, (10, 48, 64), (10, 48, 64))
    assert 1 / 7 <= confidence.min() < confidence.max() <= 1
    predict(undisturbed.path, scenes / "test/images", tmp_path / "out").ok()
    np.testing.assert_array_equal(stack(tmp_path / "out/labels"), labels)
    np.testing.assert_array_equal(served["encoded_labels"], labels)
    truth = stack(scenes / "test/labels")
    iou = [
        ((truth == c) & (labels == c)).sum() / ((truth == c) | (labels == c)).sum()
        for c in np.unique(truth)
    ]
    assert np.mean(iou) == pytest.approx(
        undisturbed.results()["rounds"][0]["metrics"]["test"]["miou"], abs=1e-6
    )


def test_an_export_scales_large_jpegs_inside_the_graph(undisturbed, scenes, tmp_path):
    small = images.read(scenes / "test/images/synthetic_00_0.png")
    save(tmp_path / "in/large.jpg", images.resize(small, (193, 255)), quality=90)
    cli("export", f"--model={undisturbed.path}", f"--output_dir={tmp_path}/model").ok()
    served = serve(tmp_path / "model", tmp_path / "in", tmp_path)
    np.testing.assert_array_equal(
        served["encoded_confidence"], served["serving_default_confidence"]
    )
    shrunk = images.resize(images.read(tmp_path / "in/large.jpg"), (48, 64))
    at_working_size = Runtime().load_model(tmp_path / "model").predict(shrunk)["labels"]
    assert served["encoded_labels"].shape == (1, 193, 255)
    assert (
        np.mean(images.resize_labels(served["encoded_labels"][0], (48, 64)) == at_working_size)
        > 0.9
    )
    assert read_json(tmp_path / "model/assets.extra/model.json")["classes"][0]["name"] == "sky"


def test_predict_mirrors_folders_keeps_sizes_and_turns_photos(undisturbed, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 8
    source = tmp_path / "in [1]"
    save(source / "a/x.png", noise(1, (50, 31)))
    save(source / "b/x.png", np.rot90(noise(1, (50, 31)), -1), exif=exif)
    save(source / "dot.jpg", noise(2, (1, 1))[..., 0])
    (source / "broken.png").write_bytes(b"junk")
    for _ in range(2):
        outcome = predict(undisturbed.path / "export", source, source / "out")
        outcome.refused("broken.png")
        assert "3 of 4 files" in outcome.out
    for kind in ("labels", "overlays"):
        assert sorted(map(str, snapshot(source / "out" / kind))) == [
            "a/x.png",
            "b/x.png",
            "dot.png",
        ]
    assert (source / "out/labels/a/x.png").read_bytes() == (
        source / "out/labels/b/x.png"
    ).read_bytes()
    with Image.open(source / "out/labels/a/x.png") as labels:
        assert (labels.mode, labels.size) == ("P", (31, 50))


def test_predict_turns_a_video_into_an_overlay_video(undisturbed, tmp_path):
    with encoding.writing(tmp_path / "clip.mp4", (48, 64), 10) as add_frame:
        for seed in range(20):
            add_frame(noise(seed, (48, 64)))
    for flags, count in (((), 20), (("--fps=2", "--frame_labels"), 4)):
        predict(undisturbed.path, tmp_path / "clip.mp4", tmp_path / "out", *flags).ok()
        info = video.probe(tmp_path / "out/overlays/clip.mp4")
        assert info.seconds == pytest.approx(2, abs=0.1)
        assert np.shape(list(video.frames(tmp_path / "out/overlays/clip.mp4", info))) == (
            count,
            48,
            64,
            3,
        )
        assert (tmp_path / "out/labels").exists() == bool(flags)
    assert stack(tmp_path / "out/labels/clip").shape == (4, 48, 64)


def test_outputs_never_overwrite_what_is_not_ours(undisturbed, scenes, tmp_path):
    shutil.copytree(scenes / "train", tmp_path / "train")
    before = snapshot(tmp_path)
    predict(undisturbed.path, tmp_path / "train/images", tmp_path / "train").refused(
        "could be overwritten"
    )
    cli("export", f"--model={undisturbed.path}", f"--output_dir={tmp_path}").refused(
        "holds other things"
    )
    assert snapshot(tmp_path) == before


def test_another_tools_predictions_json_does_not_open_a_folder_to_predict(
    undisturbed, scenes, tmp_path
):
    shutil.copytree(scenes / "train", tmp_path / "train")
    (tmp_path / "train/predictions.json").write_text('[{"bbox": [1, 2, 3, 4]}]')
    before = snapshot(tmp_path)
    outcome = predict(undisturbed.path, tmp_path / "train/images", tmp_path / "train")
    outcome.refused("predictions.json", "is not replaced")
    assert snapshot(tmp_path) == before


def test_a_second_predict_keeps_corrected_masks_and_writes_the_rest(undisturbed, scenes, tmp_path):
    predict(undisturbed.path, scenes / "val/images", tmp_path).ok()
    corrected, deleted, *_ = sorted((tmp_path / "labels").iterdir())
    save(corrected, np.zeros((48, 64), np.uint8))
    deleted.unlink()
    outcome = predict(undisturbed.path, scenes / "val/images", tmp_path)
    outcome.refused(corrected, "has been edited")
    assert "9 of 10 files" in outcome.out
    assert not images.read_labels(corrected).any()
    assert deleted.exists()


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("export --model={run}", "assets.extra/model_card.md"),
        ("report --run_dir={run}", "report.html"),
        ("check --data_dir={data}", "contact_sheet.png"),
    ],
)
def test_a_command_replaces_its_own_file_until_it_is_edited(words, name, undisturbed, tmp_path):
    words = words.format(run=undisturbed.path, data=undisturbed.data_dir).split()
    for _ in range(2):
        cli(*words, f"--output_dir={tmp_path}").ok()
    (tmp_path / name).write_text("mine")
    before = snapshot(tmp_path)
    cli(*words, f"--output_dir={tmp_path}").refused(tmp_path / name, "has been edited")
    assert snapshot(tmp_path) == before


def test_train_keeps_what_was_edited_in_its_run(finished):
    names = "config.gin", "report.html", "export/1/assets.extra/model_card.md", "export/7/notes.txt"
    (finished.path / "export/7").mkdir()
    for name in names:
        (finished.path / name).write_text(f"my {name}")
    assert finished.train().ok().count("It is kept as") == len(names)
    for name in names:
        assert (finished.path / "kept" / name).read_text() == f"my {name}"
    assert "It is kept as" not in finished.train().ok()


def test_tiles_leave_no_seams_and_predicting_adds_no_op(undisturbed, monkeypatch):
    predictor = Runtime().load_model(undisturbed.path / "export/1")
    count = len(predictor.engine.session.graph.get_operations())
    predictor.metadata = dataclasses.replace(predictor.metadata, working_size=None)
    strip = np.tile(noise(0, (48, 64)), (1, 64, 1))
    whole = predictor.predict(strip)["labels"]
    monkeypatch.setattr(tiles, "MAX_PIXELS", 100_000)
    assert len(tiles.cover(strip.shape)) == 4
    assert np.mean(predictor.predict(strip)["labels"] == whole) > 0.9999
    assert len(predictor.engine.session.graph.get_operations()) == count


def test_flipped_and_scaled_labelling_commutes_with_a_flip(undisturbed, scenes):
    predictor = Runtime().load_model(undisturbed.path / "export/1")
    image = images.read(scenes / "val/images/synthetic_00_0.png")

    def label(pixels, scales, flip):
        return predictor.predict_from_views(pixels, Semantic(), scales, flip)["labels"]

    np.testing.assert_array_equal(label(image, [1.0], False), predictor.predict(image)["labels"])
    straight, mirrored = (label(x, [0.7, 1.0, 1.5], True) for x in (image, image[:, ::-1]))
    np.testing.assert_array_equal(straight, mirrored[:, ::-1])
    assert (straight != label(image, [1.0], True)).any()


def test_evaluate_repeats_the_results_and_matches_classes_by_name(undisturbed, scenes, tmp_path):
    def evaluate(root, *flags):
        return cli("evaluate", f"--model={undisturbed.path}", f"--data_dir={root}", *flags)

    expected = undisturbed.results()["rounds"][0]["metrics"]["test"]
    shutil.copytree(scenes, tmp_path / "data")
    lines = (scenes / "classes.txt").read_text().replace("car", "auto").splitlines()
    (tmp_path / "data/classes.txt").write_text("\n".join(reversed(lines)))
    evaluate(tmp_path / "data").refused("the class 'auto'")
    metrics = json.loads(
        evaluate(tmp_path / "data", "--json", *params("dataset.rename = {'auto': 'car'}")).ok()
    )
    assert metrics["images"] == 10
    assert metrics["iou"] == pytest.approx(expected["iou"], abs=1e-4)
    assert f"miou {100 * expected['miou']:.1f}" in evaluate(scenes, "--round=first").ok()
    evaluate(scenes, "--round=frist").refused("Did you mean 'first'?")


def test_an_unfinished_run_has_no_model(unfinished, scenes):
    cli("evaluate", f"--model={unfinished.path}", f"--data_dir={scenes}").refused(
        "no finished round"
    )


@pytest.mark.slow
def test_watch_scores_each_checkpoint_of_two_runs_once_and_ends_with_them(
    finished, scenes, tmp_path, inject
):
    live = Run(tmp_path / "live", scenes, "optimizer.average_decay = 0.5")
    pause = inject("first.pause_train.12")
    training = live.start()
    wait_until(pause.with_name("paused").exists)
    assert checkpoints.saved_steps(live.round()) == [5, 10]
    (live.round() / "model.ckpt-7.index").write_bytes(b"half written")
    flags = (
        "evaluate",
        "--watch",
        "--cpu",
        "--json",
        f"--run_dir={finished.path}",
        f"--run_dir={live.path}",
    )
    watcher = start(*flags)
    ledger = live.round() / "watch/val.json"
    wait_until(lambda: ledger.exists() and len(read_json(ledger)["scores"]) == 2)
    assert watcher.poll() is None
    pause.unlink()
    finish(training).ok()
    scores = json.loads(finish(watcher).ok())["scores"]
    keys = [(entry["run"], entry["step"]) for entry in scores]
    assert len(set(keys)) == len(keys)
    for run in (finished, live):
        step = run.results()["rounds"][0]["best_step"]
        metrics = scores[keys.index((str(run.path), step))]["metrics"]
        assert metrics["miou"] == pytest.approx(run.evaluations()[step]["miou"], abs=1e-4)
    assert json.loads(finish(start(*flags)).ok())["scores"] == []


@pytest.mark.slow
def test_a_terminal_gets_bars_and_a_pipe_gets_plain_lines_without_tensorflows_noise(unfinished):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, *unfinished.words()], stdout=theirs, env={**os.environ, "TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
        while True:
            shown += terminal.read(4096)
    assert process.wait() == 0
    assert "first: training" in shown.decode()
    assert "━" in shown.decode()
    piped = finish(unfinished.start())
    assert piped.err == ""
    assert "\x1b" not in piped.ok()
    assert "naive-student predict --model=" in piped.out
