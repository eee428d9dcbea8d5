"""For `profile`: measures a round of a user's own Estimator, and says what limits it."""

import tempfile
from pathlib import Path
from typing import Sequence

import gin

from naive_student.experiments.evaluation.profiling import Profile
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.workloads.custom import inspection, profiling


def measure(
    request: inspection.Request, plans: Sequence[Plan], plan: Plan, seconds: float
) -> Profile:
    """Checks the rounds up to `plan`, which gives it a stand-in for its teacher, and times it."""
    with tempfile.TemporaryDirectory() as scratch:
        inspector = inspection.Inspector(request, plans, Path(scratch))
        for checked in plans[: plans.index(plan) + 1]:
            code = inspector.check_round(checked)
        with gin.config_scope(plan.scope):
            return profiling.measure(code, Path(scratch), seconds)


def verdict(profile: Profile) -> str:
    """Says whether the input or the step limits the round, and what to change."""
    lost_to_input = max(0.0, 1 - profile.step_alone / profile.both)
    if profile.input_alone > profile.step_alone or lost_to_input > 0.2:
        return (
            f"the input costs {lost_to_input:.0%} of this round's time. In train_input_fn, batch "
            "before mapping, give `map` its num_parallel_calls, `cache` what never changes, and "
            "end with `prefetch`."
        )
    return (
        f"the step limits this round, most of all {profile.ops[0][0]}, and the input keeps up. "
        "Lower Round.batch_size or the model's size, or raise runtime.threads if cores are free."
    )
