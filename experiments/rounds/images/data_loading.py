"""Reads, checks and describes the image data that a command's flags name."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, Optional

from naive_student.base import errors, serialization
from naive_student.experiments.console import Console
from naive_student.experiments.planning import planner
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.rounds import initial_weights
from naive_student.experiments.rounds.base import Request
from naive_student.experiments.rounds.images import data_fingerprints, seen_images
from naive_student.experiments.store import previous_run
from naive_student.input_fns import records
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.findings import Findings, raise_all
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import prepare


def data_root(data_dir: Optional[Path]) -> Path:
    """Returns the folder of labelled data: --data_dir, or the synthetic scenes if gin asks."""
    if data_dir is not None:
        return errors.existing_path(data_dir, "--data_dir")
    if not DatasetOptions().synthetic:
        raise errors.InputError(
            "--data_dir is missing. Give the folder of your labelled images, or try the "
            "synthetic scenes with --gin_file=demo.gin."
        )
    return synthetic.folder()


def read_data(inputs: Inputs, findings: Findings, **how: Any) -> prepare.Prepared:
    """Calls `prepare.prepare`, whose further arguments `how` holds, on what the flags name."""
    root, *others = [data_root(path) for path in inputs.data_dir] or [data_root(None)]
    how.update(fold_count=planner.twin_folds(), further_roots=others)
    return prepare.prepare(root, inputs.unlabeled, findings, **how)


def describe_data(
    inputs: Inputs, prepared: prepare.Prepared, findings: Findings, console: Console
) -> None:
    """Prints the data's format and counts, and the notes and warnings about it."""
    console.end_progress()
    data = prepared.data
    folders = [f"{path} ({name} format)" for path, name in zip(inputs.data_dir, prepared.formats)]
    source = " and ".join(folders) or "synthetic street scenes"
    count = len(data.unlabeled) + prepared.pending_frames
    unlabeled = f"up to {count}" if prepared.pending_frames else count
    console.say(
        f"Data: {source}, {len(data.classes)} classes, working size "
        f"{data.working_size or 'unlimited'}"
    )
    val = f"{len(data.folds)} folds for val" if data.folds else f"{len(data.val)} val"
    console.say(
        f"  {len(data.train)} labelled, {unlabeled} unlabelled, {val}, {len(data.test)} test"
    )
    console.show(findings)


def for_training(
    request: Request, previous: Optional[previous_run.Previous], console: Console
) -> prepare.Prepared:
    """Returns the data as a run is to store it, with the folds and names that it has begun with."""
    run, findings, stored = request.run, Findings(console.progress), None
    with contextlib.suppress(FileNotFoundError, errors.InputError):  # It is written afresh.
        stored = serialization.read(run.data, records.Data)
    config = run.stored_config() if run.has_trained() else None
    resumed = stored if config and data_fingerprints.has_same_split_settings(config.text) else None
    prepared = read_data(
        request.inputs,
        findings,
        decode_video=not request.is_dry_run,
        earlier=previous.data if previous else None,
        resumed=resumed,
        uses_instances=not resumed or any(p.round.task.USES_INSTANCES for p in planner.plans()),
    ).for_training()
    # The folds of a resumed run already allow for the warm starts that it has made.
    unchecked = [
        plan
        for plan in planner.all_plans()
        if not (resumed and run.round(plan.name).started_training())
    ]
    checkpoints = initial_weights.checkpoints_from_outside(unchecked)
    data = seen_images.without_leaks(prepared.data, checkpoints, findings)
    if previous:
        data = previous.carried_into(data)
        changes = data_fingerprints.describe_labels(previous.data, data)
        findings.notes.append(f"Labels since {previous.history.path}: {changes}.")
    if stored:
        data = data_fingerprints.as_stored(stored, data)
    prepared = dataclasses.replace(prepared, data=data)
    describe_data(request.inputs, prepared, findings, console)
    raise_all(findings.training_blockers)
    return prepared
