"""Checks, before any training, that an image data set can serve each round's settings."""

import itertools
from pathlib import Path
from typing import Any, Callable, List, Mapping, Optional, Sequence, Set

import gin
import numpy as np

from naive_student.base import errors
from naive_student.base.compat import tf
from naive_student.estimators.custom import user_code
from naive_student.estimators.inference import export
from naive_student.estimators.metrics import metric_values
from naive_student.estimators.networks import layers
from naive_student.experiments.planning import planner
from naive_student.hooks import image_summaries
from naive_student.input_fns import records
from naive_student.input_fns.options import DatasetOptions


def checked_plans(
    data: records.Data, data_format: str, pending_frames: int = 0, needs_unlabeled: bool = True
) -> List[planner.Plan]:
    """Returns all rounds as fitted to the data, or raises InputError.

    Args:
      data: The checked records.
      data_format: The name of the reader that read it.
      pending_frames: Video frames that have been counted, but not decoded.
      needs_unlabeled: Whether to refuse a round whose teacher has nothing to label.
    """
    facts = planner.DatasetFacts.of(data, pending_frames)
    plans = planner.all_plans(facts)
    for plan in plans:
        task = plan.round.task
        with errors.prefixed(f"Round {plan.name}"):
            task.check_domain(plan.model(data).domain)
            task.output_type.check_data(task.NAME, data, data_format)
            if needs_unlabeled and plan.round.uses_unlabeled and not facts.unlabeled:
                raise errors.InputError(
                    "its teacher has nothing to label. Add images or video with --unlabeled, or "
                    f"train on the labels alone with {task.output_type.SUPERVISED_FLAG}."
                )
            plan.labeling.thresholds(data.class_names)
            _check_summary_samples(plan, data)
            _check_metric(plan, data)
            check_network(plan, data)
    return plans


def check_outside_teachers(
    plans: Sequence[planner.Plan], teachers: Mapping[str, Path], data: records.Data
) -> None:
    """Refuses an export whose labels would mean something else. `teachers` has them by name."""
    for plan in plans:
        for name in filter(teachers.__contains__, plan.round.teachers):
            with errors.prefixed(f"Round {plan.name}: Round.teacher"):
                metadata = export.Metadata.load(teachers[name])
            pairs = {
                "task": (metadata.task, plan.round.task.NAME),
                "classes": ([entry.name for entry in metadata.classes], data.class_names),
                "bands": (list(metadata.bands or ()), list(data.decoding.bands or ())),
            }
            for what, (its, ours) in pairs.items():
                if its != ours:
                    raise errors.InputError(
                        f"Round {plan.name}: its teacher {name} has the {what} {its}, and the "
                        f"round has {ours}. Choose a teacher with the same."
                    )


def warnings(plans: Sequence[planner.Plan], data: records.Data) -> List[str]:
    """Returns what the rounds' tasks and metrics have to say about the data, each once."""
    lines = (
        line
        for plan in plans
        for line in (*plan.round.task.warnings(data), *_ranking_warnings(plan, data))
    )
    return list(dict.fromkeys(lines))


def check_trials_can_be_ranked(plans: Sequence[planner.Plan], data: records.Data) -> None:
    """Refuses a sweep whose one validation split would put its trials in a meaningless order."""
    for plan in plans:
        may_be_best = plan is plans[0] or (plan.round.preferred and not plan.control_of)
        if may_be_best and not (data.val or plan.fold_models):
            raise errors.InputError(
                f"Round {plan.name} gets no val score, so a sweep could not rank its trials. Raise "
                "experiment.twin_folds or Round.twins from 0, or set sweep.folds."
            )
    reason = None if DatasetOptions().folds else _why_unranked(plans[-1], data)
    if reason:
        raise errors.InputError(
            f"{reason} So a sweep could not rank its trials. Give val every class, or set "
            "sweep.folds to score on the training images in turn."
        )


