"""What an earlier release stored works here. Each is taken from the git history."""

import os
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from helpers import (
    COMMAND,
    ROOT,
    TESTS,
    Run,
    cli,
    params,
    plain_data,
    read_json,
    save,
    snapshot,
    wait_until,
)

from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.media import images

NEWEST, FIRST_FORMAT = "1f3f2ea", "e6eb94d"
EARLIER = FIRST_FORMAT, "341030d", "74eba10"
RELEASES = [NEWEST, *(pytest.param(commit, marks=pytest.mark.slow) for commit in EARLIER)]


class Release:
    """An earlier commit's code and test plug-ins, with a cache of its own."""

    def __init__(self, commit, folder):
        archive = subprocess.run(
            ["git", "-C", ROOT, "archive", "--prefix=naive_student/", commit], capture_output=True
        )
        if archive.returncode:
            pytest.skip(f"the history has no commit {commit}")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        if commit == NEWEST:  # It keeps a digest of a plug-in's code, which must not differ.
            shutil.copy(TESTS / "faults.py", folder / "naive_student/tests")
        self.folder = folder

    def start(self, command, **options):
        paths = os.pathsep.join([str(self.folder), f"{self.folder}/naive_student/tests"])
        environment = {
            **os.environ,
            "PYTHONPATH": paths,
            "NAIVE_STUDENT_CACHE": f"{self.folder}/cache",
        }
        return subprocess.Popen(command, cwd=self.folder, env=environment, **options)

    def run(self, *words):
        return self.start([*COMMAND, *words]).wait()


@pytest.mark.parametrize("commit", RELEASES)
def test_a_half_done_run_resumes_and_its_export_answers_the_same(commit, run, inject, tmp_path):
    release = Release(commit, tmp_path)
    bindings = "experiment.rounds = ['first', 'second']", "second/Round.teacher = 'first'"
    inject("second.kill_train.18")
    assert release.run(*run.words(*bindings)) == 1
    predict = "predict", f"--model={run.path}", f"--input={run.data_dir}/test/images"
    assert release.run(*predict, f"--output_dir={tmp_path}/then") == 0
    cli(*predict, f"--output_dir={tmp_path}/now").ok()
    assert snapshot(tmp_path / "now/labels") == snapshot(tmp_path / "then/labels")

    teacher, earlier_batches = snapshot(run.round() / "saved_model"), run.batches("second")
    out = run.train(*bindings).ok()
    assert "first: already done" in out and "resuming at step 15" in out and "labelling" not in out
    assert teacher.items() <= snapshot(run.round() / "saved_model").items()
    later_batches = run.batches("second")[len(earlier_batches) :]
    assert [step for step, _ in later_batches] == [16, 17, 18, 19, 20]
    assert later_batches[:3] == earlier_batches[-3:]


@pytest.mark.slow
@pytest.mark.parametrize("commit", [NEWEST, FIRST_FORMAT, "74eba10"])
def test_a_half_done_sweep_resumes(commit, run, inject, tmp_path, monkeypatch):
    words = ["sweep", *run.words("sweep.space = {'Round.steps': [2, 15, 3]}")[1:]]
    pause = inject("first.pause_train.12")
    process = Release(commit, tmp_path).start([*COMMAND, *words])
    wait_until(lambda: pause.with_name("paused").exists() or process.poll(), 400)
    process.kill()
    process.wait()
    # The pause stays, or the orphaned stage could train on before it notices its parent's death.
    monkeypatch.setenv("FAULTS", str(tmp_path / "no_faults"))
    assert "Resuming, with 1 trials over" in cli(*words).ok()
    assert "resuming at step 10" in (run.path / "logs/trial_001.txt").read_text()
    results = [read_json(run.path / f"trial_00{number}/results.json") for number in range(3)]
    assert [trial["rounds"][0]["steps"] for trial in results] == [2, 15, 3]


