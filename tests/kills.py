"""Leaves a command's output folder as a SIGKILL at a chosen moment would."""

import itertools
import os
import shutil

import pytest
from helpers import cli, snapshot


def run(folder, step, *words):
    """Kills a command before its rename or deletion of that number, if it gets so far.

    The folder is copied at that moment, and the copy takes its place when the command has ended.
    Unlike a signal, that hits the same step each time, and needs no new process.
    """
    steps, copy = itertools.count(), folder.with_name(f"{folder.name} at the kill")

    def watched(operation):
        def counted(path, *others, **options):
            is_inside = str(path).startswith(f"{folder}/") and os.path.exists(path)
            if is_inside and next(steps) == step:
                shutil.copytree(folder, copy)
            return operation(path, *others, **options)

        return counted

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", watched(os.replace))
        patch.setattr(type(folder), "unlink", watched(type(folder).unlink))
        outcome = cli(*words)
    assert outcome.status in (0, 2), outcome.err
    if copy.exists():
        shutil.rmtree(folder, ignore_errors=True)
        copy.rename(folder)


def visible(folder):
    return {path: content for path, content in snapshot(folder).items() if path.name[0] != "."}
