"""Decides from the flags, gin and TF_CONFIG who takes part in a run."""

import contextlib
import os
from typing import Iterator, Optional

from naive_student import errors
from naive_student.experiments.console import Console
from naive_student.experiments.launch import chief, launchers, tf_config
from naive_student.experiments.planning import cluster
from naive_student.experiments.store.run_dir import RunDir

_CACHE = "NAIVE_STUDENT_CACHE"


def layout_of(
    settings: cluster.Cluster, workers: int, console: Console
) -> Optional[tf_config.Layout]:
    """Returns the cluster of machines that this process belongs to, if any."""
    text = os.environ.get("TF_CONFIG", "").strip()
    if text in ("", "{}"):
        if settings.mode and workers == 1:
            console.say(
                f"Note: with no --workers and no TF_CONFIG, {settings.mode} has one worker."
            )
        return None
    if not settings.mode:
        console.warn(
            "TF_CONFIG is set, and is not used. To train on that cluster, add all_reduce.gin, "
            "ps_sync.gin or ps_async.gin after the recipe."
        )
        return None
    if workers > 1:
        raise errors.InputError(
            "--workers starts a cluster on this machine, and TF_CONFIG describes another. Leave "
            "one of them out."
        )
    found = tf_config.parse(text, settings.mode)
    if found.idle:
        console.warn(f"{settings.mode} uses no parameter servers, so those of TF_CONFIG stay idle.")
    return found if found.followers else None


def crew_of(
    nodes: Optional[tf_config.Layout],
    workers: int,
    run: RunDir,
    settings: cluster.Cluster,
    console: Console,
) -> launchers.Crew:
    if nodes:
        return chief.Remote(nodes, run, settings, console)
    return launchers.Local(workers, settings, console) if workers > 1 else launchers.Crew()


@contextlib.contextmanager
def shared_cache(run: RunDir) -> Iterator[None]:
    """Puts the cache in the run directory, which every node sees, unless it has a place."""
    run.cluster.mkdir(parents=True, exist_ok=True)
    if os.environ.get(_CACHE):
        yield
        return
    os.environ[_CACHE] = str(run.cache.absolute())
    try:
        yield
    finally:
        del os.environ[_CACHE]
