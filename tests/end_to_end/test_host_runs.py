"""Clusters of separate hosts, each of which runs `train` with its own TF_CONFIG."""

import os
import shutil
import time

import numpy as np
import pytest
from helpers import Run, cli, finish, params, read_json, wait_until
from hosts import Hosts, finish_all

from naive_student.estimators.training import checkpoints

pytestmark = pytest.mark.slow

PATIENT = "cluster.silence_seconds = 120"


@pytest.fixture
def hosts(tmp_path):
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("hosts need root, and iproute2's `ip`")
    with Hosts(tmp_path) as made:
        yield made
        wait_until(lambda: not made.processes(), 15)


@pytest.mark.parametrize("mode", ["all_reduce", "ps_sync", "ps_async"])
def test_the_demo_runs_all_its_rounds(mode, hosts, tmp_path):
    run = Run(tmp_path / "run", None)
    words = ["train", "--gin_file=demo.gin", f"--run_dir={run.path}"]
    words += params("import faults", "Round.task = @Faulty()", "experiment.step_scale = 0.05")
    words += params("evaluation.every = 1000", "image_summaries.worst = 0", "Tiny.stages = 2")
    words += params("unlabeled.max_frames = 25", "finetune/Round.steps = 300")
    ends = finish_all(hosts.start_all(mode, words))
    assert all("The run is done" in ends[job].ok() for job in ends if job != "chief"), ends
    assert "teacher has labelled 25 frames" in ends["chief"].ok()
    rows = run.results()["rounds"]
    assert [row["steps"] for row in rows] == [15, 20, 20, 15]
    for row in rows:
        seen = [run.batches(row["name"], node) for node in (None, "worker_0")]
        counts = [sum(step <= row["steps"] for step, _ in batches) for batches in seen]
        assert row["worker_steps"] == counts and min(counts) > 0
        assert sum(counts) == row["steps"] * (1 if mode == "ps_async" else 2)
        assert not {digest for _, digest in seen[0]} & {digest for _, digest in seen[1]}
    assert len(read_json(run.round("student_2") / "pseudo_labels.json")["frames"]) == 25
    assert not (run.path / "cluster").exists()
    assert len(list(run.round("teacher").glob("events.*"))) == 1
    assert not list(run.round("teacher").glob("tmp_*"))


def test_a_late_node_a_lost_server_a_lost_chief_and_a_stop_lose_nothing(
    hosts, run, inject, tmp_path, scenes
):
    undisturbed = Run(tmp_path / "undisturbed", scenes)
    cli(*undisturbed.words(), "--gin_file=ps_sync.gin", "--workers=2").ok()
    words = run.words("cluster.silence_seconds = 5")

    def paused_at(step, nodes):
        pause = inject(f"first.pause_train.{step}")
        started = nodes()
        wait_until(pause.with_name("paused").exists)
        return started, pause

    def release(pause):
        pause.unlink()
        pause.with_name("paused").unlink()

    def with_a_late_worker():
        nodes = {job: hosts.start(job, "ps_sync", words) for job in ("chief", "ps")}
        assert any("Waiting for worker_0" in line for line in nodes["chief"].stdout)
        return {**nodes, "worker": hosts.start("worker", "ps_sync", words)}

    nodes, pause = paused_at(7, with_a_late_worker)
    nodes["ps"].kill()
    release(pause)
    ends = finish_all(nodes)
    for job in ("chief", "worker"):
        ends[job].refused("ps_0 has not answered", "resumes", status=1)

    nodes, pause = paused_at(12, lambda: hosts.start_all("ps_sync", words))
    nodes["chief"].kill()
    ends = finish_all(nodes)
    release(pause)
    for job in ("worker", "ps"):
        ends[job].refused("chief_0 has not answered", status=1)

    nodes, pause = paused_at(13, lambda: hosts.start_all("ps_sync", words))
    nodes["worker"].terminate()
    wait_until(lambda: read_json(run.path / "cluster/worker_0.json")["is_leaving"])
    time.sleep(2)  # For the chief to pass that on.
    release(pause)
    ends = finish_all(nodes)
    ends["chief"].refused("Interrupted, and saved at step 13", status=1)
    for end in ends.values():
        end.refused("Interrupted", status=1)

    # A node that is started again in time, as Kubernetes does, costs only a restart.
    nodes, pause = paused_at(18, lambda: hosts.start_all("ps_sync", run.words(PATIENT)))
    nodes["worker"].kill()
    finish(nodes["worker"])
    nodes["worker"] = hosts.start("worker", "ps_sync", run.words(PATIENT))
    release(pause)
    ends = finish_all(nodes)
    assert "Restarting it (1 of 2)" in [end.ok() for end in ends.values()][0]
    # Ops run side by side here, so sums may round differently from one run to the next.
    ours, theirs = (checkpoints.read(one.round() / "best.ckpt") for one in (run, undisturbed))
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4, rtol=0, err_msg=name)
    assert run.results()["rounds"][0]["worker_steps"] == [20, 20]


def test_every_node_hears_of_bad_input_and_of_a_broken_link(hosts, run):
    ends = finish_all(hosts.start_all("all_reduce", run.words("Round.batch_size = 1")))
    for end in ends.values():
        end.refused("each of 2 workers needs a crop")
    hosts.unplug("worker")
    ends = finish_all(hosts.start_all("all_reduce", run.words("runtime.max_restarts = 0")))
    for end in ends.values():
        end.refused("cannot reach", ":2222", status=1)