def _why_unranked(plan: planner.Plan, data: records.Data) -> Optional[str]:
    """Says why the deciding metric cannot tell a good model from a poor one here, if it cannot."""
    task, held = plan.round.task, _scored_classes(data)
    by_class = {name: 1.0 if name in held else None for name in data.class_names}
    perfect: metric_values.Metrics = {
        name: by_class if isinstance(value, dict) else 1.0
        for name, value in task.metrics(task.empty_tally(data.classes), data.classes).items()
    }
    lacks_instances = task.USES_INSTANCES and not any(map(data.instance_count, data.scored))
    if lacks_instances:
        perfect["ap"] = None
    if metric_values.can_rank(perfect, plan.metric):
        return None
    contents = errors.short_list(held, 6) + (", and no instance" if lacks_instances else "")
    return f"The scored images hold only {contents}, so val {plan.metric} says nothing of a model."


def _scored_classes(data: records.Data) -> List[str]:
    is_held = np.any([record.pixels for record in data.scored], axis=0)
    return list(itertools.compress(data.class_names, is_held))


def _ranking_warnings(plan: planner.Plan, data: records.Data) -> List[str]:
    """Says how models are chosen where the scored images lack what the metric needs."""
    if not data.scored:
        return []
    reason, held = _why_unranked(plan, data), _scored_classes(data)
    if reason:
        return [
            f"{reason} Each round keeps its last step, and the recipe's order chooses between "
            "rounds. For a real score, give val every class."
        ]
    if plan.metric == "pq" and held != data.class_names:
        names = errors.short_list(held, 6)
        return [f"The scored images hold only {names}, so models are chosen by the PQ of those."]
    return []


def _check_summary_samples(plan: planner.Plan, data: records.Data) -> None:
    names = {name for record in data.scored for name in image_summaries.spellings(record.name)}
    for name in plan.image_summaries.samples:
        if name not in names:
            raise errors.InputError(
                f"image_summaries.samples names '{name}', which is no validation image. "
                f"{errors.suggest(name, names)}"
            )


def _check_metric(plan: planner.Plan, data: records.Data) -> None:
    task = plan.round.task
    empty_metrics = task.metrics(task.empty_tally(data.classes), data.classes)
    names = ["loss", *metric_values.flatten(empty_metrics)]
    if plan.metric not in names:
        raise errors.InputError(
            f"evaluation.metric cannot be '{plan.metric}'. {errors.suggest(plan.metric, names)}"
        )
    val_pixels = dict(zip(data.class_names, data.class_pixels("val" if data.val else "train")))
    if val_pixels.get(plan.metric.partition("/")[2]) == 0:
        raise errors.InputError(
            f"evaluation.metric is '{plan.metric}', but val has no such pixel. Choose another."
        )


def check_network(plan: planner.Plan, data: records.Data) -> None:
    """Raises InputError, with the user's file and line, if the round's network has a fault."""
    network = plan.round.network
    parts = network, network.backbone, network.decoder
    if not any(map(planner.is_plug_in, parts)):
        return
    model = plan.model(data)
    named: Set[str] = set()

    def note_name(getter: Callable, *args: Any, **options: Any) -> tf.Variable:
        variable = getter(*args, **options)
        named.add(variable.name)
        return variable

    with tf.Graph().as_default(), gin.config_scope(plan.scope):
        with user_code.explained("building the network"), layers.custom_getter_scope(note_name):
            model.infer(tf.placeholder(tf.uint8, [None, None, None, 3]))
        for variable in tf.global_variables():
            if variable.name not in named:  # The export swaps each for a constant, by its name.
                raise errors.InputError(
                    f"{user_code.last_line_in(variable.op.traceback)}: {variable.op.name} is made "
                    "by a Keras layer or tf.Variable, and an image task can export only what "
                    "tf.get_variable makes. Use that, `conv` or `conv_norm`, or bind your own "
                    "model_fn as a Workload, which takes Keras layers."
                )
