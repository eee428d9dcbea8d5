"""Runs of an image task that are made longer, trained again, taught from elsewhere or debugged."""

import shutil
import subprocess

import pytest
from helpers import Run, cli, read_json

from naive_student.estimators.training import checkpoints
from naive_student.experiments.planning import config
from naive_student.experiments.store import provenance
from naive_student.experiments.store.run_dir import RunDir

TWO = "experiment.rounds = ['first', 'second']"


def test_a_longer_round_goes_on_and_keeps_its_best_weights_if_none_is_better(finished, undisturbed):
    steps = undisturbed.results()["rounds"][0]["steps"]
    history = finished.round() / "history.json"
    best = str(undisturbed.results()["rounds"][0]["best_step"])
    miou = str(undisturbed.evaluations()[int(best)]["miou"])
    history.write_text(history.read_text().replace(miou, "1.0"))
    assert f"resuming at step {steps}" in finished.train(f"Round.steps = {steps + 10}").ok()
    assert finished.results()["rounds"][0]["steps"] == steps + 10
    assert finished.digest() == undisturbed.digest()
    last = checkpoints.read(finished.round() / "last/model.ckpt")
    assert last["global_step"] == steps + 10
    shutil.rmtree(finished.round() / "last")
    finished.plan(f"Round.steps = {steps + 20}").refused("cannot be made longer", "--rerun=first")


@pytest.mark.slow
def test_results_keep_a_later_round_while_an_independent_one_is_trained_again(finished, inject):
    finished.train(TWO).ok()
    second = finished.digest("second")
    inject("first.kill_train.7")
    cli(*finished.words(TWO), "--rerun=first").refused("killed", status=1)
    assert [row["name"] for row in finished.results()["rounds"]] == ["second"]
    assert "second: already done" in finished.train(TWO).ok()
    assert [row["name"] for row in finished.results()["rounds"]] == ["first", "second"]
    assert finished.digest("second") == second


def test_another_runs_model_teaches_unless_it_has_seen_the_scored_images(
    run, undisturbed, scenes, tmp_path
):
    teacher = f"Round.teacher = '{undisturbed.path}'"
    run.train(teacher, "Round.steps = 5").ok()
    (result,) = run.results()["rounds"]
    assert (result["teacher"], result["pseudo_labels"]["kept"]) == (str(undisturbed.path), 12)
    swapped = shutil.copytree(scenes, tmp_path / "swapped")
    for old, new in (("train", "held"), ("val", "train"), ("held", "val")):
        (swapped / old).rename(swapped / new)
    Run(tmp_path / "leaky", swapped).plan(teacher).refused("Round.teacher", "has trained on 4")


@pytest.mark.slow
def test_debug_takes_a_recipe_through_every_stage():
    out = cli("train", "--gin_file=demo.gin", "--debug").ok()
    assert out.count("has labelled 4 frames") == 2 and "finetune: step 3," in out


@pytest.mark.skipif(not shutil.which("git"), reason="git is not on PATH")
def test_provenance_has_the_commit_and_every_version_of_the_gin_files(tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    recipe, run = tmp_path / "mine.gin", RunDir(tmp_path / "run")
    recipe.write_text("include 'demo.gin'\n")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Begin")
    for seed in ("", "experiment.seed = 1\n"):
        recipe.write_text(f"include 'demo.gin'\n{seed}")
        loaded = config.load([str(recipe)])
        run.write_marker(loaded, [])
        provenance.add_start(run, loaded, ["naive-student", "train"], [])
    states = [start["git"] for start in read_json(run.provenance)["starts"]]
    assert states == [{"commit": git("rev-parse", "HEAD"), "clean": one} for one in (True, False)]
    assert (run.source / "mine.gin").read_text() == recipe.read_text()
    assert [path.read_text() for path in run.kept.rglob("mine.gin")] == ["include 'demo.gin'\n"]
