"""A user's own Estimator through every command."""

import base64
import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import own_model
import pytest
import werkzeug.test
from helpers import ROOT, cli, finish, read_json, start, wait_until
from own_runs import CANNED, OWN, OwnRun
from servers import ROUTE, serving

import naive_student as ns
from naive_student.estimators.training import checkpoints
from naive_student.experiments import api
from naive_student.experiments.console import Console
from naive_student.experiments.serving import app, versions
from naive_student.experiments.store import models

slow = pytest.mark.slow
TWO_ROUNDS = (
    "experiment.rounds = ['teacher', 'student']",
    "experiment.always_promote = True",
    "student/Round.teacher = 'teacher'",
    "student/Round.warm_start_from = 'teacher'",
    "student/evaluation.at_start = True",
    "Workload.params = {'note': '<script>alert(1)</script>'}",
)
NO_HANG = "runtime.stall_seconds = 60", "runtime.max_restarts = 0"
EVERY_LOSS = (
    "import own_losses",
    "Workload.model_fn = @own_losses.model_fn",
    "Workload.train_input_fn = @own_losses.input_fn",
    "Workload.metric = 'loss'",
    "evaluation.every = 20",
)
KERAS = "Workload.model_fn = @own_model.keras_fn", "Workload.metric = 'loss'"
X = own_model.table(0, 3)[0]["x"]


@pytest.fixture(scope="module")
def taught(once):
    """A finished teacher and student. Do not change it."""
    return OwnRun(once("taught", lambda path: OwnRun(path, *TWO_ROUNDS).train().ok()), *TWO_ROUNDS)


def test_rounds_results_and_the_report(taught, undisturbed, tmp_path):
    teacher, student = taught.results()["rounds"]
    assert set(teacher["metrics"]["val"]) == {"loss", "accuracy", "label/mean"}
    assert teacher["metrics"]["val"]["accuracy"] > 0.7
    assert (student["teacher"], student["warm_start_from"]) == ("teacher", "teacher")
    assert taught.evaluations("student")[0]["accuracy"] == teacher["metrics"]["val"]["accuracy"]
    assert not (taught.round("student") / "label.json").exists()
    page = (taught.path / "report.html").read_text(encoding="utf-8")
    body = page.partition("<body>")[2]
    assert all(f'"{y} against step"' in body for y in ("training mean_logit", "val accuracy"))
    assert not re.search("pixel|image|IoU|<script>", body)
    both = f"--run_dir={taught.path}", f"--run_dir={undisturbed.path}"
    cli("report", *both, f"--output_dir={tmp_path}").refused("runs of one kind")


def test_evaluate_export_and_load(taught, tmp_path):
    metrics = taught.results()["rounds"][1]["metrics"]["val"]
    scores = json.loads(cli("evaluate", f"--model={taught.path}/export", "--json").ok())
    assert scores == {**metrics, "format_version": 1, "split": "val"}
    with pytest.raises(ns.InputError, match="Bind Workload.test_input_fn"):
        ns.evaluate(taught.path, split="test")
    tested = ns.evaluate(
        taught.path, gin_params={"Workload.test_input_fn": own_model.eval_input_fn}
    )
    assert tested == {**scores, "split": "test"}

    for name in ("teacher", "student"):  # The second replaces the first.
        model = ns.load(ns.export(taught.path, tmp_path / "out", round=name))
    np.testing.assert_array_equal(
        model.predict(X)["logits"], ns.load(taught.path).predict({"x": X})["logits"]
    )
    cli("evaluate", f"--model={tmp_path}/out").refused("Give its run")
    words = f"--model={taught.path}", f"--input={tmp_path}/out", f"--output_dir={tmp_path}/labels"
    cli("predict", *words).refused("takes a file of rows")
    (tmp_path / "out/variables/variables.index").write_text("mine")
    with pytest.raises(ns.InputError, match="has been edited"):
        ns.export(taught.path, tmp_path / "out")


def test_the_server_answers_in_both_formats(taught):
    served = versions.Versions(models.Choice(taught.path), Console(sys.stdout))
    client = werkzeug.test.Client(app.App(served, "default"))
    expected = ns.load(taught.path).predict(X)
    rows = client.post(f"{ROUTE}:predict", json={"instances": X.tolist()}).json["predictions"]
    assert [row["logits"] for row in rows] == expected["logits"].tolist()
    columns = client.post(f"{ROUTE}:predict", json={"inputs": {"x": X.tolist()}}).json["outputs"]
    assert columns["class"] == expected["class"].tolist()
    for bad in ([[1, 2]], [[1, 2, 3, "4"]], [[1, 2, 3, 4], [1]], [None]):
        answer = client.post(f"{ROUTE}:predict", json={"instances": bad})
        assert answer.json == {"error": "'x' must be float32 values in the shape [any, 4]."}
    assert client.post(f"{ROUTE}:mask", data=b"x").status_code == 400
    assert "<td>logits</td><td>float32</td><td>[any, 2]</td>" in client.get("/").text
    assert "serving_default" in client.get(f"{ROUTE}/metadata").text


