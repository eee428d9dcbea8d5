"""NaNs, damaged files, hangs and a full disk: each is recovered from, or gets its message."""

import dataclasses
import shlex
import shutil
import subprocess

import numpy as np
import psutil
import pytest
from helpers import COMMAND, events, finish, read_json, stages_of, wait_until

from naive_student.estimators.training import checkpoints
from naive_student.experiments.store.run_dir import RunDir


def test_every_kind_of_nan_is_rolled_back_and_its_batches_are_skipped(run, undisturbed, inject):
    # Steps 5, 10, 15 and 20 save; every step writes summaries; step 20 is the last.
    faults = [
        ("nan_loss.3", "loss/cross_entropy", 0),
        ("nan_gradient.10", "gradient of heads/classes/bias", 5),
        ("inf_loss.12", "loss/cross_entropy", 10),
        ("nan_weight.20", "variable backbone/conv1/moving_mean", 15),
    ]
    for fault, _, _ in faults:
        inject(f"first.{fault}")
    assert run.train("rollback.max_tries = 4").ok().count("Rolling back") == 4
    rollbacks = run.history()["rollbacks"]
    assert [(entry["tensor"], entry["restored"]) for entry in rollbacks] == [
        fault[1:] for fault in faults
    ]
    assert [entry["rate_factor"] for entry in rollbacks] == [1 / 2, 1 / 4, 1 / 8, 1 / 16]
    steps, batches = zip(*run.batches())
    assert steps == (*range(1, 4), *range(1, 11), *range(6, 13), *range(11, 21), *range(16, 21))
    assert list(batches[:20]) == [batch for _, batch in undisturbed.batches()]
    assert len(set(batches)) == len(batches)

    def last_rate(finished):
        values = [value for event in events(finished.round()) for value in event.summary.value]
        return [value.simple_value for value in values if value.tag == "learning_rate"][-1]

    assert last_rate(run) == pytest.approx(last_rate(undisturbed) / 16)
    assert run.results()["rounds"][0]["rollbacks"] == 4
    assert run.digest() != undisturbed.digest()


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["nan_gradient.20", "nan_eval.20"])
def test_a_nan_on_the_last_step_or_in_its_evaluation(fault, unfinished, inject):
    inject(f"first.{fault}")
    assert "Rolling back to step 15" in unfinished.train().ok()
    assert all(np.isfinite(metrics["loss"]) for metrics in unfinished.evaluations().values())
    assert list(unfinished.evaluations()) == [10, 20]


@pytest.mark.slow
def test_a_lasting_nan_goes_further_back_and_then_stops_with_the_facts(unfinished, inject):
    fault = inject("first.nan_loss.17", always=True)
    outcome = unfinished.train("rollback.max_tries = 2")
    outcome.refused(
        "after 2 rollbacks", "step 17", "loss/cross_entropy", "samples synthetic_0", status=1
    )
    assert [entry["restored"] for entry in unfinished.history()["rollbacks"]] == [15, 10]
    for step in checkpoints.saved_steps(unfinished.round()):
        assert (
            checkpoints.read(checkpoints.prefix_at_step(unfinished.round(), step))["global_step"]
            == step
        )
    assert not (unfinished.path / "export").exists()
    fault.unlink()
    unfinished.train().ok()


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


