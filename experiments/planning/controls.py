"""Control rounds, which tell whether the unlabelled data helped or the extra steps did."""

import dataclasses
from typing import Dict, List, Sequence

from naive_student import errors
from naive_student.experiments.planning import planner, rounds

SUFFIX = "_control"


def plans_for(plans: Sequence[planner.Plan]) -> List[planner.Plan]:
    """Returns a control for the last round of each network that has learned from unlabelled data.

    A round's lineage is the rounds whose weights it carries on. The control starts where the
    lineage does, takes all of its steps, and has the settings of its longest round, since those of
    a closing fine-tune would be unfair to it.
    """
    lineages: Dict[str, List[planner.Plan]] = {}
    last: List[planner.Plan] = []
    for place, plan in enumerate(plans):
        source = plan.round.warm_start_from
        # Which round is 'best' is not known yet, so it counts as the one just before.
        source = plans[place - 1].name if source == rounds.BEST else source
        lineages[plan.name] = [*lineages.get(str(source), ()), plan]
        if any(ancestor.round.uses_unlabeled for ancestor in lineages[plan.name]):
            last = [other for other in last if other.round.network != plan.round.network] + [plan]
    if not last:
        raise errors.InputError(
            "No round has a teacher, so there is nothing to control. Leave out control.gin."
        )
    for plan in last:
        if plan.name + SUFFIX in lineages:
            raise errors.InputError(
                f"control.gin needs the name {plan.name}{SUFFIX}. Rename that round."
            )
    return [_control(lineages[plan.name]) for plan in last]


def _control(lineage: Sequence[planner.Plan]) -> planner.Plan:
    first, last = lineage[0], lineage[-1]
    longest = max(reversed(lineage), key=lambda plan: plan.steps)
    steps = sum(plan.steps for plan in lineage)
    options = dataclasses.replace(
        longest.round,
        network=last.round.network,
        task=last.round.task,
        teacher=None,
        method=None if longest.round.uses_unlabeled else longest.round.method,
        warm_start_from=first.round.warm_start_from,
        steps=steps,
    )
    # As many chances to be chosen on validation as the lineage had.
    chances = sum(plan.evaluation_count for plan in lineage)
    return dataclasses.replace(
        longest,
        name=last.name + SUFFIX,
        control_of=last.name,
        round=options,
        warm_start=first.warm_start,
        evaluation=dataclasses.replace(longest.evaluation, every=-(-steps // chances)),
    )


def all_plans(amount: planner.DatasetSize = planner.DatasetSize()) -> List[planner.Plan]:  # noqa: B008
    """Returns the experiment's rounds, followed by any controls."""
    plans = planner.plans(amount)
    return plans + plans_for(plans) if rounds.Experiment().controls else plans


def plan_named(name: str, amount: planner.DatasetSize) -> planner.Plan:
    """Returns any round's plan, even that of a control which is no longer asked for."""
    if name in rounds.Experiment().rounds:
        return planner.plan(name, amount)
    names = list(rounds.Experiment().rounds)
    until_its_round = planner.plans(amount)[: names.index(name[: -len(SUFFIX)]) + 1]
    return plans_for(until_its_round)[-1]
