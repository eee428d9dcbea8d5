"""The `train` command: checks the settings, data and weights, and then trains every round.

A round is one model, such as the teacher or a student.
"""

import contextlib
import dataclasses
from typing import List, Optional, Sequence, Tuple, Union

from naive_student import compat, errors, files, serialization
from naive_student.experiments import code_digests
from naive_student.experiments.cli.arguments.flags import Inputs, Train
from naive_student.experiments.cli.commands import inputs, train_summary
from naive_student.experiments.cli.commands.custom import training as custom_training
from naive_student.experiments.console import Console, shell_command
from naive_student.experiments.launch import shared_cache, tf_config
from naive_student.experiments.launch.chief import RemoteCluster
from naive_student.experiments.launch.follower import Follower
from naive_student.experiments.launch.launchers import Launcher, LocalCluster
from naive_student.experiments.planning import cluster, controls, runtime, unused_bindings
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.report import pages
from naive_student.experiments.store import changes as changes_lib
from naive_student.experiments.store import fingerprints, previous_run
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.sweeps import study
from naive_student.experiments.training import initial_weights
from naive_student.experiments.training.resume import ResumeCheck
from naive_student.experiments.training.runner import Runner
from naive_student.experiments.workloads.base import Workload
from naive_student.experiments.workloads.custom.workload import CustomWorkload
from naive_student.experiments.workloads.images import (
    data_fingerprints,
    plan_checks,
    warm_start_leaks,
)
from naive_student.experiments.workloads.images.workload import ImageWorkload
from naive_student.input_fns import records
from naive_student.input_fns.findings import Findings, raise_all
from naive_student.output_folders import RunOutputs


def run(flags: Train, console: Console, recipe: Optional[Config] = None) -> None:
    """Runs the command. A sweep passes its `recipe` for a run that has none of its own yet."""
    run_dir = RunDir(flags.run_dir)
    stored = run_dir.stored_config()
    config = inputs.load_config(flags.inputs, console, stored or recipe)
    plans = controls.all_plans()  # A mistake in the settings need not wait for the data.
    # A sweep reports them itself, as a binding that one trial leaves unused may serve another.
    if recipe is None and not (run_dir.path.parent / study.MARKER).exists():
        unused = unused_bindings.reasons(config, in_sweep=False)
        for warning in unused_bindings.warnings(config, unused):
            console.warn(warning)
    cluster_options = cluster.Cluster()
    cluster_spec = tf_config.from_environment(cluster_options.mode, flags.workers, console)
    run_dir.check_usable(flags.inputs.data_paths())
    gpu_warning = runtime.unused_gpu_warning()
    if gpu_warning:
        console.warn(gpu_warning)
    if cluster_spec and cluster_spec.node != cluster_spec.chief and not flags.dry_run:
        with shared_cache.in_run_dir(run_dir):
            Follower(cluster_spec, run_dir, cluster_options, console).run()
        return

    launcher = Launcher()
    if cluster_spec:
        launcher = RemoteCluster(cluster_spec, run_dir, cluster_options, console)
    elif flags.workers > 1:
        launcher = LocalCluster(flags.workers, cluster_options, console)
    with contextlib.ExitStack() as stack:
        # A new run's folder is made only once its inputs have proved good. Other nodes, though,
        # must hear of bad ones there.
        if (cluster_spec or run_dir.marker.exists()) and not flags.dry_run:
            launcher.lock = stack.enter_context(run_dir.locked())
            if isinstance(launcher, RemoteCluster):
                stack.enter_context(shared_cache.in_run_dir(run_dir))
                stack.enter_context(launcher.connected())
        workload: Union[CustomWorkload, ImageWorkload]
        not_known, previous = [], previous_run.find(run_dir, flags.previous_run)
        if plans[0].workload:
            if previous:
                raise errors.InputError("--previous_run is for the image tasks. Leave it out.")
            workload = custom_training.load_workload(
                flags.inputs, config, plans, run_dir, launcher, console
            )
        else:
            if stored and run_dir.has_trained():
                changed = code_digests.changed(stored.code, config.code)
                changes_lib.check(run_dir.path, changed, config.accepts_changes, console.warn)
            workload, plans = load_workload(
                flags.inputs, run_dir, console, not flags.dry_run, previous
            )
            if recipe and flags.dry_run:
                plan_checks.check_trials_can_be_ranked(plans[-1], workload.data)
            untrained = [plan for plan in plans if not run_dir.round(plan.name).train_result()]
            _check_devices(untrained, workload, launcher, console)
            if workload.pending_frames:
                not_known = [fingerprints.UNLABELED_DATA, "Round.steps"]
        external_weights = initial_weights.check(
            plans, workload, run_dir, console, download=not flags.dry_run
        )
        if launcher.lock is None and not flags.dry_run:
            launcher.lock = stack.enter_context(run_dir.locked())
        command = ["naive-student", "train", *flags.inputs.as_words()]
        resume_check = ResumeCheck(run_dir, plans, workload, command)
        resume_check.check_run(external_weights, not_known)
        if isinstance(workload, CustomWorkload):
            custom_training.show_plan(plans, workload, run_dir, launcher, console)
        else:
            train_summary.show_plan(plans, workload, external_weights, run_dir, launcher, console)
        if flags.dry_run:
            return

        run_dir.write_marker(config, flags.inputs.absolute_data_words())
        if previous and previous != previous_run.stored_in(run_dir):
            previous.store_in(run_dir)
        outputs = RunOutputs(run_dir.path, console.warn)
        outputs.write_text(run_dir.config, config.text)
        if isinstance(workload, CustomWorkload):
            serialization.write(run_dir.workload, workload.record)
            serialization.write(run_dir.data_files, workload.data_files)
        else:
            serialization.write(run_dir.data, workload.data)
            files.remove(run_dir.workload)  # Of an attempt that never trained.

        def write_report() -> None:
            outputs.write_text(run_dir.report, pages.of_run(run_dir))

        runner = Runner(
            run_dir, outputs, config, workload, resume_check, launcher, console, write_report
        )
        try:
            launcher.wait_for_nodes()
            results = runner.run_rounds(plans, external_weights)
        except (errors.Interrupted, KeyboardInterrupt) as error:
            cause = error.text if isinstance(error, errors.Interrupted) else "Interrupted."
            workers = [f"--workers={flags.workers}"] if flags.workers > 1 else []
            same_command = shell_command([*command, f"--run_dir={run_dir.path}", *workers])
            raise errors.Interrupted(
                f"{cause} To resume, run the same command:\n  {same_command}"
            ) from None
    if isinstance(workload, CustomWorkload):
        custom_training.show_results(results, workload, run_dir, console)
    else:
        train_summary.show_results(
            results, plans, run_dir, flags.inputs.data_dir, workload.data, console
        )


