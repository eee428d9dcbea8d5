"""`train`: checks everything that can be checked, shows the plan, and runs it."""

import contextlib
from pathlib import Path
from typing import Dict, List, Mapping, Sequence

import gin

from naive_student import compat, errors, serialization
from naive_student.estimators.metrics import metric_values
from naive_student.estimators.tasks.model import ModelSummary, Shapes
from naive_student.experiments.cli.commands import train_summary
from naive_student.experiments.cli.commands.inputs import Inputs
from naive_student.experiments.console import Console, as_typed
from naive_student.experiments.launch import chief, joining
from naive_student.experiments.launch.follower import Follower
from naive_student.experiments.launch.launchers import Crew
from naive_student.experiments.planning import cluster, controls, planner, runtime
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.training import initial_weights, resume
from naive_student.experiments.training.runner import Runner
from naive_student.hooks import image_summaries
from naive_student.input_fns import records
from naive_student.input_fns.datasets.readers import class_folders
from naive_student.input_fns.findings import Findings, raise_all
from naive_student.input_fns.preparation import prepare
from naive_student.output_folders import RunOutputs

_ALONE = {
    True: "--gin_file=supervised.gin",
    False: "--gin_param=\"experiment.rounds=['teacher']\"",
}


def run(inputs: Inputs, run_dir: Path, workers: int, dry_run: bool, console: Console) -> None:
    folder = RunDir(run_dir)
    config = inputs.configure(console, folder.edition())
    controls.all_plans()  # A mistake in the settings need not wait for the data.
    settings = cluster.Cluster()
    nodes = joining.layout_of(settings, workers, console)
    folder.check_usable(inputs.paths())
    notice = runtime.unused_gpu()
    if notice:
        console.warn(notice)
    joins = nodes is not None and not dry_run
    if nodes and joins and nodes.name != nodes.chief:
        with joining.shared_cache(folder):
            Follower(nodes, folder, settings, console).run()
        return
    with contextlib.ExitStack() as stack:
        # A new run's folder is made only once its inputs have proved good. Other nodes, though,
        # must hear of bad ones there.
        locks_now = joins or (folder.marker.exists() and not dry_run)
        lock = stack.enter_context(folder.locked()) if locks_now else None
        crew = joining.crew_of(nodes, workers, folder, settings, console)
        if isinstance(crew, chief.Remote) and joins:
            stack.enter_context(joining.shared_cache(folder))
            stack.enter_context(crew.leading())
        findings = Findings()
        prepared = inputs.read(findings, console, decode_video=not dry_run)
        data = prepared.data
        with contextlib.suppress(FileNotFoundError, errors.InputError):  # It is written afresh.
            data = data.with_digests_from(serialization.read(folder.data, records.Data))
        inputs.describe(prepared, findings, console)
        plans = checked_plans(prepared, findings)
        outlines = _outlines(plans, data)
        shapes = {name: outline.shapes for name, outline in outlines.items()}
        undone = [plan for plan in plans if not folder.round(plan.name).result("train")]
        _check_shares(undone, shapes, crew, console)
        outside = initial_weights.check(plans, shapes, data, folder, console, download=not dry_run)
        if lock is None and not dry_run:
            lock = stack.enter_context(folder.locked())
        guard = resume.Guard(folder, plans, data, ["naive-student", "train", *inputs.as_flags()])
        unknown = ["the unlabeled data", "Round.steps"] if prepared.pending_frames else []
        guard.check_all(outside, unknown)
        train_summary.show_plan(plans, outlines, outside, prepared, folder, crew, console)
        if lock is None:
            return
        crew.lock = lock
        folder.mark(config.import_paths, inputs.data_flags())
        outputs = RunOutputs(run_dir, console.warn)
        outputs.write_text(folder.config, config.text)
        serialization.write(folder.data, data)
        try:
            crew.assemble()
            standings = Runner(folder, outputs, config, data, guard, crew, console).run_rounds(
                plans, outside
            )
        except (errors.Interrupted, KeyboardInterrupt) as error:
            places = [f"--run_dir={run_dir}", *[f"--workers={workers}"] * (workers > 1)]
            command = as_typed(["naive-student", "train", *inputs.as_flags(), *places])
            said = error.text if isinstance(error, errors.Interrupted) else "Interrupted."
            raise errors.Interrupted(
                f"{said} To resume, run the same command:\n  {command}"
            ) from None
    train_summary.show_results(standings, plans, folder, inputs.data_dir, data, console)