@pytest.mark.slow
def test_a_released_round_with_alternating_updates_resumes(run, inject, tmp_path, scenes):
    bindings = "Round.method = @Adversarial()", "Adversarial.period = 3", "optimizer.copy_every = 4"
    inject("first.kill_train.13")
    assert Release("74eba10", tmp_path).run(*run.words(*bindings)) == 1
    assert "resuming at step 10" in run.train(*bindings).ok()
    fresh = Run(tmp_path / "fresh", scenes)
    fresh.train(*bindings).ok()
    assert run.evaluations()[20]["loss"] == pytest.approx(fresh.evaluations()[20]["loss"], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("commit", EARLIER)
def test_a_run_keeps_its_releases_default_recipe_and_reports_and_exports(commit, scenes, tmp_path):
    run = tmp_path / "run"
    words = ["train", "--gin_file=default.gin", "--gin_file=tiny.gin"]
    words += [f"--data_dir={scenes}", f"--run_dir={run}"]
    words += params("experiment.step_scale = 0.01", "evaluation.every = 1000", "Tiny.stages = 1")
    words += params("optimizer.average_decay = 0.9", "runtime.threads = 1")
    assert Release(commit, tmp_path).run(*words) == 0
    before = read_json(run / "results.json")
    for row in before["rounds"]:
        row["worker_steps"] = [row["steps"]]
    cli("report", f"--run_dir={run}").ok()
    cli("export", f"--model={run}", f"--output_dir={tmp_path}/out", "--format=onnx").ok()
    assert cli(*words).ok().count("already done") == 3
    after = read_json(run / "results.json")
    assert len(after["rounds"]) == len(before["rounds"])
    # A round may have gained fields, but keeps all that the release wrote.
    pairs = zip(after["rounds"], before["rounds"])
    assert {**after, "rounds": [{key: new[key] for key in old} for new, old in pairs]} == before
    # The student trains again, from the pseudo-labels that the release wrote.
    (run / "rounds/student/train.json").unlink()
    shutil.rmtree(run / "rounds" / before["rounds"][2]["name"])
    assert "labelling" not in cli(*words).ok()
    again = read_json(run / "results.json")["rounds"][1]["metrics"]["val"]["loss"]
    assert again == pytest.approx(before["rounds"][1]["metrics"]["val"]["loss"], rel=1e-3)


@pytest.mark.slow
def test_a_run_on_images_that_the_release_misread_says_what_has_changed(tmp_path):
    root = plain_data(tmp_path / "data")
    for path in root.glob("*/images/*.png"):
        save(path, images.read(path)[..., 0].astype(np.uint16) * 16)
    run = Run(tmp_path / "run", root, "Round.steps = 2")
    assert Release(FIRST_FORMAT, tmp_path).run(*run.words()) == 0
    run.train().refused("the train data: 3 changed", "An earlier release started this run")
    assert "already done" in run.train("dataset.value_range = (0, 65535)").ok()


@pytest.mark.slow
def test_a_half_done_run_resumes_with_its_own_folds(tmp_path, inject):
    root = tmp_path / "data"
    synthetic.write(root, labeled=12, unlabeled=2, scored=1, size=(48, 64))
    for split in ("val", "test"):
        shutil.rmtree(root / split)
    rounds = "experiment.rounds = ['first', 'second']", "second/Round.teacher = 'first'"
    run = Run(tmp_path / "run", root, *rounds, "experiment.twin_folds = 2")
    inject("second.kill_train.18")
    assert Release(NEWEST, tmp_path).run(*run.words()) == 1
    folds, first = read_json(run.path / "data.json")["folds"], run.results()["rounds"][0]
    assert sorted(map(len, folds)) == [2, 10]
    for expected in ("resuming at step 15", "second: already done"):
        out = run.train().ok()
        assert "first: already done" in out and expected in out
        assert read_json(run.path / "data.json")["folds"] == folds
    assert {key: run.results()["rounds"][0][key] for key in first} == first

    later = Run(tmp_path / "later", root, "experiment.twin_folds = 3", "Round.steps = 1")
    cli(*later.words(), f"--previous_run={run.path}").ok()
    assert list(map(len, read_json(later.path / "data.json")["folds"])) == [4, 4, 4]


@pytest.mark.slow
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_run_that_trained_on_a_scored_image_stays_whole_and_goes_on(
    is_finished, tmp_path, inject
):
    root = plain_data(tmp_path / "data")
    for kind in ("images", "labels"):
        shutil.copy(root / f"val/{kind}/val0.png", root / f"train/{kind}/again.png")
    run = Run(tmp_path / "run", root)
    if not is_finished:
        inject("first.kill_train.18")
    assert Release(NEWEST, tmp_path).run(*run.words()) == (0 if is_finished else 1)
    before = snapshot(run.path)
    message = run.train().refused("1 removed (again)", "An earlier release started this run")
    assert snapshot(run.path) == before
    if is_finished:
        cli("report", f"--run_dir={run.path}").ok()
        cli(
            "predict",
            f"--model={run.path}",
            f"--input={root}/val/images",
            f"--output_dir={tmp_path}/out",
        ).ok()
    command = shlex.split(message[message.index("naive-student train") :])
    assert not any("warm_start_from" in word for word in command)
    cli(*command[1:]).ok()
    assert len(read_json(tmp_path / "run_2/data.json")["train"]) == 3


@pytest.mark.slow
def test_a_run_resumes_whatever_has_changed_about_instances_that_it_does_not_need(tmp_path):
    mask = np.zeros((24, 32), np.uint8)
    mask[2:10, 2:10] = mask[14:22, 20:30] = mask[2:10, 20:30] = 1
    root = plain_data(tmp_path / "data", "ground\ncell\n", mask=mask)
    for path in list(root.glob("*/labels/*")):
        save(path.parents[1] / "instances" / path.name, mask * 255)
    run = Run(tmp_path / "run", root, "Round.steps = 2")
    assert Release(NEWEST, tmp_path).run(*run.words()) == 0
    assert "each connected piece" in Run(tmp_path / "new", root, *run.bindings).plan().ok()
    for _ in range(2):
        assert "already done" in run.train().ok()


@pytest.mark.slow
def test_a_panoptic_round_resumes_from_the_fixed_cap_on_instances(run, tmp_path):
    bindings = "Round.task = @Panoptic()", "Round.steps = 2"
    assert Release(NEWEST, tmp_path).run(*run.words(*bindings)) == 0
    for same in ([], ["Panoptic.max_instances = 200"]):
        assert "already done" in run.train(*bindings, *same).ok()
    run.train(*bindings, "Panoptic.max_instances = 50").refused("was 200, is now 50")


@pytest.mark.slow
def test_a_run_opens_that_names_a_retired_setting_and_a_retired_recipe(scenes, tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    words = ["train", "--gin_file=panoptic_resnet.gin", "--gin_file=tiny.gin"]
    words += [f"--data_dir={scenes}", f"--run_dir={run}"]
    words += params("experiment.step_scale = 0.002", "Panoptic.small_instance_area = 9")
    assert Release(NEWEST, tmp_path).run(*words) == 0
    assert "small_instance_area" in (run / "config.gin").read_text()
    assert "checkpoint" in cli("export", f"--model={run}", f"--output_dir={out}").ok()
    cli("report", f"--run_dir={run}").ok()
    from_its_config = "train", f"--gin_file={run}/config.gin", *words[3:5]
    assert "small_instance_area" in (run / "config.gin").read_text()
    assert cli(*from_its_config).ok().count("already done") == 3
    assert cli(*words).ok().count("already done") == 3
    cli(*words[:4], f"--run_dir={tmp_path}/new").refused("no gin file 'panoptic_resnet.gin'")
