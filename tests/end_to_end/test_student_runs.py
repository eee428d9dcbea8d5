"""A user's own student, and what a researcher does with its run."""

import datetime
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import own_model
import pytest
from helpers import COMMAND, TESTS, cli, read_json
from own_runs import OwnRun

import naive_student as ns
from naive_student.base.compat import tf
from naive_student.estimators.training import checkpoints
from naive_student.input_fns.loading import stored_rows

STUDENT = """
import own_student
Workload.model_fn = @own_student.classifier_fn
Workload.test_input_fn = @own_model.eval_input_fn
Workload.unlabeled_input_fn = @own_student.unlabeled_input_fn
Workload.augment_fn = @own_student.augment_fn
experiment.rounds = ['teacher', 'student']
student/Round.teacher = 'teacher'
student/Round.warm_start_from = 'teacher'
labeling.threshold = 0.6
image_summaries.worst = 2
"""
ALONE = "experiment.rounds = ['teacher']"


@pytest.fixture(scope="module")
def calm(once):
    def fill(path):
        assert "has no effect" not in OwnRun(path, STUDENT).train().ok()

    return OwnRun(once("calm_student", fill), STUDENT)


@pytest.fixture
def fresh(tmp_path):
    return OwnRun(tmp_path / "run", STUDENT)


@pytest.fixture
def copy(fresh, calm):
    shutil.copytree(calm.path, fresh.path)
    return fresh


def labels_of(run):
    return (run.round("student") / "pseudo_labels.json").read_text()


def test_results_and_the_report_show_the_pseudo_labels_and_the_pictures(calm):
    teacher, student = (row["pseudo_labels"] for row in calm.results()["rounds"])
    assert teacher is None and 0 < student["kept"] < student["total"] == 400
    assert list(student["classes"]) == ["0", "1"]
    assert sum(student["classes"].values()) == student["kept"]
    worst = np.sort(own_model.table(100, 60)[0]["x"][:, 0])[:2]
    report = (calm.path / "report.html").read_text()
    for split in ("val", "test"):
        tags = {
            value.tag
            for path in (calm.round("student") / f"eval_{split}").iterdir()
            for event in tf.train.summary_iterator(str(path))
            for value in event.summary.value
            if value.HasField("image")
        }
        assert tags == {f"samples/<{split}>{x:.4f}" for x in worst}
        assert report.count(f"<figcaption>&lt;{split}&gt;{worst[0]:.4f}<") == 2


def test_killed_while_labelling_and_while_training_it_ends_the_same(copy, calm, inject):
    shutil.rmtree(copy.round("student"))
    inject("own.kill_labelling.70")
    copy.train().refused("labelling was killed", copy.round("student") / "log.txt", status=1)
    shards = {path: path.stat().st_ino for path in copy.round("student").glob("pseudo_labels/*")}
    inject("own.kill.13")
    copy.train().refused("training was killed", status=1)
    assert "resuming at step 10" in copy.train().ok()
    assert len(shards) == 2 and all(path.stat().st_ino == shards[path] for path in shards)
    assert (labels_of(copy), copy.digest("student")) == (labels_of(calm), calm.digest("student"))


@pytest.mark.slow
def test_two_workers_give_the_same_labels_and_nearly_the_same_weights(copy, calm, isolated):
    shutil.rmtree(copy.round("student"))
    cli(*copy.words(), "--workers=2").ok()
    assert labels_of(copy) == labels_of(calm)
    ours, theirs = (checkpoints.read(run.round("student") / "best.ckpt") for run in (copy, calm))
    np.testing.assert_allclose(ours["logits/kernel"], theirs["logits/kernel"], atol=1e-3)


@pytest.mark.slow
def test_workers_whose_inputs_differ_still_label_each_example_once(copy, isolated):
    shutil.rmtree(copy.round("student"))
    out = cli(*copy.words("own_student.unlabeled_input_fn.shuffles = True"), "--workers=2").ok()
    assert "so one labels them all" in out
    paths = (copy.round("student") / "pseudo_labels").iterdir()
    stored = np.concatenate([stored_rows.read(one, ["features/x"])["features/x"] for one in paths])
    assert sorted(map(bytes, stored)) == sorted(map(bytes, own_model.table(7, 400)[0]["x"]))