def _check_shares(
    plans: Sequence[planner.Plan], shapes: Mapping[str, Shapes], crew: Crew, console: Console
) -> None:
    for plan in plans:
        count = crew.sharing if crew.mode else len(cluster.devices_for(plan))
        warning = cluster.check_shares(plan, shapes[plan.name], count)
        if warning:
            console.warn(warning)
    if any(plan.optimizer.mixed_precision for plan in plans) and not compat.has_gpu():
        console.warn("optimizer.mixed_precision has no effect without a GPU.")


def checked_plans(prepared: prepare.Prepared, findings: Findings) -> List[planner.Plan]:
    """Returns the rounds as fitted to the data, or raises if the data cannot serve them."""
    raise_all(findings.training_blockers)
    plans = controls.all_plans(planner.DatasetSize.of(prepared.data, prepared.pending_frames))
    for plan in plans:
        with errors.prefixed(f"Round {plan.name}"):
            _check_against_data(plan, prepared)
    return plans


def _outlines(plans: Sequence[planner.Plan], data: records.Data) -> Dict[str, ModelSummary]:
    """Builds each distinct network once."""
    outlines: Dict[str, ModelSummary] = {}
    models = [plan.model(data) for plan in plans]
    for plan, model in zip(plans, models):
        first = plans[models.index(model)].name
        with gin.config_scope(plan.scope):
            outlines[plan.name] = outlines.get(first) or model.summary()
    return outlines


def _check_against_data(plan: planner.Plan, prepared: prepare.Prepared) -> None:
    data, task = prepared.data, plan.round.task
    task.check_domain(plan.model(data).domain)
    if task.DENSE and prepared.format == class_folders.NAME:
        raise errors.InputError(
            "the data has a folder for each class, and no masks. Use --gin_file=classification.gin."
        )
    if not task.DENSE and any(sum(map(bool, record.pixels)) > 1 for record in data.train):
        raise errors.InputError(
            f"the {task.NAME} task needs one class an image, and the data has masks. Lay it out as "
            f"{class_folders.LAYOUT}, or use another recipe."
        )
    if plan.round.uses_unlabeled and not data.unlabeled and not prepared.pending_frames:
        raise errors.InputError(
            "its teacher has nothing to label. Add images or video with --unlabeled, or train on "
            f"the labels alone with {_ALONE[task.DENSE]}."
        )
    plan.labeling.thresholds(data.class_names)
    names = {spelling for record in data.val for spelling in image_summaries.spellings(record.name)}
    for name in plan.pictures.samples:
        if name not in names:
            raise errors.InputError(
                f"image_summaries.samples names '{name}', which is no validation image. "
                f"{errors.suggest(name, names)}"
            )
    absent = [name for name, count in zip(data.class_names, data.class_pixels("val")) if not count]
    known = [
        "loss",
        *metric_values.flatten(task.metrics(task.empty_tally(data.classes), data.classes)),
    ]
    if plan.metric not in known:
        raise errors.InputError(
            f"evaluation.metric cannot be '{plan.metric}'. {errors.suggest(plan.metric, known)}"
        )
    if plan.metric.partition("/")[2] in absent:
        raise errors.InputError(
            f"evaluation.metric is '{plan.metric}', but val has no such pixel. Choose another."
        )
