"""For `train` and `check`: checks a user's own Estimator, and prints its plan and its results."""

import dataclasses
from typing import Any, Dict, List, Mapping, Sequence

from naive_student import errors, migrations
from naive_student.experiments import code_digests
from naive_student.experiments.cli.arguments.flags import Inputs
from naive_student.experiments.console import Console, duration, shell_command
from naive_student.experiments.launch import inspector
from naive_student.experiments.launch.launchers import Launcher
from naive_student.experiments.planning import cluster, planner, rounds
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.report import workload_pages
from naive_student.experiments.store import changes
from naive_student.experiments.store.results import Results
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.store.workload_record import WorkloadRecord
from naive_student.experiments.workloads.custom import inspection
from naive_student.experiments.workloads.custom.workload import CustomWorkload


def request_for(flags: Inputs, config: Config, launcher: Launcher) -> inspection.Request:
    """Returns what to check, or raises InputError for a flag that such a workload cannot take."""
    if flags.unlabeled:
        raise errors.InputError(
            "--unlabeled is for the image tasks. Have your input_fn read from params['data_dir']."
        )
    if len(cluster.Cluster().devices or ()) > 1:
        raise errors.InputError(
            "cluster.devices is for the image tasks. Use --workers, which gives each a GPU."
        )
    data_dir = str(flags.data_paths()[-1].absolute()) if flags.data_dir else None
    return inspection.Request(config, data_dir, launcher.mode, launcher.workers)


def load_workload(
    flags: Inputs,
    config: Config,
    plans: Sequence[Plan],
    run: RunDir,
    launcher: Launcher,
    console: Console,
) -> CustomWorkload:
    """Builds every round's graphs, and refuses code or data that has changed under the run."""
    console.say("Building each round's graphs...", "dim")
    report = inspector.run(request_for(flags, config, launcher))
    assert report.record is not None
    for warning in report.warnings:
        console.warn(warning)
    new, old_files = report.record, changes.DataFiles.stored_at(run.data_files)
    new_files = (old_files or changes.DataFiles()).rescanned(
        flags.data_paths(), planner.bound_files(plans)
    )
    if not (run.has_trained() and run.workload.exists()):
        return CustomWorkload(new, new_files)
    old = CustomWorkload.of_run(run).record
    changed = code_digests.changed(run.code_digests(), {**config.code, **new.code})
    if old_files:
        changed += old_files.changes(new_files)
    elif old.data_listing != migrations.data_listing(new.data_dir):
        changed.append("the files in --data_dir")
    changes.check(run.path, changed, config.accepts_changes, console.warn)
    all_changed = list(dict.fromkeys([*old.changed, *changed]))
    record = dataclasses.replace(new, rounds={**old.rounds, **new.rounds}, changed=all_changed)
    return CustomWorkload(record, new_files)


def check(flags: Inputs, config: Config, plans: Sequence[Plan], console: Console) -> Dict[str, Any]:
    """Does what `check` does, and returns its JSON."""
    report = inspector.run(request_for(flags, config, Launcher()))
    assert report.record is not None
    for warning in report.warnings:
        console.warn(warning)
    _show_rounds(plans, report.record, {}, console)
    command = shell_command(["naive-student", "train", *flags.as_words(), "--run_dir=runs/first"])
    console.say(f"No problems. Next:\n  {command}")
    by_round = {
        name: {
            "parameters": facts.parameters,
            "variables": facts.shapes,
            "export": facts.has_export,
        }
        for name, facts in report.record.rounds.items()
    }
    warnings = list(report.warnings)
    return {"format_version": 1, "rounds": by_round, "problems": [], "warnings": warnings}


def show_plan(
    plans: Sequence[Plan],
    workload: CustomWorkload,
    run: RunDir,
    launcher: Launcher,
    console: Console,
) -> None:
    """Prints the device, and a row for each round."""
    where = launcher.describe() if launcher.mode else plans[0].runtime.device()
    console.say(f"{'Cluster' if launcher.mode else 'Device'}: {where}")
    states = {plan.name: "done" for plan in plans if run.round(plan.name).score_result()}
    _show_rounds(plans, workload.record, states, console)


def _show_rounds(
    plans: Sequence[Plan], record: WorkloadRecord, states: Mapping[str, str], console: Console
) -> None:
    rows = []
    for plan in plans:
        source = plan.round.warm_start_from
        rows.append(
            [
                plan.name,
                " + ".join(plan.round.teachers) or "-",
                "random" if source in (None, rounds.PRETRAINED) else source,
                f"{record.rounds[plan.name].parameters:,}",
                plan.steps,
                plan.round.batch_size,
                states.get(plan.name, ""),
            ]
        )
    console.say("Plan:")
    header = ["round", "teacher", "starts from", "parameters", "steps", "batch", ""]
    console.table(header, rows, text_columns=3)


def show_results(results: Results, workload: CustomWorkload, run: RunDir, console: Console) -> None:
    """Prints each round's score, each student's gain over its control, and what to try next."""
    facts = workload.record.rounds[results.exported_round]
    objective = facts.objective
    splits = list(dict.fromkeys(split for result in results.rounds for split in result.metrics))
    rows = []
    for result in results.rounds:
        outcome = "control" if result.control_of else "yes" if result.promoted else "no"
        outcome = "best" if result.name == results.exported_round else outcome
        scores = [objective.formatted(result.score(split, objective.metric)) for split in splits]
        time = duration(result.seconds)
        rows.append([result.name, result.teacher or "-", outcome, result.steps, *scores, time])
    console.say()
    console.say("Results:")
    titles = [f"{split} {objective.metric}" for split in splits]
    console.table(["round", "teacher", "promoted", "steps", *titles, "time"], rows, text_columns=3)
    for sentence in workload_pages.comparisons_with_controls(results, objective):
        console.say(sentence)
    model = f"--model={run.path}"
    commands: List[List[str]] = [["naive-student", "evaluate", model]]
    if facts.has_export:
        console.say(f"The model of {results.exported_round} is in {run.export}.")
        commands.append(["naive-student", "serve", model])
    console.say(f"The report is in {run.report}. Next:")
    for words in (*commands, ["tensorboard", f"--logdir={run.path}"]):
        console.say(f"  {shell_command(words)}")