def test_watch_and_profile(taught, tmp_path, monkeypatch):
    shutil.copytree(taught.path, tmp_path / "run")
    scores = json.loads(cli("evaluate", "--watch", f"--run_dir={tmp_path}/run", "--json").ok())
    by_round = {row["name"]: row["metrics"]["val"] for row in taught.results()["rounds"]}
    assert {score["round"]: score["metrics"] for score in scores["scores"]} == by_round
    monkeypatch.setattr(api, "_SECONDS_PER_MEASUREMENT", 0.02)
    words = OwnRun(tmp_path / "new", *TWO_ROUNDS).words("augment.cutmix = 0.5")[1:]
    out = cli("profile", *words, "--round=student").ok()
    assert len(re.findall(r"(input alone|step alone|both) +[\d.]+ +[\d.]+", out)) == 3
    assert "Verdict: the " in out and "crops" not in out


EDITED = """
import gin, numpy as np, own_model, tensorflow.compat.v1 as tf

@gin.configurable
def model_fn(features, labels, mode, params, config):
    from edited_parts import scaling
    return own_model.model_fn({"x": scaling.SIGN * features["x"]}, labels, mode, params, config)

@gin.configurable
def eval_input_fn(params):
    seed = int(open(params["data_dir"] + "/seed.txt").read())
    return tf.data.Dataset.from_tensors(own_model.table(seed, 60))
"""
ACCEPT = "--gin_param=experiment.accept_changes = True"


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """A run whose modules and data lie in the current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    texts = {"edited.py": EDITED, "edited_parts/scaling.py": "SIGN = +1", "data/seed.txt": "1"}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    bindings = [f"Workload.{name} = @edited.{name}" for name in ("model_fn", "eval_input_fn")]
    return OwnRun(tmp_path / "run", "import edited", *bindings)


def command(*words):
    """Runs it in a process of its own, which imports the modules afresh."""
    return finish(start(*words))


@slow
def test_edited_code_data_and_settings_are_refused(edited, tmp_path):
    train = [*edited.words("augment.cutmix = 0.5"), "--data_dir=data"]
    evaluate = "evaluate", "--model=run", "--json"
    assert "it is for the image tasks" in command(*train).ok()
    score = edited.results()["rounds"][0]["metrics"]["val"]["accuracy"]
    (tmp_path / "edited.py").write_text(f"# A comment.\n{EDITED}\ndef plot():\n    pass")
    (tmp_path / "data/seed.txt").touch()
    assert json.loads(command(*evaluate).ok())["accuracy"] == score
    assert "a change" not in command(*train).ok()

    (tmp_path / "edited_parts/scaling.py").write_text("SIGN = -1")
    (tmp_path / "data/seed.txt").write_text("2")
    command(*evaluate).refused("edited_parts/scaling.py (SIGN)", "experiment.accept_changes")
    command(*train).refused("edited_parts/scaling.py (SIGN), seed.txt", "new --run_dir")
    assert json.loads(command(*evaluate, ACCEPT).ok())["accuracy"] < score - 0.3
    assert "a change in" in command(*train, ACCEPT).ok()
    assert "seed.txt" in (edited.path / "report.html").read_text(encoding="utf-8")
    changed_rate = "--gin_param=own_model.model_fn.rate = 0.1"
    command(*train, changed_rate).refused("model_fn.rate: was None, is now 0.1")
    command(*train, "--data_dir=edited_parts").refused("takes one --data_dir")


@slow
@pytest.mark.parametrize(
    "kind, name, text",
    [
        ("train", "edited_parts/scaling.py", "SIGN = -1"),
        ("train", "data/seed.txt", "2"),
        ("sweep", "edited_parts/scaling.py", "SIGN = -1"),
        ("sweep", "data/seed.txt", "2"),
    ],
)
def test_an_edit_stops_what_is_running_until_it_is_undone(kind, name, text, edited, tmp_path):
    space = ["sweep.space = {'experiment.seed': [0, 1]}"] * (kind == "sweep")
    words = (
        kind,
        *edited.words(
            "Round.steps = 1500", "checkpoints.every = 100", "evaluation.every = 1500", *space
        )[1:],
        "--data_dir=data",
    )
    original, process = (tmp_path / name).read_text(), start(*words)
    wait_until(lambda: process.poll() or list(edited.path.glob("**/model.ckpt-[1-9]*")), 400)
    (tmp_path / name).write_text(text)
    finish(process).refused("a change in", os.path.basename(name))
    assert not list(edited.path.glob("**/saved_model"))
    command(*words).refused("a change in", os.path.basename(name))
    (tmp_path / name).write_text(original)
    assert "failed" not in command(*words).ok()


@slow
def test_a_process_with_an_outdated_module_does_not_evaluate(edited, tmp_path):
    script = f"""
