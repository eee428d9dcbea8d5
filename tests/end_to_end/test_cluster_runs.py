"""Clusters on one machine. Their servers are always in a network namespace of their own."""

import json
import os
import shutil
import signal
import subprocess

import numpy as np
import psutil
import pytest
from helpers import (
    Run,
    cli,
    finish,
    random_dinov2_folder,
    read_json,
    snapshot,
    stages_of,
    start,
    wait_until,
)

from naive_student.estimators.training import checkpoints
from naive_student.estimators.training.history import History

slow = pytest.mark.slow

PLAIN = (
    "import plain_network",
    "Network.backbone = @PlainBackbone()",
    "Network.decoder = @PlainDecoder()",
    "evaluation.every = 20",
)
RECIPES = {
    "uneven": (*PLAIN, "Round.batch_size = 5", "optimizer.learning_rate = 0.005"),
    "muon": (*PLAIN, "optimizer.kind = 'muon'"),
    "alternating": (
        *PLAIN,
        "Round.method = @Adversarial()",
        "Adversarial.period = 3",
        "Adversarial.weight = 0.5",
        "Round.labeled_share = 0.5",
        "optimizer.kind = 'momentum'",
        "optimizer.clip_norm = 0.5",
        "optimizer.average_decay = 0.9",
    ),
}
NO_HANG = "runtime.stall_seconds = 90"
TWO_DEVICES = "cluster.devices = ['/cpu:0', '/cpu:1']"


def on_workers(run, mode, *bindings, workers=2):
    return [*run.words(NO_HANG, *bindings), f"--gin_file={mode}.gin", f"--workers={workers}"]


def stages():
    return stages_of()


@pytest.mark.parametrize(
    "recipe, mode",
    [
        ("uneven", "all_reduce"),
        pytest.param("uneven", "ps_sync", marks=slow),
        *(
            pytest.param(recipe, mode, marks=slow)
            for recipe in ("muon", "alternating")
            for mode in ("all_reduce", "ps_sync", "devices")
        ),
    ],
)
def test_shared_batches_give_the_weights_of_one_process(recipe, mode, isolated, run, once, scenes):
    bindings = RECIPES[recipe]
    alone = Run(once(recipe, lambda path: Run(path, scenes).train(*bindings).ok()), scenes)
    if mode == "devices":
        run.train(*bindings, TWO_DEVICES, NO_HANG).ok()
    else:
        words = on_workers(run, mode, *bindings, "cluster.servers = 2", "runtime.max_restarts = 0")
        cli(*words).ok()
        assert run.results()["rounds"][0]["worker_steps"] == [20, 20]
        chief, worker = run.batches(), run.batches(node="worker_0")
        assert [step for step, _ in chief] == [step for step, _ in worker][:20] == [*range(1, 21)]
        assert not {digest for _, digest in chief} & {digest for _, digest in worker}
    ours, theirs = (checkpoints.read(one.round() / "best.ckpt") for one in (run, alone))
    assert ours.keys() == theirs.keys() and ours["global_step"] == 20
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4, rtol=0, err_msg=name)
    assert np.abs(ours["heads/classes/bias"]).max() > 0.01  # It began at 0.
    assert alone.results()["rounds"][0]["worker_steps"] == [20]
    assert stages() == [] and not (run.path / "cluster").exists()


@slow
@pytest.mark.parametrize("mode", ["all_reduce", "ps_sync", "ps_async"])
def test_a_workers_nan_rolls_back_its_death_is_survived_and_all_stop_early(
    mode, isolated, run, inject
):
    inject("first.nan_loss.7.worker")
    inject("first.kill_train.13.worker")
    bindings = "Round.steps = 400", "evaluation.patience = 1", "evaluation.min_delta = 1.0"
    out = cli(*on_workers(run, mode, *bindings, "evaluation.every = 20")).ok()
    assert "failed on worker_0 (it was killed by signal 9). Restarting it (1 of 2)" in out
    (rollback,) = run.history()["rollbacks"]
    assert rollback["tensor"] == "loss/cross_entropy" and len(rollback["samples"]) == 4
    (row,) = run.results()["rounds"]
    assert row["steps"] == 40 and row["stopped_early"] and list(run.evaluations()) == [20, 40]
    counts = row["worker_steps"]
    assert min(counts) > 0 and sum(counts) == 40 if mode == "ps_async" else counts == [40, 40]
    assert stages() == []


