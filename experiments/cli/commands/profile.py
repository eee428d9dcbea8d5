"""`profile`: says what limits a round's speed, and which setting to change."""

from pathlib import Path
from typing import Optional

import gin

from naive_student import compat, errors
from naive_student.experiments.cli.commands import train
from naive_student.experiments.cli.commands.inputs import Inputs
from naive_student.experiments.console import Console, duration
from naive_student.experiments.evaluation import profiling
from naive_student.experiments.planning import controls, planner, runtime
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns.findings import Findings
from naive_student.output_folders import RunOutputs

_SECONDS_EACH = 3.0
_OPS_SHOWN = 8


def run(inputs: Inputs, run_dir: Path, round_name: Optional[str], console: Console) -> None:
    inputs.configure(console)
    names = [plan.name for plan in controls.all_plans()]
    if round_name is not None and round_name not in names:
        raise errors.InputError(f"--round is '{round_name}'. {errors.suggest(round_name, names)}")
    folder = RunDir(run_dir)
    folder.check_usable(inputs.paths())
    findings = Findings()
    prepared = inputs.read(findings, console)
    inputs.describe(prepared, findings, console)
    plans, data = train.checked_plans(prepared, findings), prepared.data
    plan = max(plans, key=lambda plan: (plan.name == round_name, not plan.control_of, plan.steps))
    side, size = plan.crop_side(data), plan.round.batch_size
    console.say(f"Round {plan.name}, {size} x {side} px, on {plan.runtime.device()}:")
    runtime.keep_freed_memory()
    plan.runtime.size_pools()
    with gin.config_scope(plan.scope):
        found = profiling.measure(plan, data, _SECONDS_EACH)
    parts = {"input alone": found.input_alone, "step alone": found.step_alone, "both": found.both}
    console.table(
        ["part", "ms/batch", "crops/s"],
        [[part, f"{1000 * time:.1f}", f"{size / time:.1f}"] for part, time in parts.items()],
    )
    total = sum(time for _, time in found.ops)
    console.say("The costliest ops of a step:")
    console.table(
        ["op", "ms", "share"],
        [[op, f"{1000 * time:.1f}", f"{time / total:.0%}"] for op, time in found.ops[:_OPS_SHOWN]],
    )
    trace = folder.profile / f"{plan.name}_trace.json"
    RunOutputs(folder.profile, console.warn).write_text(trace, found.trace)
    console.say(f"Open {trace} in chrome://tracing or Perfetto for every op.")
    console.say(
        f"At this rate, the round's {plan.steps} steps take {duration(plan.steps * found.both)}."
    )
    console.say(f"Verdict: {verdict(found, plan)}")


def verdict(found: profiling.Profile, plan: planner.Plan) -> str:
    lost = max(0.0, 1 - found.step_alone / found.both)
    if found.input_alone > found.step_alone:
        return (
            f"the input limits this round, and costs {lost:.0%} of its time. Lower "
            "dataset.working_size so that images decode faster, lower augment.cutmix and "
            "augment.pseudo_color, or move the data and NAIVE_STUDENT_CACHE to a faster disk."
        )
    if lost > 0.2:
        return (
            f"the step limits this round, but the input takes {lost:.0%} of the time from it, as "
            "they share the cores. Raise runtime.threads if cores are free, or lower "
            "dataset.working_size or augment.cutmix."
        )
    return (
        f"the step limits this round, most of all {found.ops[0][0]}, and the input keeps up. Lower "
        f"{plan.scope}/augment.crop_size or {plan.scope}/Round.batch_size, or choose a lighter "
        f"Network.backbone{', or use a GPU' * (not compat.has_gpu())}."
    )
