"""The `profile` command: says what limits a round's speed, and which setting to change."""

import gin

from naive_student import compat, errors
from naive_student.experiments.cli.arguments.flags import Profile
from naive_student.experiments.cli.commands import inputs, train
from naive_student.experiments.cli.commands.custom import profiling as custom_profiling
from naive_student.experiments.cli.commands.custom import training as custom_training
from naive_student.experiments.console import Console, duration
from naive_student.experiments.evaluation import profiling
from naive_student.experiments.launch.launchers import Launcher
from naive_student.experiments.planning import controls, runtime
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.store.run_dir import RunDir
from naive_student.output_folders import RunOutputs

_SECONDS_PER_MEASUREMENT = 3.0
_OPS_SHOWN = 8


def run(flags: Profile, console: Console) -> None:
    """Runs the command."""
    config, plans = inputs.load_config(flags.inputs, console), controls.all_plans()
    names = [plan.name for plan in plans]
    if flags.round is not None and flags.round not in names:
        raise errors.InputError(f"--round is '{flags.round}'. {errors.suggest(flags.round, names)}")
    run_dir = RunDir(flags.run_dir)
    run_dir.check_usable(flags.inputs.data_paths())
    if not plans[0].workload:
        workload, plans = train.load_workload(flags.inputs, run_dir, console)
    plan = max(plans, key=lambda plan: (plan.name == flags.round, not plan.control_of, plan.steps))
    batch_size, device = plan.round.batch_size, plan.runtime.device()
    runtime.keep_freed_memory()
    plan.runtime.size_thread_pools()
    if plan.workload:
        console.say(f"Round {plan.name}, batches of {batch_size}, on {device}:")
        request = custom_training.request_for(flags.inputs, config, Launcher())
        profile = custom_profiling.measure(request, plans, plan, _SECONDS_PER_MEASUREMENT)
        rate_title, advice = "examples/s", custom_profiling.verdict(profile)
    else:
        crop_size = plan.crop_size(workload.data)
        console.say(f"Round {plan.name}, {batch_size} x {crop_size} px, on {device}:")
        with gin.config_scope(plan.scope):
            profile = profiling.measure(plan, workload.data, _SECONDS_PER_MEASUREMENT)
        rate_title, advice = "crops/s", verdict(profile, plan)

    parts = {
        "input alone": profile.input_alone,
        "step alone": profile.step_alone,
        "both": profile.both,
    }
    console.table(
        ["part", "ms/batch", rate_title],
        [[part, f"{1000 * time:.2f}", f"{batch_size / time:.1f}"] for part, time in parts.items()],
    )
    total = sum(time for _, time in profile.ops)
    console.say("The costliest ops of a step:")
    console.table(
        ["op", "ms", "share"],
        [
            [op, f"{1000 * time:.2f}", f"{time / total:.0%}"]
            for op, time in profile.ops[:_OPS_SHOWN]
        ],
    )
    trace = run_dir.profile / f"{plan.name}_trace.json"
    RunOutputs(run_dir.profile, console.warn).write_text(trace, profile.trace)
    console.say(f"Open {trace} in chrome://tracing or Perfetto for every op.")
    console.say(
        f"At this rate, the round's {plan.steps} steps take {duration(plan.steps * profile.both)}."
    )
    console.say(f"Verdict: {advice}")


def verdict(profile: profiling.Profile, plan: Plan) -> str:
    """Says whether the input or the step limits the round, and what to change."""
    lost_to_input = max(0.0, 1 - profile.step_alone / profile.both)
    if profile.input_alone > profile.step_alone:
        return (
            f"the input limits this round, and costs {lost_to_input:.0%} of its time. Lower "
            "dataset.working_size so that images decode faster, lower augment.cutmix and "
            "augment.pseudo_color, or move the data and NAIVE_STUDENT_CACHE to a faster disk."
        )
    if lost_to_input > 0.2:
        return (
            f"the step limits this round, but the input takes {lost_to_input:.0%} of the time from "
            "it, as they share the cores. Raise runtime.threads if cores are free, or lower "
            "dataset.working_size or augment.cutmix."
        )
    return (
        f"the step limits this round, most of all {profile.ops[0][0]}, and the input keeps up. "
        f"Lower {plan.scope}/augment.crop_size or {plan.scope}/Round.batch_size, or choose a "
        f"lighter Network.backbone{'' if compat.has_gpu() else ', or use a GPU'}."
    )