DAMAGES = {
    "emptied index": ("model.ckpt-15.index", lambda content: b""),
    "truncated data": ("model.ckpt-15.data-00000-of-00001", lambda content: content[:-9]),
    "flipped bit": ("model.ckpt-15.data-00000-of-00001", flip_a_bit),
    "garbled state": ("checkpoint", lambda content: b"\x00\xffmodel_checkpoint"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_checkpoint_is_set_aside_and_the_result_is_the_same(
    damage, unfinished, undisturbed
):
    name, change = DAMAGES[damage]
    path = unfinished.round() / name
    path.write_bytes(change(path.read_bytes()))
    out = unfinished.train().ok()
    if name == "checkpoint":
        assert "resuming at step 15" in out
    else:
        assert "model.ckpt-15 is damaged" in out
        assert "resuming at step 10" in out
        assert (unfinished.round() / "set_aside" / name).exists()
    assert unfinished.digest() == undisturbed.digest()


@pytest.mark.parametrize("name", ["best.ckpt.data-00000-of-00001", "saved_model/saved_model.pb"])
def test_damaged_results_of_a_finished_round_are_made_again(name, finished, undisturbed):
    path = finished.round() / name
    path.write_bytes(flip_a_bit(path.read_bytes()))
    assert "made again" in finished.train().ok()
    assert finished.digest() == undisturbed.digest()
    assert (
        finished.results()["rounds"][0]["metrics"] == undisturbed.results()["rounds"][0]["metrics"]
    )


@pytest.mark.slow
def test_lost_pseudo_labels_are_made_again_and_edited_ones_are_never_overwritten(finished, inject):
    bindings = "experiment.rounds = ['first', 'second']", "second/Round.teacher = 'first'"
    inject("second.kill_train.7")
    finished.train(*bindings).refused("killed", status=1)
    first, *_, last = sorted(finished.round("second").rglob("*.png"))
    original = first.read_bytes()
    shutil.copy(last, first)
    finished.train(*bindings).refused("edited", first)
    first.write_bytes(b"")
    assert "made again" in finished.train(*bindings).ok()
    assert first.read_bytes() == original


def test_a_diverged_teacher_writes_no_pseudo_labels(finished):
    # Finite weights that overflow: only the outputs can show it.
    folder = RunDir(finished.path).round("first")
    weights = {
        name: value * 1e25 if name in ("backbone/conv1/kernel", "heads/classes/kernel") else value
        for name, value in checkpoints.read(folder.weights).items()
    }
    checkpoints.write(
        folder.weights, {name: value.astype(value.dtype) for name, value in weights.items()}
    )
    record = folder.started_training()
    result = dataclasses.replace(record.result, digest=checkpoints.digest(folder.weights))
    folder.write_record(dataclasses.replace(record, result=result))
    outcome = finished.train(
        "experiment.rounds = ['first', 'second']", "second/Round.teacher = 'first'"
    )
    outcome.refused("must not label", status=1)
    assert not list(finished.round("second").rglob("*.png"))


def test_a_lone_stages_connection_error_is_not_taken_for_a_lost_node(run, inject):
    inject("any.refused_input.2")
    outcome = run.train()
    outcome.refused("training failed (ConnectionRefusedError: the image store is down)", status=1)
    assert "Restarting" not in outcome.out


def test_a_stalled_input_gets_its_stacks_dumped_and_is_restarted(unfinished, undisturbed, inject):
    inject("any.stall_input.17")
    assert "Restarting it (1 of 2)" in unfinished.train("runtime.stall_seconds = 8").ok()
    assert "in _make_batch_or_stall" in (unfinished.round() / "log.txt").read_text()
    assert unfinished.digest() == undisturbed.digest()


@pytest.mark.slow
def test_restarts_are_bounded(unfinished, inject):
    inject("any.stall_input.17", always=True)
    outcome = unfinished.train("runtime.stall_seconds = 3", "runtime.max_restarts = 1")
    outcome.refused("Giving up after 1 restarts", "log.txt", status=1)
    assert outcome.out.count("Restarting") == 1


def test_an_input_that_runs_dry_is_no_success(unfinished, inject):
    inject("any.dry_input.17")
    unfinished.train().refused("StopIteration", "log.txt", status=1)
    assert read_json(unfinished.round() / "train.json")["result"] is None


@pytest.mark.parametrize("free_kilobytes", [0, pytest.param(48, marks=pytest.mark.slow)])
def test_a_full_disk_is_named_and_the_run_resumes(
    free_kilobytes, unfinished, undisturbed, tmp_path
):
    disk, private = tmp_path / "disk", ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=4m none {disk}"
    if not shutil.which("unshare") or subprocess.call([*private, mount]):
        pytest.skip("a private tmpfs cannot be mounted here")
    words = [
        f"--run_dir={disk}/run" if word.startswith("--run_dir") else word
        for word in unfinished.words()
    ]
    script = f"""
        {mount} && mv {unfinished.path} {disk}/run
        cat /dev/zero > {disk}/filler 2> /dev/null; truncate -s -{free_kilobytes}K {disk}/filler
        {" ".join(map(shlex.quote, [*COMMAND, *words]))}; status=$?
        cp -r {disk}/run {unfinished.path}; exit $status
    """
    done = subprocess.run([*private, script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: The disk that holds {disk}")
    assert "resuming at step" in unfinished.train().ok()
    assert unfinished.digest() == undisturbed.digest()


@pytest.mark.slow
@pytest.mark.skipif(not psutil.LINUX, reason="only Linux can limit another process")
def test_a_failed_write_leaves_the_earlier_checkpoints_whole(unfinished, undisturbed, inject):
    pause = inject("first.pause_train.17")
    process = unfinished.start()
    wait_until(pause.with_name("paused").exists)
    (stage,) = stages_of(process.pid)
    stage.rlimit(psutil.RLIMIT_FSIZE, (20_000, 20_000))  # Room for a record, but no checkpoint.
    pause.unlink()
    finish(process).refused("free some space", status=1)
    assert "resuming at step 15" in unfinished.train().ok()
    assert unfinished.digest() == undisturbed.digest()
