"""Plans control rounds: the same network and steps as a student, on the labelled images alone.

Comparing the two tells whether the unlabelled data helped, or only the extra steps did.
"""

import dataclasses
import math
from typing import Dict, List, Sequence

from naive_student.base import errors
from naive_student.experiments.planning import planner, rounds
from naive_student.experiments.planning.planner import DatasetFacts, Plan

SUFFIX = "_control"


def all_plans(facts: DatasetFacts = planner.UNKNOWN_FACTS) -> List[Plan]:
    """Returns the plans of the experiment's rounds, followed by those of any controls."""
    plans = planner.plans(facts)
    return plans + _controls_for(plans) if rounds.Experiment().controls else plans


def plan_named(name: str, facts: DatasetFacts) -> Plan:
    """Returns any round's plan, even that of a control which is no longer asked for."""
    names = list(rounds.Experiment().rounds)
    if name in names:
        return planner.plan(name, facts)
    student_index = names.index(name[: -len(SUFFIX)])
    return _controls_for(planner.plans(facts)[: student_index + 1])[-1]


def _controls_for(plans: Sequence[Plan]) -> List[Plan]:
    """Returns a control for the last round of each network that has learned from unlabelled data.

    A round's lineage is its chain of warm starts, itself included.
    """
    lineages: Dict[str, List[Plan]] = {}
    students: List[Plan] = []
    for index, plan in enumerate(plans):
        source = plan.round.warm_start_from
        if source == rounds.BEST:  # Not known yet, so it counts as the round just before.
            source = plans[index - 1].name
        lineages[plan.name] = [*lineages.get(str(source), ()), plan]
        if any(ancestor.round.uses_unlabeled for ancestor in lineages[plan.name]):
            students = [last for last in students if not last.is_continued_by(lineages[plan.name])]
            students.append(plan)
    if not students:
        raise errors.InputError(
            "No round has a teacher, so there is nothing to control. Leave out control.gin."
        )
    for plan in students:
        if plan.name + SUFFIX in lineages:
            raise errors.InputError(
                f"control.gin needs the name {plan.name}{SUFFIX}. Rename that round."
            )
    return [_control(lineages[plan.name]) for plan in students]


def _control(lineage: Sequence[Plan]) -> Plan:
    """Starts where the lineage does, and takes all of its steps.

    It has the settings of the longest round, since those of a closing fine-tune would be unfair.
    """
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
    evaluate_every = math.ceil(steps / sum(plan.evaluation_count for plan in lineage))
    return dataclasses.replace(
        longest,
        name=last.name + SUFFIX,
        control_of=last.name,
        round=options,
        warm_start=first.warm_start,
        fold_models=min(plan.fold_models for plan in lineage),
        evaluation=dataclasses.replace(longest.evaluation, every=evaluate_every),
    )