@slow
def test_servers_are_private_and_a_stop_saves_a_step_that_one_process_resumes(
    isolated, run, inject
):
    pause = inject("first.pause_train.12")
    words = on_workers(run, "ps_async", "Round.steps = 60", "checkpoints.every = 50")
    # Without this right, root must take the way of any other user.
    humbled = ["setpriv", "--bounding-set=-sys_admin"] * (not os.geteuid())
    process = start(*words, prefix=humbled)
    wait_until(lambda: (run.round() / "log.txt").exists() and run.batches())
    children = stages_of(process.pid)
    networks = {os.readlink(f"/proc/{child.pid}/ns/net") for child in children}
    assert len(children) == 3 and len(networks) == 1
    assert networks != {os.readlink("/proc/self/ns/net")}
    with open(f"/proc/{children[0].pid}/net/dev") as interfaces:
        used = [line.split() for line in interfaces if ":" in line]
    assert [name for name, received, *_ in used if int(received)] == ["lo:"]
    os.killpg(process.pid, signal.SIGINT)
    pause.unlink()
    finish(process).refused("Interrupted, and saved at step", "--workers=2", status=1)
    assert not psutil.wait_procs(children, 15)[1]
    saved = checkpoints.saved_steps(run.round())[-1]
    assert (
        checkpoints.read(checkpoints.prefix_at_step(run.round(), saved))["global_step"]
        == saved
        < 60
    )
    before = History(run.round(), "miou").worker_steps(saved)
    run.train("Round.steps = 60").ok()
    assert run.results()["rounds"][0]["worker_steps"] == [before[0] + 60 - saved, before[1]]


@slow
def test_shards_give_the_labels_of_one_process_even_if_one_is_empty(
    isolated, finished, tmp_path, scenes
):
    bindings = "experiment.rounds = ['first', 'second']", "second/Round.teacher = 'first'"
    bindings += "second/Round.steps = 2", "unlabeled.max_frames = 2"
    alone = Run(shutil.copytree(finished.path, tmp_path / "alone"), scenes)
    alone.train(*bindings).ok()
    cli(*on_workers(finished, "all_reduce", *bindings, workers=3)).ok()
    ours, theirs = finished.round("second"), alone.round("second")
    assert len(snapshot(ours / "pseudo_labels")) == 2
    assert snapshot(ours / "pseudo_labels") == snapshot(theirs / "pseudo_labels")
    assert read_json(ours / "pseudo_labels.json") == read_json(theirs / "pseudo_labels.json")
    assert [row["worker_steps"] for row in finished.results()["rounds"]] == [[20], [2, 2, 2]]


@slow
def test_a_frozen_backbone_and_a_mean_teacher_train_on_workers(isolated, run, tmp_path):
    bindings = "Network.backbone = @DINOv2()", "Network.decoder = @Detail()", "Round.steps = 4"
    bindings += (f"DINOv2.weights = '{random_dinov2_folder(tmp_path / 'dino')}'",)
    bindings += "Round.task = @Semantic()", "experiment.rounds = ['first', 'second']"
    bindings += "second/Round.method = @MeanTeacher()", "second/Round.labeled_share = 0.5"
    bindings += "second/optimizer.average_decay = 0.9", "second/Round.warm_start_from = 'first'"
    cli(*on_workers(run, "all_reduce", *bindings)).ok()
    assert [row["worker_steps"] for row in run.results()["rounds"]] == [[4, 4], [4, 4]]
    first, second = (checkpoints.read(run.round(n) / "best.ckpt") for n in ("first", "second"))
    moved = {name.split("/")[0] for name in first if not np.allclose(first[name], second[name])}
    assert moved - {"global_step"} == {"decoder", "heads"}


def without_namespaces(words, has_network):
    """Runs a command on a stand-in for Docker, which has no way to any other machine."""
    # A user whose id is not mapped may make no namespace.
    script = "ip link set lo up && " + "ip link add type veth && " * has_network
    prefix = ["unshare", "-rn", "sh", "-c", script + 'exec unshare --user "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.call([*prefix, "true"]):
        pytest.skip("`unshare` or `ip` does not work here")
    return finish(start(*words, prefix=prefix))


def test_without_namespaces_workers_are_refused(run):
    outcome = without_namespaces(on_workers(run, "all_reduce"), has_network=True)
    outcome.refused("listen on every interface", "cluster.trusted_network = True")
    assert not run.path.exists()


@slow
@pytest.mark.parametrize("is_trusted", [True, False], ids=["trusted", "offline"])
def test_without_namespaces_workers_train_if_the_network_is_safe(is_trusted, run):
    words = on_workers(run, "all_reduce", f"cluster.trusted_network = {is_trusted}")
    without_namespaces(words, has_network=is_trusted).ok()
    assert run.results()["rounds"][0]["worker_steps"] == [20, 20]


@pytest.mark.parametrize(
    "index, message", [(0, "worker_1 did not join"), (1, "worker_0 did not start")]
)
def test_a_node_does_not_wait_for_ever(index, message, run, monkeypatch):
    # No server starts before all have joined.
    cluster = {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}
    task = {"type": "worker", "index": index}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    words = run.words("cluster.wait_seconds = 1")
    cli(*words, "--gin_file=all_reduce.gin").refused(message, "cluster.wait_seconds", status=1)