def load_workload(
    flags: Inputs,
    run_dir: RunDir,
    console: Console,
    decode_video: bool = True,
    previous: Optional[previous_run.Previous] = None,
) -> Tuple[ImageWorkload, List[Plan]]:
    """Reads and describes the data, and returns it with the rounds as fitted to it."""
    findings, earlier = Findings(), previous.data if previous else None
    stored = None
    with contextlib.suppress(FileNotFoundError, errors.InputError):  # It is written afresh.
        stored = serialization.read(run_dir.data, records.Data)
    config = run_dir.stored_config() if run_dir.has_trained() else None
    resumed = stored if config and data_fingerprints.has_same_split_settings(config.text) else None
    prepared = inputs.read_data(
        flags, findings, console, decode_video, earlier=earlier, resumed=resumed
    ).for_training()
    # The folds of a resumed run already allow for the warm starts that it has made.
    unchecked = [
        plan
        for plan in controls.all_plans()
        if not (resumed and run_dir.round(plan.name).started_training())
    ]
    checkpoints = initial_weights.checkpoints_from_outside(unchecked)
    data = warm_start_leaks.without_leaks(prepared.data, checkpoints, findings)
    prepared = dataclasses.replace(prepared, data=data)
    if previous:
        data = previous.carried_into(data)
        changes = data_fingerprints.describe_labels(previous.data, data)
        findings.notes.append(f"Labels since {previous.history.path}: {changes}.")
    if stored:
        data = data_fingerprints.as_stored(stored, data)
    inputs.describe_data(flags, prepared, findings, console)
    raise_all(findings.training_blockers)
    workload = ImageWorkload(data, prepared.pending_frames)
    plans = plan_checks.checked_plans(workload, prepared.format)
    for warning in plan_checks.warnings(plans, data):
        console.warn(warning)
    return workload, plans


def _check_devices(
    plans: Sequence[Plan], workload: Workload, launcher: Launcher, console: Console
) -> None:
    for plan in plans:
        replicas = launcher.replicas if launcher.mode else len(cluster.devices_for(plan))
        warning = cluster.check_batch_split(plan, workload.variable_shapes(plan), replicas)
        if warning:
            console.warn(warning)
    if any(plan.optimizer.mixed_precision for plan in plans) and not compat.has_gpu():
        console.warn("optimizer.mixed_precision has no effect without a GPU.")