def test_a_run_keeps_its_provenance_and_a_true_operative_config(calm):
    (start,) = read_json(calm.path / "provenance.json")["starts"]
    assert datetime.datetime.fromisoformat(start["started"]).tzinfo
    assert f"--run_dir={calm.path}" in start["command"]
    assert start["versions"]["tensorflow"] == tf.__version__ and start["machine"]["cores"]
    for name in ("own_model.py", "own_student.py"):
        assert (calm.path / "source" / name).read_bytes() == (TESTS / name).read_bytes()
    teacher, student = (
        (calm.round(name) / "operative_train.gin").read_text() for name in ("teacher", "student")
    )
    assert "student/labeling.threshold = 0.6" in student and "augment_fn.scale" in student
    assert "labeling" not in teacher and "student/" not in teacher
    assert [word for word in ("optimizer", "augment.", "Network", "FPN") if word in student] == []


def test_runs_lists_each_runs_state(copy, calm, undisturbed, tmp_path):
    shutil.copytree(undisturbed.path, tmp_path / "a/images")
    shutil.copytree(calm.path, tmp_path / "broken")
    (tmp_path / "broken/results.json").write_text("{")
    shutil.rmtree(copy.round("student"))
    listed = json.loads(cli("runs", tmp_path, "--json").ok())["runs"]
    assert [(Path(run["path"]).name, run["state"]) for run in listed] == [
        ("images", "done"),
        ("broken", "unreadable"),
        ("run", "unfinished"),
    ]
    assert listed[0]["best_round"] == "first" and listed[0]["started"]
    assert listed[0]["score"] == undisturbed.results()["rounds"][0]["metrics"]["val"]["miou"]
    assert "done" in cli("runs", calm.path).ok()


def test_raising_the_steps_goes_on_with_the_optimizers_state(copy, calm, tmp_path):
    longer = "teacher/Round.steps = 30"
    copy.train(longer).refused("student", "is made longer", "--rerun=student")
    assert copy.batches("teacher") == calm.batches("teacher")
    assert "resuming at step 20 of 30" in cli(*copy.words(longer), "--rerun=student").ok()
    assert [step for step, _ in copy.batches("teacher")] == list(range(1, 31))
    straight = OwnRun(tmp_path / "straight", STUDENT, ALONE, longer)
    straight.train().ok()
    last = [run.round("teacher") / "last/model.ckpt" for run in (copy, straight)]
    assert checkpoints.digest(last[0]) == checkpoints.digest(last[1])
    assert copy.digest("teacher") == straight.digest("teacher")
    assert checkpoints.digest(copy.path / "kept/1/student/best.ckpt") == calm.digest("student")
    assert [row["steps"] for row in copy.results()["rounds"]] == [30, 20]
    copy.train().refused("Round.steps: was 30, is now 20", "--rerun=teacher")


def test_a_deleted_round_is_refused_before_any_training_and_rerun_mends_it(copy, calm):
    shutil.rmtree(copy.round("teacher"))
    copy.train().refused("depends on teacher", "--rerun=student")
    assert not copy.round("teacher").exists() and copy.results() == calm.results()
    cli(*copy.words(), "--rerun=techer").refused("Did you mean 'teacher'?")
    cli(*copy.words("own_student.augment_fn.scale = 1.0"), "--rerun=teacher").ok()
    assert copy.digest("teacher") == calm.digest("teacher")
    assert copy.digest("student") != calm.digest("student")
    assert read_json(copy.path / "kept/1/results.json") == calm.results()
    assert len(read_json(copy.path / "provenance.json")["starts"]) == 2


def test_a_teacher_from_another_run_teaches_the_same_and_may_then_go(fresh, calm, tmp_path):
    export = shutil.copytree(calm.round("teacher") / "saved_model", tmp_path / "a + b")
    lines = "experiment.rounds = ['student']", f"student/Round.teacher = '{export}'"
    lines += (f"student/Round.warm_start_from = '{calm.round('teacher')}'",)
    fresh.train(*lines).ok()
    assert (labels_of(fresh), fresh.digest("student")) == (labels_of(calm), calm.digest("student"))
    shutil.rmtree(export)
    assert "already done" in fresh.train(*lines).ok()
    assert ns.evaluate(fresh.path)["accuracy"] > 0.5
    OwnRun(tmp_path / "new", STUDENT, *lines).train().refused("Round.teacher", "does not exist")


