"""The public Python names, the examples that use them, and `profile`."""

import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, cli, finish, noise, params, read_json, save, start, wait_until

import naive_student as ns
from naive_student.estimators.training import checkpoints
from naive_student.experiments import api


def test_train_and_load(finished, capsys):
    words = finished.words()
    bindings = [word.partition("=")[2] for word in words if word.startswith("--gin_param")]
    results = ns.train(
        finished.path, finished.data_dir, gin_files="supervised.gin", gin_params=bindings
    )
    assert results == finished.results()
    assert "already done" in capsys.readouterr().out
    model = ns.load(finished.path)
    assert model.predict(noise(0))["labels"].shape == (24, 32)
    assert model.classes[0].name in results["rounds"][0]["metrics"]["val"]["iou"]
    with pytest.raises(ns.InputError, match="uint8 RGB"):
        model.predict(noise(0) / 255)


def test_a_reader_of_ones_own(tmp_path):
    class Threshold(ns.Label):
        def __init__(self, path):
            self.path = path

        def key(self):
            return "the left quarter"

        def load(self, size):
            return ns.Annotation(np.int32(np.indices(size)[1] < size[1] // 4))

    def read(root):
        samples = tuple(ns.Sample(path.stem, path, Threshold(path)) for path in root.iterdir())
        return ns.DatasetSpec(
            (ns.Class("a", (0, 0, 0)), ns.Class("b", (9, 9, 9))), {"train": samples}
        )

    ns.register_reader("mine", read)
    for number in range(5):
        save(tmp_path / f"{number}.png", noise(number))
    out = cli("check", f"--data_dir={tmp_path}", "--json", *params("dataset.format = 'mine'")).ok()
    assert json.loads(out)["splits"]["train"]["pixels"] == {"a": 4 * 24 * 24, "b": 4 * 24 * 8}


@pytest.mark.slow
def test_the_example_task_trains_resumes_and_exports(scenes, tmp_path):
    words = "train", f"--gin_file={ROOT}/examples/edges.gin", f"--run_dir={tmp_path}/run"
    words += (
        f"--data_dir={scenes}",
        *params("experiment.step_scale = 0.3", "Tiny.stages = 2", "runtime.threads = 1"),
    )
    process = start(*words)
    wait_until(
        lambda: any(checkpoints.saved_steps(tmp_path / "run/rounds/teacher")) or process.poll()
    )
    os.kill(process.pid, signal.SIGTERM)
    finish(process).refused("To resume", status=1)
    assert "resuming at step" in cli(*words).ok()
    score = read_json(tmp_path / "run/results.json")["rounds"][0]["metrics"]["test"]["f1"]
    assert score > 0.3
    model, data = f"--model={tmp_path}/run", f"--data_dir={scenes}"
    assert json.loads(cli("evaluate", model, data, "--json").ok())["f1"] == pytest.approx(
        score, abs=1e-3
    )
    assert "agrees with the checkpoint" in cli("export", model, f"--output_dir={tmp_path}/out").ok()
    assert set(np.unique(ns.load(tmp_path / "out").predict(noise(0))["labels"])) <= {0, 1}
    cli("evaluate", f"--model={tmp_path}/out", data).refused("plug-in task 'edges'")


def test_the_hooks_on_a_plain_estimator(tmp_path):
    def example(*words):
        script = [sys.executable, ROOT / "examples/plain_estimator.py", tmp_path, *words]
        return subprocess.check_output(script, text=True, stderr=subprocess.DEVNULL)

    assert example("100").split() == ["global_step", "100.0", "slope", "3.0", "offset", "1.0"]
    out = example("200", "1e30")
    assert "loss is not finite" in out
    assert "global_step 100.0\nslope 3.0" in out


def test_profile_measures_and_leaves_the_folder_fit_for_a_run(run, monkeypatch):
    monkeypatch.setattr(api, "_SECONDS_PER_MEASUREMENT", 0.1)
    out = cli("profile", *run.words()[1:]).ok()
    assert len(re.findall(r"(input alone|step alone|both) +[\d.]+ +[\d.]+", out)) == 3
    assert "Conv2D" in out
    assert "Verdict: the " in out
    trace = read_json(run.path / "profile/first_trace.json")["traceEvents"]
    assert any(event["name"] in ("Conv2D", "_MklNativeConv2D") for event in trace)
    run.plan().ok()


def test_predict_and_suggest_return_what_they_have_written(undisturbed, scenes, tmp_path):
    photos = tmp_path / "photos"
    for number in range(10):
        save(photos / f"{number}.png", noise(number))
    answer = ns.predict(undisturbed.path, photos, tmp_path / "out")
    assert (answer["predicted"], answer["skipped"]) == (10, 0)
    assert ns.predict(undisturbed.path, photos, tmp_path / "out")["skipped"] == 10
    chosen = ns.suggest(photos, 2, tmp_path / "next", model=undisturbed.path)
    assert chosen == read_json(tmp_path / "next/suggestions.json")
    assert len(chosen["frames"]) == 2
    with pytest.raises(ns.InputError, match="--count must be"):
        ns.suggest(photos, 0, tmp_path / "none")
