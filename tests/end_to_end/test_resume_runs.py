"""Whatever stops a run, the same command resumes, and ends with the same weights."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import helpers
import psutil
import pytest
from helpers import Run, cli, finish, noise, save, snapshot, stages_of, wait_until

from naive_student.estimators.training import checkpoints

OPTIMIZERS = """
experiment.rounds = ['first', 'second', 'third', 'fourth']
first/optimizer.average_decay = 0.9
second/optimizer.kind = 'momentum'
second/optimizer.clip_norm = 1.0
second/Round.teacher = 'first'
third/optimizer.kind = 'adagrad'
third/Round.warm_start_from = 'second'
fourth/optimizer.kind = 'muon'
"""


@pytest.mark.slow
def test_every_optimizer_and_the_labelling_resume_exactly(tmp_path, scenes, inject):
    whole, broken = (Run(tmp_path / name, scenes, OPTIMIZERS) for name in ("whole", "broken"))
    whole.train().ok()
    kills = [
        "first.kill_train.11",
        "second.kill_label.6",
        "second.kill_train.11",
        "third.kill_train.11",
        "fourth.kill_train.11",
    ]
    for kill in kills:
        inject(kill)
    for kill in kills:
        broken.train().refused("killed", status=1)
        if "label" in kill:
            made = {path: path.stat().st_mtime_ns for path in broken.round("second").rglob("*.png")}
    broken.train().ok()
    assert len(made) == 5
    assert {path: path.stat().st_mtime_ns for path in made} == made
    for name in ("first", "second", "third", "fourth"):
        seen = whole.batches(name)
        assert len(set(seen)) == 20
        assert broken.batches(name) == seen[:11] + seen[10:], "10 + 10 steps see what 20 do"
        assert broken.evaluations(name) == whole.evaluations(name)
        assert broken.digest(name) == whole.digest(name)


@pytest.mark.slow
def test_random_kills_change_nothing(tmp_path, scenes):
    rounds = "experiment.rounds = ['first', 'second']\nsecond/Round.teacher = 'first'"
    words = [
        word
        for word in Run(tmp_path, scenes, rounds).words()[1:]
        if not word.startswith("--run_dir")
    ]
    benchmark = [
        sys.executable,
        helpers.TESTS / "random_kills.py",
        "--kills=5",
        "--seed=1",
        "--",
        *words,
    ]
    out = subprocess.check_output(benchmark, text=True)
    assert '"kills": 5' in out
    assert '"identical": true' in out


def test_a_kill_between_the_last_save_and_the_last_evaluation(unfinished, undisturbed, inject):
    inject("first.kill_eval.20")
    unfinished.train().refused(
        "killed, most likely for lack of memory", "Round.batch_size", status=1
    )
    assert checkpoints.saved_steps(unfinished.round())[-1] == 20
    assert list(unfinished.evaluations()) == [10]
    unfinished.train().ok()
    assert unfinished.evaluations() == undisturbed.evaluations()
    assert unfinished.digest() == undisturbed.digest()


@pytest.mark.slow
def test_a_best_that_came_first_outlives_pruning_and_a_restart_as_does_patience(run, inject):
    bindings = "evaluation.every = 2", "evaluation.metric = 'loss'", "evaluation.patience = 5"
    for step in range(4, 21, 2):
        inject(f"first.worse_eval.{step}", always=True)
    inject("first.kill_train.9")
    run.train(*bindings).refused("killed", status=1)
    assert checkpoints.saved_steps(run.round()) == [2, 6, 8]
    first = checkpoints.read(run.round() / "model.ckpt-2")
    run.train(*bindings).ok()
    assert list(run.evaluations()) == [2, 4, 6, 8, 10, 12]
    assert run.results()["rounds"][0]["best_step"] == 2
    for name, value in checkpoints.read(run.round() / "best.ckpt").items():
        assert (value == first[name]).all()


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_a_signal_saves_and_says_how_to_resume(number, unfinished, undisturbed, inject):
    pause = inject("first.pause_train.17")
    process = unfinished.start()
    wait_until(pause.with_name("paused").exists)
    # A terminal sends Ctrl-C to the whole group. A scheduler signals only the parent.
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    time.sleep(1)  # For the parent to pass it on.
    pause.unlink()
    err = finish(process).refused("Interrupted, and saved at step 1", status=1)
    assert "tensorflow" not in err.lower()
    saved = checkpoints.saved_steps(unfinished.round())[-1]
    assert saved in (17, 18)
    assert f"resuming at step {saved}" in cli(*shlex.split(err.partition("command:")[2])[1:]).ok()
    assert unfinished.digest() == undisturbed.digest()


@pytest.mark.slow
def test_a_second_writer_is_refused_and_children_end_with_their_parent(
    unfinished, undisturbed, inject
):
    pause = inject("first.pause_train.17")
    process = unfinished.start()
    wait_until(pause.with_name("paused").exists)
    unfinished.train().refused("in use by another")
    (child,) = stages_of(process.pid)
    process.kill()
    finish(process)
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, seconds=20)
    pause.unlink()
    unfinished.train().ok()
    assert unfinished.digest() == undisturbed.digest()


def test_a_copy_under_spaces_and_accents_resumes_and_leaves_the_original_alone(
    unfinished, undisturbed, tmp_path
):
    before = snapshot(unfinished.path)
    copy = Run(tmp_path / "été 2 (copie)" / "my run", tmp_path / "données [v2]")
    shutil.copytree(unfinished.path, copy.path)
    shutil.copytree(unfinished.data_dir, copy.data_dir, copy_function=shutil.copyfile)
    assert "resuming at step 15" in copy.train("checkpoints.every = 3", "checkpoints.keep = 4").ok()
    assert copy.digest() == undisturbed.digest()
    assert snapshot(unfinished.path) == before


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("optimizer.learning_rate = 0.5", "optimizer.learning_rate: was 0.02, is now 0.5"),
        ("experiment.seed = 1", "experiment.seed: was 0, is now 1"),
        ("experiment.step_scale = 2", "Round.steps: was 20, is now 40"),
        ("Tiny.width = 4", "Tiny.width: was 8, is now 4"),
        ("Round.batch_size = 2", "Round.batch_size: was 4, is now 2"),
        ("loss_factor.value = 2", "loss_factor.value: was None, is now 2"),
        ("dataset.label_every = 2", "the train data: 2 removed"),
        ("dataset.rename = {'car': 'auto'}", "the classes: was"),
        (
            "experiment.rounds = ['first', 'other']\nexperiment.rounds = ['other']",
            "has the round first",
        ),
    ],
)
def test_changed_settings_are_named_and_nothing_is_touched(binding, message, finished):
    before = snapshot(finished.path)
    finished.train(binding).refused(message)
    assert snapshot(finished.path) == before


def test_settings_that_change_nothing_are_accepted(finished):
    same = (
        "optimizer.kind = 'adam'",
        "augment.scales = [0.75, 1.5]",
        "labeling.flip = False",
        "ResNet.depth = 50",
    )
    how = (
        "runtime.threads = 2",
        "checkpoints.every = 7",
        "image_summaries.worst = 1",
        "evaluation.batch_size = 1",
    )
    assert "already done" in finished.train(*same, *how).ok()
    own = (
        f"--gin_file={finished.path}/config.gin",
        f"--data_dir={finished.data_dir}",
        f"--run_dir={finished.path}",
    )
    assert "already done" in cli("train", *own).ok()


def test_an_unfinished_round_takes_a_new_batch_size_on_the_record(unfinished):
    unfinished.train("Round.batch_size = 2").ok()
    assert unfinished.results()["rounds"][0]["batch_size_changes"] == [
        {"step": 15, "from": 4, "to": 2}
    ]


@pytest.mark.slow
def test_more_labels_get_the_command_for_a_new_run_which_outlives_its_source(
    finished, tmp_path, inject
):
    grown = Run(finished.path, tmp_path / "more data")
    shutil.copytree(finished.data_dir, grown.data_dir)
    save(grown.data_dir / "train/images/new.png", noise(1, (48, 64)))
    shutil.copy(
        grown.data_dir / "train/labels/synthetic_00_0.png", grown.data_dir / "train/labels/new.png"
    )
    shutil.copy(
        grown.data_dir / "train/instances/synthetic_00_0.png",
        grown.data_dir / "train/instances/new.png",
    )
    err = grown.train("evaluation.at_start = False").refused("the train data: 1 added (new)")
    command = [
        *shlex.split(err.partition("this one stays whole:")[2])[1:],
        "--gin_param=evaluation.at_start=True",
    ]
    inject("first.kill_train.7")
    cli(*command).refused("killed", status=1)
    new = Run(tmp_path / "run_2", grown.data_dir)
    assert new.evaluations()[0]["miou"] == max(
        metrics["miou"] for metrics in finished.evaluations().values()
    )
    shutil.rmtree(finished.path)
    assert "resuming at step 5" in cli(*command).ok()


def test_a_changed_test_split_is_scored_again_and_chooses_nothing(finished, undisturbed, tmp_path):
    changed = Run(finished.path, tmp_path / "data")
    shutil.copytree(finished.data_dir, changed.data_dir)
    for kind in ("images", "labels", "instances"):
        (changed.data_dir / "test" / kind / "synthetic_00_0.png").unlink()
    assert "a change in the test data" in changed.train().ok()
    old, new = (run.results()["rounds"][0]["metrics"] for run in (undisturbed, changed))
    assert new["val"] == old["val"]
    assert new["test"] != old["test"]


def test_a_run_from_a_later_release_is_refused(finished):
    (finished.path / "run.json").write_text('{"format_version": 99}')
    finished.train().refused("Upgrade naive-student")


@pytest.mark.slow
def test_a_renamed_folder_of_footage_resumes_with_its_pseudo_labels(finished, tmp_path):
    for seed in range(3):
        save(tmp_path / f"footage/{seed}.png", noise(seed, (48, 64)))
    bindings = "experiment.rounds = ['first', 'second']", "second/Round.teacher = 'first'"
    words = finished.words(*bindings, "second/Round.steps = 2")
    cli(*words, f"--unlabeled={tmp_path}/footage").ok()
    (tmp_path / "footage").rename(tmp_path / "renamed")
    assert cli(*words, f"--unlabeled={tmp_path}/renamed").ok().count("already done") == 2
    (tmp_path / "renamed/0.png").unlink()
    cli(*words, f"--unlabeled={tmp_path}/renamed").refused("the unlabeled data")
