"""The two tables of `train`: the plan, and the results."""

from pathlib import Path
from typing import Any, Mapping, Optional, Sequence, Set, Tuple

from naive_student import compat, files
from naive_student.estimators.networks import network, resnet
from naive_student.estimators.tasks.model import ModelSummary
from naive_student.experiments.console import Console, as_typed, duration, percent, size
from naive_student.experiments.launch.launchers import Crew
from naive_student.experiments.planning import cost_estimate, planner, rounds
from naive_student.experiments.planning.cluster import devices_for
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.training.initial_weights import Origin
from naive_student.experiments.training.model_selection import Standings
from naive_student.input_fns import records
from naive_student.input_fns.preparation import prepare


def _network_name(model: network.Network) -> str:
    depth = f"-{model.backbone.depth}" if isinstance(model.backbone, resnet.ResNet) else ""
    return f"{type(model.backbone).__name__}{depth} + {type(model.decoder).__name__}"


def show_plan(
    plans: Sequence[planner.Plan],
    outlines: Mapping[str, ModelSummary],
    outside: Mapping[str, Origin],
    prepared: prepare.Prepared,
    run: RunDir,
    crew: Crew,
    console: Console,
) -> None:
    data, rows, costs = prepared.data, [], []
    counted: Set[Tuple[float, float]] = set()
    for plan in plans:
        options, done = plan.round, run.round(plan.name).result("score")
        teachers = [outlines.get(name, outlines[plans[0].name]) for name in options.teachers]
        cost = cost_estimate.of_round(
            plan, outlines[plan.name], teachers, data, prepared.pending_frames, counted
        )
        costs += [] if done else [cost]
        start = outside[plan.name].source if plan.name in outside else options.warm_start_from
        side = plan.crop_side(data)
        rows.append(
            [
                plan.name,
                _network_name(options.network),
                " + ".join(options.teachers) or "-",
                "random" if start in (None, rounds.PRETRAINED) else start,
                options.steps,
                f"{options.batch_size} x {side} px",
                "done" if done else duration(cost.seconds),
            ]
        )
    devices = max((devices_for(plan) for plan in plans), key=len)
    if crew.mode:
        console.say(f"Cluster: {crew.describe()}")
    else:
        several = len(devices) > 1 and ", ".join(devices)
        console.say(f"Device: {several or plans[0].runtime.device()}")
    console.say("Plan:")
    console.table(
        ["round", "network", "teacher", "starts from", "steps", "batch", "time"],
        rows,
        text_columns=4,
    )
    if not costs:
        return
    disk = sum(cost.kept_bytes for cost in costs) + max(cost.passing_bytes for cost in costs)
    frames = cost_estimate.frame_bytes(data, prepared.pending_frames)
    cached = frames + sum(cost.cached_bytes for cost in costs)
    console.say(
        f"Rough estimate: {duration(sum(cost.seconds for cost in costs))}"
        f"{' on the CPU, and far less on the GPU' * compat.has_gpu()}"
        f"{' for one worker with this machine to itself' * bool(crew.mode)}, and "
        f"{size(disk)} of disk in {run.path}"
        + (f", with up to {size(cached)} in {files.cache_dir()}." if cached else ".")
    )
    if disk > files.free_bytes(run.path):
        console.warn(f"Only {size(files.free_bytes(run.path))} are free there.")


def _what_it_bought(student: Mapping[str, Any], control: Mapping[str, Any], name: str) -> str:
    split = "test" if "test" in student["metrics"] else "val"
    gain = 100 * ((student["metrics"][split][name] or 0) - (control["metrics"][split][name] or 0))
    verdict = (
        f"bought {gain:.1f} points of"
        if gain >= 0.05
        else f"bought nothing ({gain:+.1f} points) in"
    )
    pair = f"{student['name']} against {control['name']}"
    return f"The unlabelled data {verdict} {split} {name}: {pair}, on one seed."


def show_results(
    standings: Standings,
    plans: Sequence[planner.Plan],
    run: RunDir,
    data_dir: Optional[Path],
    data: records.Data,
    console: Console,
) -> None:
    names = plans[-1].round.task.MAIN_METRICS
    columns = [("val", names[0]), *(("test" if data.test else "val", name) for name in names)]
    columns = list(dict.fromkeys(columns))
    rows = []
    for row in standings.rows:
        verdict = "control" if row["control_of"] else "yes" if row["promoted"] else "no"
        verdict = "exported" if row["name"] == standings.best else verdict
        scores = [percent(row["metrics"][split].get(name)) for split, name in columns]
        costs = f"{row['ms_per_image']:.0f}", duration(row["seconds"])
        rows.append([row["name"], row["teacher"] or "-", verdict, row["steps"], *scores, *costs])
    console.say()
    console.say("Results:" if data_dir else "Results, on synthetic scenes:")
    header = ["round", "teacher", "promoted", "steps", *map(" ".join, columns), "ms/image", "time"]
    console.table(header, rows, text_columns=3)
    for plan in plans:
        if plan.control_of and plan.name not in standings.skipped:
            pair = standings.row(plan.control_of), standings.row(plan.name)
            console.say(_what_it_bought(*pair, plan.round.task.MAIN_METRICS[0]))
    if any(plan.round.uses_unlabeled for plan in plans) and not any(
        plan.control_of for plan in plans
    ):
        console.say(
            "To tell what the unlabelled data gave from what more steps did, add "
            "--gin_file=control.gin after the recipe."
        )
    model, example = f"--model={run.path}", Path(data.val[0].image).parent
    console.say(
        f"The model of {standings.best} is in {run.export}, and the report in {run.report}. Next:"
    )
    for words in (
        ["naive-student", "predict", model, f"--input={example}", "--output_dir=predictions"],
        [
            "naive-student",
            "evaluate",
            model,
            *[f"--data_dir={data_dir}"] * bool(data_dir),
            *["--split=val"] * (not data.test),
        ],
        ["naive-student", "serve", model],
        ["tensorboard", f"--logdir={run.path}"],
    ):
        console.say(f"  {as_typed(words)}")
