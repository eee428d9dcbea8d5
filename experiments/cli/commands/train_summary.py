"""Prints the two tables of the `train` command: the plan with its cost, and the results."""

from pathlib import Path
from typing import Dict, List, Mapping, Optional, Sequence

from naive_student import files
from naive_student.estimators.networks import network, resnet
from naive_student.experiments.cli.commands import speed_probe
from naive_student.experiments.console import (
    Console,
    byte_size,
    counted,
    duration,
    percent,
    shell_command,
)
from naive_student.experiments.launch.launchers import Launcher, LocalCluster
from naive_student.experiments.planning import cluster, rounds
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store.results import Results, RoundResult
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.training.initial_weights import InitialWeights
from naive_student.experiments.workloads.images import cost_estimate
from naive_student.experiments.workloads.images.workload import ImageWorkload
from naive_student.input_fns import records

_SECONDS_WORTH_MEASURING = 100  # Of the whole run, as the measurement takes a few itself.


def show_plan(
    plans: Sequence[Plan],
    workload: ImageWorkload,
    external_weights: Mapping[str, InitialWeights],
    run: RunDir,
    launcher: Launcher,
    console: Console,
) -> None:
    """Prints the device, a row for each round, and the time and disk that are still needed."""
    pending = [plan.name for plan in plans if run.round(plan.name).score_result() is None]
    forecast, speed = cost_estimate.Forecast(workload, None, launcher.workers), None
    costs = forecast.of_rounds(plans)
    if sum(costs[name].seconds for name in pending) > _SECONDS_WORTH_MEASURING:
        local_workers = launcher.workers if isinstance(launcher, LocalCluster) else 1
        speed = speed_probe.measure(plans[0].runtime, local_workers)
        costs = cost_estimate.Forecast(workload, speed, launcher.workers).of_rounds(plans)
    rows = []
    for plan in plans:
        options = plan.round
        weights = external_weights.get(plan.name)
        source = weights.source if weights else options.warm_start_from
        rows.append(
            [
                plan.name,
                _network_name(options.network),
                " + ".join(options.teachers) or "-",
                "random" if source in (None, rounds.PRETRAINED) else source,
                options.steps,
                f"{options.batch_size} x {plan.crop_size(workload.data)} px",
                duration(costs[plan.name].seconds) if plan.name in pending else "done",
            ]
        )
    devices = max((cluster.devices_for(plan) for plan in plans), key=len)
    if launcher.mode:
        console.say(f"Cluster: {launcher.describe()}")
    else:
        console.say(
            f"Device: {', '.join(devices) if len(devices) > 1 else plans[0].runtime.device()}"
        )
    console.say("Plan:")
    header = ["round", "network", "teacher", "starts from", "steps", "batch", "time"]
    console.table(header, rows, text_columns=4)
    if pending:
        basis = "this machine's measured speed" if speed else "a typical core's speed"
        basis += f" and {counted(launcher.workers, 'worker')}" if launcher.mode else ""
        pending_costs = [costs[name] for name in pending]
        _show_estimate(pending_costs, forecast.frame_bytes, basis, run, console)


