"""Loads the gin configuration and the data that a command's flags name, and describes that data."""

from pathlib import Path
from typing import Optional

from naive_student import errors
from naive_student.experiments.cli.arguments.flags import Inputs
from naive_student.experiments.console import Console
from naive_student.experiments.planning import config, planner, workload_options
from naive_student.input_fns import records
from naive_student.input_fns.datasets import synthetic
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import prepare


def load_config(
    inputs: Inputs, console: Optional[Console], stored: Optional[config.Config] = None
) -> config.Config:
    """Applies the gin flags.

    Args:
      inputs: The flags.
      console: Gets the warnings. None drops them.
      stored: What the run or the sweep that is being resumed has stored.
    """
    is_workload = any(map(workload_options.is_bound_in, inputs.gin_param))
    default_files = [] if is_workload else ["default.gin"]
    loaded = config.load(inputs.gin_file or default_files, inputs.gin_param, stored)
    for warning in loaded.warnings:
        if console:
            console.warn(warning)
    if len(inputs.data_dir) > 1 and workload_options.is_bound_in(loaded.text):
        raise errors.InputError(
            f"A Workload takes one --data_dir, and is given {len(inputs.data_dir)}. Give a folder "
            "that holds them all, or name the others in Workload.params."
        )
    return loaded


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


def read_data(
    inputs: Inputs,
    findings: Findings,
    console: Console,
    decode_video: bool = True,
    shrink: bool = True,
    earlier: Optional[records.Data] = None,
    resumed: Optional[records.Data] = None,
) -> prepare.Prepared:
    """Reads and checks all data, with a progress bar. Warnings and notes go to `findings`."""
    try:
        root, *further_roots = [data_root(path) for path in inputs.data_dir] or [data_root(None)]
        return prepare.prepare(
            root,
            inputs.unlabeled,
            findings,
            console.progress,
            decode_video,
            shrink,
            planner.twin_folds(),
            further_roots,
            earlier,
            resumed,
            not resumed or any(plan.round.task.USES_INSTANCES for plan in planner.plans()),
        )
    finally:
        console.end_progress()


def describe_data(
    inputs: Inputs, prepared: prepare.Prepared, findings: Findings, console: Console
) -> None:
    """Prints the data's format and counts, and the notes and warnings about it."""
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
    show_findings(findings, console)


def show_findings(findings: Findings, console: Console) -> None:
    """Prints the notes, and then the warnings."""
    console.end_progress()
    for note in findings.notes:
        console.say(f"Note: {note}")
    for warning in findings.warnings:
        console.warn(warning)
