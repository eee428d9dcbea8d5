"""Prints the two tables of `train`: the plan, and the results."""

from typing import Dict, List, Mapping, Optional, Sequence

from naive_student.experiments.console import Console, duration, percent, shell_command
from naive_student.experiments.planning import rounds
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds.base import Workload
from naive_student.experiments.store.results import Results
from naive_student.experiments.store.run_dir import RunDir


def show_plan(
    plans: Sequence[Plan],
    done: Sequence[str],
    workload: Workload,
    seconds: Mapping[str, float],
    console: Console,
) -> None:
    """Prints a row for each round, with any estimate of its `seconds`."""
    rows = []
    for plan in plans:
        source, (network, batch) = plan.round.warm_start_from, workload.describe(plan)
        source = workload.pretrained_source(plan) if source == rounds.PRETRAINED else source
        time = duration(seconds[plan.name]) if plan.name in seconds else ""
        time = "done" if plan.name in done else time
        teachers = " + ".join(plan.round.teachers) or "-"
        rows.append([plan.name, network, teachers, source or "random", plan.steps, batch, time])
    console.say("Plan:")
    header = ["round", "network", "teacher", "starts from", "steps", "batch"]
    console.table([*header, "time" if seconds else ""], rows, text_columns=4)
    if seconds:
        total = duration(sum(seconds.values()))
        console.say(f"Rough estimate: {total} in one process, from each round's first steps.")


def show_results(
    run: RunDir,
    plans: Sequence[Plan],
    workload: Workload,
    results: Results,
    inputs: Inputs,
    console: Console,
) -> None:
    """Prints each round's scores, what the unlabelled data gained, and the commands to try next."""
    best = results.round(results.exported_round)
    columns = workload.score_columns(plans[-1], list(dict.fromkeys(["val", best.fairest_split])))
    has_export, has_latency = any(run.export.glob("*")), best.ms_per_image is not None
    has_agreement = any(result.agreement is not None for result in results.rounds)
    rows, metrics = [], {plan.name: plan.metric for plan in plans}
    for result in results.rounds:
        outcome = "control" if result.control_of else "yes" if result.promoted else "no"
        outcome = outcome if result is not best else "exported" if has_export else "best"
        row = [result.name, result.teacher or "-", outcome, result.steps]
        for split, objective in columns:
            likely = result.formatted_range(split, objective)
            has_range = likely and objective.metric == metrics[result.name]
            score = objective.formatted(result.score(split, objective.metric))
            row.append(f"{score} ({likely})" if has_range else score)
        row += [percent(result.agreement)] if has_agreement else []
        row += [f"{result.ms_per_image:.0f}"] if has_latency else []
        rows.append([*row, duration(result.seconds)])
    header = ["round", "teacher", "promoted", "steps"]
    header += [f"{split} {objective.metric}" for split, objective in columns]
    header += ["agreement"] if has_agreement else []
    console.say()
    console.say(f"Results{workload.data_remark(inputs)}:")
    console.table([*header, *["ms/image"] * has_latency, "time"], rows, text_columns=3)
    _explain_cross_validation(results, console)
    if any(result.val_interval or result.test_interval for result in results.rounds):
        console.say("In brackets: where the score is likely to lie on more images of that kind.")
    if has_agreement:
        console.say(
            "Agreement is a student's score against its teacher's labels, on frames that it has "
            "not trained on. It is no accuracy."
        )
    for sentence in results.comparisons_with_controls(columns[0][1]):
        console.say(sentence)
    if any(plan.round.uses_unlabeled for plan in plans) and not plans[-1].control_of:
        console.say(
            "To tell what the teachers and the unlabelled data gave from what more steps did, add "
            "--gin_file=control.gin after the recipe."
        )
    if has_export:
        console.say(f"The model of {best.name} is in {run.export}.")
    console.say(f"The report is in {run.report}. Next:")
    for words in workload.next_commands(run, inputs):
        console.say(f"  {shell_command(['naive-student', *words])}")
    console.say(f"  {shell_command(['tensorboard', f'--logdir={run.path}'])}")


def _explain_cross_validation(results: Results, console: Console) -> None:
    rounds_by_count: Dict[Optional[int], List[str]] = {}
    for result in results.rounds:
        if result.scored_by.twins:
            rounds_by_count.setdefault(result.scored_by.images, []).append(result.name)
    if rounds_by_count:
        counts = "; ".join(
            f"{count} for {', '.join(names)}" for count, names in rounds_by_count.items()
        )
        console.say(
            "Each model has trained on every label. Its val score is that of its fold models, on "
            f"images that they left out: {counts}."
        )