def show_results(
    results: Results,
    plans: Sequence[Plan],
    run: RunDir,
    data_dirs: Sequence[Path],
    data: records.Data,
    console: Console,
) -> None:
    """Prints each round's scores, what the unlabelled data gained, and the commands to try next."""
    metrics, split = plans[-1].round.task.MAIN_METRICS, "test" if data.test else "val"
    columns = list(dict.fromkeys([("val", metrics[0]), *((split, metric) for metric in metrics)]))
    rows = []
    for result in results.rounds:
        outcome = "control" if result.control_of else "yes" if result.promoted else "no"
        outcome = "exported" if result.name == results.exported_round else outcome
        scores = [percent(result.score(*column)) for column in columns]
        costs = f"{result.ms_per_image:.0f}", duration(result.seconds)
        rows.append([result.name, result.teacher or "-", outcome, result.steps, *scores, *costs])
    console.say()
    console.say("Results:" if data_dirs else "Results, on synthetic scenes:")
    header = ["round", "teacher", "promoted", "steps", *map(" ".join, columns), "ms/image", "time"]
    console.table(header, rows, text_columns=3)
    _explain_twins(results, console)
    controls = [plan for plan in plans if plan.control_of]
    for plan in controls:
        if plan.name not in results.skipped_rounds:
            student, control = results.round(str(plan.control_of)), results.round(plan.name)
            console.say(_gain_over_control(student, control, plan.round.task.MAIN_METRICS[0]))
    if any(plan.round.uses_unlabeled for plan in plans) and not controls:
        console.say(
            "To tell what the unlabelled data gave from what more steps did, add "
            "--gin_file=control.gin after the recipe."
        )
    console.say(
        f"The model of {results.exported_round} is in {run.export}, and the report in "
        f"{run.report}. Next:"
    )
    # A training image may be a shrunk copy in the cache.
    images = Path(data.scored[0].image).parent
    if data.folds and files.cache_dir() in images.parents:
        images = Path("IMAGES")
    model = f"--model={run.path}"
    data_flags = [f"--data_dir={path}" for path in data_dirs[:1]]
    for words in (
        ["naive-student", "predict", model, f"--input={images}", "--output_dir=predictions"],
        ["naive-student", "evaluate", model, *data_flags, *([] if data.test else ["--split=val"])],
        ["naive-student", "serve", model],
        ["tensorboard", f"--logdir={run.path}"],
    ):
        if "--split=val" in words and data.folds:  # The model has trained on all that there is.
            continue
        console.say(f"  {shell_command(words)}")


def _explain_twins(results: Results, console: Console) -> None:
    rounds_by_count: Dict[Optional[int], List[str]] = {}
    for result in results.rounds:
        if result.scored_by.twins:
            rounds_by_count.setdefault(result.scored_by.images, []).append(result.name)
    if rounds_by_count:
        counts = "; ".join(
            f"{count} for {', '.join(names)}" for count, names in rounds_by_count.items()
        )
        console.say(
            "Each model has trained on every label. Its val score is that of its twins, on "
            f"images that they left out: {counts}."
        )


def _network_name(model: network.Network) -> str:
    depth = f"-{model.backbone.depth}" if isinstance(model.backbone, resnet.ResNet) else ""
    return f"{type(model.backbone).__name__}{depth} + {type(model.decoder).__name__}"


def _show_estimate(
    costs: Sequence[cost_estimate.Cost],
    frame_bytes: float,
    basis: str,
    run: RunDir,
    console: Console,
) -> None:
    run_bytes = sum(cost.kept_bytes for cost in costs) + max(
        cost.checkpoint_bytes for cost in costs
    )
    cache_bytes = frame_bytes + sum(cost.cached_bytes for cost in costs)
    in_cache = (
        f", with up to {byte_size(cache_bytes)} in {files.cache_dir()}" if cache_bytes else ""
    )
    console.say(
        f"Rough estimate: {duration(sum(cost.seconds for cost in costs))}, from {basis}, and "
        f"{byte_size(run_bytes)} of disk in {run.path}{in_cache}."
    )
    if run_bytes > files.free_bytes(run.path):
        console.warn(f"Only {byte_size(files.free_bytes(run.path))} are free there.")


def _gain_over_control(student: RoundResult, control: RoundResult, metric: str) -> str:
    split = student.fairest_split
    gain = 100 * ((student.score(split, metric) or 0) - (control.score(split, metric) or 0))
    verdict = (
        f"bought {gain:.1f} points of"
        if gain >= 0.05
        else f"bought nothing ({gain:+.1f} points) in"
    )
    pair = f"{student.name} against {control.name}"
    return f"The unlabelled data {verdict} {split} {metric}: {pair}, on one seed."