import naive_student as ns, edited, edited_parts.scaling
ns.check("data", gin_params={[OWN, *edited.bindings]})
open("edited_parts/scaling.py", "w").write("SIGN = -1")
ns.train("run", "data", gin_params={[OWN, *edited.bindings]})
ns.evaluate("run")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "another version of edited_parts/scaling.py (SIGN)" in done.stderr


@slow
@pytest.mark.parametrize("model", [(), (CANNED,)], ids=["batch_norm", "DNNClassifier"])
def test_kills_at_random_moments_change_no_bit(model, tmp_path):
    bindings = *model, "Round.steps = 600", "evaluation.every = 150", "checkpoints.every = 20"
    calm, killed = (OwnRun(tmp_path / name, *bindings) for name in ("calm", "killed"))
    calm.train().ok()
    chance = random.Random()
    moments = sorted(chance.sample(range(1, 550), 4))
    for step in moments:
        process, log = killed.start(), killed.round() / "log.txt"
        seen = len(log.read_text()) if log.exists() else 0

        def has_passed(log=log, seen=seen, step=step):
            steps = re.findall(r"^batch (\d+) ", log.read_text()[seen:], re.M)
            return steps and int(steps[-1]) >= step

        wait_until(lambda: process.poll() is not None or log.exists() and has_passed())  # noqa: B023
        time.sleep(chance.uniform(0, 0.03))
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        finish(process)
    killed.train().ok()
    assert "resuming at step" in (killed.round() / "log.txt").read_text(), moments
    assert killed.digest() == calm.digest(), moments
    assert killed.evaluations("main") == calm.evaluations("main"), moments
    assert set(killed.batches()) == set(calm.batches()), moments


@slow
def test_the_manuals_script_is_served_with_few_added_lines(tmp_path):
    page = (ROOT / "docs/estimators.md").read_text(encoding="utf-8")
    lines = re.search(r"```diff\n(.*?)```", page, re.S)[1].splitlines()
    assert 0 < sum(line.startswith("+") for line in lines) < 15
    for name, left_out in (("before.py", "+"), ("after.py", "-")):
        script = "\n".join(line[1:] for line in lines if not line.startswith(left_out))
        (tmp_path / name).write_text(script)
        subprocess.run([sys.executable, name], cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "after.py").unlink()  # The run has its functions.
    with serving(tmp_path / "runs/line") as server:
        answer = server.ok(":predict", json.loads(re.search(r"-d '(.*?)'", page)[1]))
    assert answer["predictions"] == pytest.approx([7.0], abs=0.05)
    command = [sys.executable, "-m", "naive_student", "evaluate", "--model=runs/line", "--json"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path))["loss"] < 1e-3


NOTEBOOK = """
import functools, json, gin, naive_student as ns
import tensorflow.compat.v1 as tf

@gin.configurable
def units(count=1):
    return count

def input_fn(params, epochs):
    words = ["a", "b"] if params["fold"] else ["b", "a"]
    batch = {"word": ["a", "b"]}, [int(word == "a") for word in words]
    return tf.data.Dataset.from_tensors(batch).repeat(epochs)

@gin.configurable
def model_fn(features, labels, mode, config):
    word = tf.feature_column.categorical_column_with_vocabulary_list("word", ["a", "b"])
    columns = [tf.feature_column.indicator_column(word)]
    canned = tf.estimator.DNNClassifier([units()], columns, config=config, activation_fn=None)
    return canned.model_fn(features, labels, mode, config)

params = {
    "Workload.model_fn": "@model_fn",
    "Workload.train_input_fn": functools.partial(input_fn, epochs=None),
    "Workload.eval_input_fn": lambda params: input_fn(params, 1),
    "Round.steps": 30,
    "evaluation.every": 30,
    "runtime.threads": 1,
}
assert ns.check(gin_params={**params, "units.count": 3})["rounds"]["main"]["parameters"] == 13
search = {"sweep.space": {"units.count": [1, 8]}, "sweep.folds": 2}
outcome = ns.sweep("sweep", gin_params={**params, **search})
outcome["loss"] = ns.evaluate(outcome["trials"][1]["runs"][1])["loss"]
json.dump(outcome, open("outcome.json", "w"))
"""


