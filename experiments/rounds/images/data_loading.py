"""Reads, checks and describes the image data that the flags of `check` or `train` name."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, Dict, List, Optional

import numpy as np

from naive_student.base import errors, files, serialization
from naive_student.base.output_folders import OutputFolder
from naive_student.experiments.console import Console, shell_command
from naive_student.experiments.planning import planner
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.rounds import initial_weights
from naive_student.experiments.rounds.base import Request
from naive_student.experiments.rounds.images import data_fingerprints, plan_checks, seen_images
from naive_student.experiments.store import previous_run
from naive_student.experiments.store.run_dir import RoundDir
from naive_student.input_fns import records, spec
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.findings import Findings, raise_all
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import contact_sheet, prepare
from naive_student.input_fns.readers import class_folders


def check(
    inputs: Inputs, output_dir: Optional[Path], findings: Findings, console: Console
) -> Dict[str, Any]:
    """Does what `api.check` does. If that fails, `findings` has all that was found until then."""
    data_paths = inputs.data_paths()
    if output_dir is not None:
        files.check_writable_folder(output_dir, "--output_dir")
        files.check_outside(output_dir, data_paths, "--output_dir")
    prepared = read_data(inputs, findings, shrink=False)
    if inputs.gin_file and not findings.training_blockers:
        findings.warnings += _check_recipe(prepared)
    findings.warnings += findings.training_blockers
    data, sheet = prepared.data, output_dir and output_dir / "contact_sheet.png"
    if sheet:
        with OutputFolder(sheet.parent).replacing(sheet) as temporary:
            contact_sheet.write(temporary, data)
    describe_data(inputs, prepared, findings, console)
    has_class_folders = prepared.format == class_folders.NAME
    _show_class_counts(data, "images" if has_class_folders else "pixels", console)
    if data.thing_names:
        _show_instances(data, console)
    console.say(
        f"Look at the labels in {sheet}"
        if sheet
        else "Add --output_dir=DIR for a contact sheet of the labels."
    )
    if not findings.training_blockers:
        command = ["naive-student", "train", *inputs.as_words()]
        if not inputs.gin_file and (has_class_folders or not data.unlabeled):
            command.append(f"--gin_file={'classification' if has_class_folders else 'quick'}.gin")
        console.say(f"No problems. Next:\n  {shell_command([*command, '--run_dir=runs/first'])}")
    return _as_json(prepared, findings, sheet)


def _check_recipe(prepared: prepare.Prepared) -> List[str]:
    """Refuses a recipe that `train` would refuse for these labels, and returns its warnings."""
    data = prepared.data
    if prepared.folds:  # Only the names count here, so the images need not be shrunk.
        data = dataclasses.replace(
            data, train=[*data.train, *data.val], val=[], folds=prepared.folds
        )
    # Labels are often checked before there is any footage.
    plans = plan_checks.checked_plans(data, prepared.format, needs_unlabeled=False)
    return plan_checks.warnings(plans, data)


def _show_instances(data: records.Data, console: Console) -> None:
    console.say("Classes with instances, for panoptic.gin:")
    rows = []
    for name, statistics in _instances_by_class(data).items():
        *counts, crowd_share = statistics.values()
        rows.append([name, *(f"{count:,}" for count in counts), f"{crowd_share:.1%}"])
    console.table(["class", "instances", "most in an image", "mean pixels", "in crowds"], rows)


def _show_class_counts(data: records.Data, unit: str, console: Console) -> None:
    """Prints each class's 'pixels' or 'images' in each split."""
    columns = {}
    for split in spec.SPLITS:
        pixels = [record.pixels for record in getattr(data, split)]
        if pixels:
            counts = np.sum(np.sign(pixels) if unit == "images" else pixels, axis=0)
            total = max(counts.sum(), 1)
            columns[f"{split} {unit}"] = [f"{count:,} ({count / total:5.1%})" for count in counts]
    console.table(["class", *columns], list(zip(data.class_names, *columns.values())))


def _as_json(
    prepared: prepare.Prepared, findings: Findings, sheet: Optional[Path]
) -> Dict[str, Any]:
    data = prepared.data
    unlabeled = {**prepared.unused, "train": len(data.unlabeled)}
    splits = {
        split: {
            "labeled": len(getattr(data, split)),
            "unlabeled": unlabeled[split],
            "pixels": dict(zip(data.class_names, data.class_pixels(split).tolist())),
        }
        for split in spec.SPLITS
        if getattr(data, split) or unlabeled[split]
    }
    return {
        "format_version": 1,
        "format": prepared.format,
        "classes": data.class_names,
        "things": data.thing_names,
        "instances": _instances_by_class(data),
        "working_size": data.working_size,
        "splits": splits,
        "problems": [],
        "warnings": findings.warnings,
        "notes": findings.notes,
        "contact_sheet": sheet and str(sheet),
    }


def _instances_by_class(data: records.Data) -> Dict[str, Dict[str, float]]:
    """Returns the statistics of each thing, from records that have not been shrunk."""
    labeled, statistics = [*data.train, *data.val, *data.test], {}
    with_instances = [record for record in labeled if record.instance_counts]
    for name in data.thing_names:
        index = data.class_names.index(name)
        counts = [record.instance_counts[index] for record in with_instances]
        area = sum(
            round(record.instance_shares[index] * record.size[0] * record.size[1])
            for record in with_instances
        )
        pixels = sum(record.pixels[index] for record in labeled)
        statistics[name] = {
            "total": sum(counts),
            "most_in_an_image": max(counts, default=0),
            "mean_area": round(area / max(sum(counts), 1)),
            "crowd_share": round((pixels - area) / max(pixels, 1), 4),
        }
    return statistics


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
    config = run.stored_config() if request.has_trained() else None
    resumed = stored if config and data_fingerprints.has_same_split_settings(config.text) else None
    prepared = read_data(
        request.inputs,
        findings,
        decode_video=not request.is_dry_run,
        earlier=previous.data if previous else None,
        resumed=resumed,
        uses_instances=not resumed or any(p.round.task.USES_INSTANCES for p in planner.plans()),
    ).for_training()
    # The folds of a resumed run already allow for the models that it has learnt from.
    unchecked = [
        plan
        for plan in planner.all_plans()
        if not (resumed and request.started_training(plan.name))
    ]
    checkpoints = initial_weights.checkpoints_from_outside(unchecked)
    sources = {name: RoundDir(prefix.parent).saved_model for name, prefix in checkpoints.items()}
    data = seen_images.without_leaks(prepared.data, "Round.warm_start_from", sources, findings)
    names = {name for plan in unchecked for name in plan.round.teachers}
    teachers = {name: path for name, path in request.teachers.items() if name in names}
    data = seen_images.without_leaks(data, "Round.teacher", teachers, findings)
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