def test_an_error_names_a_log_with_its_traceback_and_a_breakpoint_names_the_flag(fresh):
    message = fresh.train("classifier_fn.fails = True").refused("own_student.py, line", "no such")
    log = Path(message.rpartition("The log is ")[2].strip().rstrip("."))
    assert 'in classifier_fn\n    raise ValueError("no such layer")' in log.read_text()
    fresh.train("classifier_fn.stops = True").refused("own_student.py, line", "--debug")


def test_debug_has_the_terminal_and_keeps_nothing(fresh):
    words = fresh.words("student/classifier_fn.stops = True", "experiment.controls = True")
    typed = "p 'now in', params['round']\nc\n" * 2
    done = subprocess.run(
        [*COMMAND, *words, "--debug"], input=typed, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("('now in', 'student')") == 2
    assert done.stdout.count("batch 3 ") == 2 and "batch 4 " not in done.stdout
    assert not fresh.path.exists()


@pytest.mark.slow
def test_a_sweep_trains_its_teacher_once_and_writes_one_table(fresh, calm):
    space = "sweep.space = {'own_student.augment_fn.scale': [0.1, 2.0]}", "sweep.seeds = [0, 1]"
    out = cli("sweep", *fresh.words(*space)[1:], "--parallel=2").ok()
    logs = "".join(path.read_text() for path in (fresh.path / "logs").iterdir())
    assert (logs.count("teacher: training"), logs.count("student: training")) == (2, 4)
    first, second = (OwnRun(fresh.path / f"trial_00{n}_seed_0") for n in range(2))
    assert first.digest("student") == calm.digest("student") != second.digest("student")
    cli("report", f"--run_dir={fresh.path}").ok()
    printed = [line for line in out.splitlines() if line.startswith("  trial_00")]
    assert len(printed) == 4
    for line in printed:
        score = " ".join(line.partition(" ± ")[0].split()[-1:]) + " ±"
        for name in ("results.md", "report.html"):
            assert score in (fresh.path / name).read_text().replace("\\", "")
    assert r"own\_student.augment\_fn.scale" in (fresh.path / "results.tex").read_text()
    (events,) = (fresh.path / "hparams/trial_001/student").iterdir()
    tags = [v.tag for e in tf.train.summary_iterator(str(events)) for v in e.summary.value]
    assert tags[:2] == ["_hparams_/session_start_info", "val_accuracy"]
    (listed,) = ns.runs(fresh.path.parent)["runs"]
    assert (listed["kind"], listed["state"]) == ("sweep", "done")


def write_rows(path, x):
    if path.suffix == ".npz":
        np.savez_compressed(path, x=x, label=np.arange(len(x)))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps({"x": row}) + "\n" for row in x.tolist()))
    elif path.suffix == ".csv":
        lines = ["id;x_0;x_1;x_2;x_3", *(";".join(["a", *map(repr, r)]) for r in x.tolist()), ""]
        path.write_text("\r\n".join(lines), "utf-8-sig")
    else:
        with tf.io.TFRecordWriter(str(path)) as writer:
            for row in x:
                example = tf.train.Example()
                example.features.feature["x"].float_list.value.extend(row)
                writer.write(example.SerializeToString())
    return path


@pytest.mark.parametrize("suffix", [".npz", ".jsonl", ".csv", ".tfrecord"])
def test_predict_gives_a_line_for_each_row_and_names_one_that_does_not_fit(calm, tmp_path, suffix):
    x, out = own_model.table(3, 300)[0]["x"], tmp_path / "out"
    words = "predict", f"--model={calm.path}", f"--output_dir={out}"
    cli(*words, f"--input={write_rows(tmp_path / f'rows{suffix}', x)}").ok()
    text = (out / "predictions.jsonl").read_text()
    logits = [json.loads(line)["logits"] for line in text.splitlines()]
    np.testing.assert_allclose(logits, ns.load(calm.path).predict(x)["logits"], atol=1e-5)
    x[270, 1] = np.nan
    bad = write_rows(tmp_path / f"bad{suffix}", x)
    cli(*words, f"--input={bad}").refused(f"{bad}, row 271", "'x' must be float32 in the shape [4]")
    assert (out / "predictions.jsonl").read_text() == text
    cli(*words, f"--input={write_rows(bad, x[:2])}").ok()
    assert (out / "predictions.1.jsonl").read_text() == text
    assert len((out / "predictions.jsonl").read_text().splitlines()) == 2
