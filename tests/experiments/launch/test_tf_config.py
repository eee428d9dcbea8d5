"""Reading TF_CONFIG."""

import json

import pytest
from helpers import (
    cli,
)

from naive_student.experiments.launch import tf_config


def tf_config_text(kind="worker", index=0, **jobs):
    return json.dumps({"cluster": jobs, "task": {"type": kind, "index": index}})


def test_the_first_worker_is_the_chief_unless_one_is_named():
    spec = tf_config.parse(
        tf_config_text("worker", 1, worker=["a:1", "b:1"], ps=["c:1"]), "all_reduce"
    )
    assert (spec.node, spec.chief, spec.servers) == ("worker_1", "worker_0", ())
    assert spec.followers == ["worker_1", "ps_0"]
    spec = tf_config.parse(
        tf_config_text(worker=["a:1"], master=["[::1]:1"], ps=["c:1"]), "ps_sync"
    )
    assert [node.name for node in spec.workers] == ["master_0", "worker_0"]


@pytest.mark.parametrize(
    "text, message",
    [
        ("{'cluster': 1}", "not JSON"),
        ("[]", "needs a 'cluster' and a 'task'"),
        (tf_config_text(workers=["a:1"]), "Did you mean 'worker'?"),
        (tf_config_text(worker="a:1"), "must be a list"),
        (tf_config_text(worker=["a"]), '"a" is not host:port'),
        (tf_config_text(worker=["a:70000"]), "is not host:port"),
        (tf_config_text(index=1, worker=["a:1"]), "has no task"),
        (tf_config_text("chief", chief=["a:1", "b:1"]), "needs one chief"),
        (tf_config_text(worker=["a:1", "a:1"]), "two tasks share a:1"),
        (tf_config_text(worker=["a:1", "b:1"]), "needs a 'ps' job"),
        (tf_config_text("evaluator", worker=["a:1"]), "evaluate --watch"),
    ],
)
def test_a_bad_tf_config_is_refused(text, message, run, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    cli(*run.words(), "--gin_file=ps_sync.gin", "--dry_run").refused("TF_CONFIG", message)


def test_tf_config_counts_only_with_a_mode_and_never_with_workers(run, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", tf_config_text(worker=["127.0.0.1:1", "127.0.0.1:2"]))
    assert "TF_CONFIG is set, and is not used" in run.plan().ok()
    words = [*run.words(), "--gin_file=all_reduce.gin", "--dry_run"]
    assert "Cluster: all_reduce, 2 workers" in cli(*words).ok()
    cli(*words, "--workers=2").refused("--workers", "TF_CONFIG")
    assert not run.path.exists()