@slow
def test_a_notebook_checks_sweeps_and_evaluates(tmp_path):
    cells = f"exec(compile({NOTEBOOK!r}, '<ipython-input-1>', 'exec'))"
    done = subprocess.run([sys.executable, "-c", cells], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()
    outcome = read_json(tmp_path / "outcome.json")
    best = min(outcome["trials"], key=lambda trial: trial["val"])
    assert outcome["best"] == best["name"] and best["bindings"] == {"units.count": "8"}
    runs = [OwnRun(tmp_path / path) for path in best["runs"]]
    losses = [run.results()["rounds"][0]["metrics"]["val"]["loss"] for run in runs]
    assert best["val"] == pytest.approx(np.mean(losses)) and outcome["loss"] == losses[1]
    cli("report", f"--run_dir={tmp_path}/sweep").ok()
    assert "over seeds and folds" in (tmp_path / "sweep/report.html").read_text(encoding="utf-8")
    with serving(runs[1].path) as server:
        instances = ["a", {"b64": base64.b64encode(b"b").decode()}]
        answer = server.ok(":predict", {"instances": instances, "signature_name": "predict"})
    assert [row["classes"] for row in answer["predictions"]] == [["1"], ["0"]]


@slow
@pytest.mark.parametrize(
    "mode, bindings",
    [
        ("all_reduce", ["own_model.model_fn.norm = False"]),
        ("ps_sync", ["own_model.model_fn.norm = False", "own_model.model_fn.helper = True"]),
        ("all_reduce", EVERY_LOSS),
        ("ps_sync", [*EVERY_LOSS, "own_losses.model_fn.names = ['helper']"]),
        ("all_reduce", [CANNED]),
        ("all_reduce", KERAS),
    ],
    ids=["stock", "helper", "every loss", "helper's losses", "canned", "keras"],
)
def test_synchronous_workers_give_the_weights_of_one_process(mode, bindings, isolated, tmp_path):
    alone, shared = (OwnRun(tmp_path / name, *bindings) for name in ("alone", "shared"))
    alone.train().ok()
    cli(*shared.words(*NO_HANG), f"--gin_file={mode}.gin", "--workers=2").ok()
    assert shared.results()["rounds"][0]["worker_steps"] == [20, 20]
    ours, theirs = (checkpoints.read(run.round() / "best.ckpt") for run in (shared, alone))
    assert ours.keys() == theirs.keys()
    for name in ours:
        rtol = 1e-4 if name.endswith(("Momentum", "Adagrad")) else 1e-7  # Those reach the tens.
        np.testing.assert_allclose(ours[name], theirs[name], rtol, atol=1e-4, err_msg=name)


@slow
def test_a_keras_model_with_weights_trains_on_parameter_servers(isolated, tmp_path):
    run = OwnRun(tmp_path / "run", *KERAS, "Workload.higher_is_better = False")
    cli(*run.words(*NO_HANG), "--gin_file=ps_async.gin", "--workers=2").ok()
    assert sum(run.results()["rounds"][0]["worker_steps"]) == 20
    # It began at 9, and moves by a hundredth of the way in each step.
    assert checkpoints.read(run.round() / "best.ckpt")["norm_1/moving_variance"].min() > 7


@slow
def test_what_workers_cannot_share_gets_the_weights_of_one_process_too(isolated, tmp_path):
    bindings = *EVERY_LOSS, "own_losses.model_fn.names = ['contrastive']"
    alone, shared = (OwnRun(tmp_path / name, *bindings) for name in ("alone", "shared"))
    alone.train().ok()
    assert "trains on one worker" in cli(*shared.words(), "--workers=2").ok()
    assert shared.digest() == alone.digest()


@slow
@pytest.mark.parametrize(
    "mode, bindings",
    [
        ("ps_async", [CANNED, "Round.steps = 200", "evaluation.every = 100"]),
        ("all_reduce", ["own_model.model_fn.helper = True"]),
    ],
)
def test_a_student_with_batch_norm_rolls_back_on_workers(
    mode, bindings, isolated, tmp_path, inject
):
    run = OwnRun(tmp_path / "run", *TWO_ROUNDS, *bindings)
    run.train("experiment.rounds = ['teacher']").ok()
    for step in (7, 8):  # Asynchronous workers may both begin on one step, and leave out the next.
        inject(f"own.nan.{step}")
    cli(*run.words(*NO_HANG), f"--gin_file={mode}.gin", "--workers=2").ok()
    student = run.results()["rounds"][1]
    assert student["rollbacks"] >= 1 and min(student["worker_steps"]) > 0
    chief, worker = (run.batches("student", node) for node in (None, "worker_0"))
    assert not {digest for _, digest in chief[-8:]} & {digest for _, digest in worker[-8:]}
