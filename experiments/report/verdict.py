"""Writes the report's headline and cautions: whether self-training helped, and how surely."""

from typing import List, NamedTuple, Sequence, Tuple

from naive_student.experiments.console import counted, percent
from naive_student.experiments.report.run_data import ImageRun, Round, Run, WorkloadRun
from naive_student.experiments.store import run_warnings
from naive_student.experiments.store.eval_artifacts import MIN_IMAGES_FOR_INTERVAL
from naive_student.experiments.store.results import BY_RECIPE

_NO_CONTROL = "No control ran, so any gain may come from the further steps alone."
_METRIC_TITLES = {"miou": "mIoU", "pq": "PQ", "class_pq": "PQ", "ap": "AP", "iou": "IoU"}
_METRIC_MEANINGS = {
    "miou": "the overlap of each class's predicted and true pixels, averaged over the classes",
    "pq": "how well whole objects and regions are found and outlined, averaged over the classes",
    "ap": "how well objects are found, with the surest ones counting most",
    "accuracy": "the share of the predictions that are right",
}


class Caution(NamedTuple):
    """A limit of what the scores show, and the words of any command that removes it."""

    text: str
    command: Sequence[str] = ()


def metric_title(name: str) -> str:
    """Returns a metric's name as papers write it."""
    return _METRIC_TITLES.get(name, name)


def metric_meaning(name: str) -> str:
    """Explains a metric in a sentence, for a reader who has not met it."""
    if name not in _METRIC_MEANINGS:
        return "the score that this run chooses its models by."
    return f"{_METRIC_MEANINGS[name]}. 100 is perfect."


def next_steps(run: ImageRun) -> List[Tuple[str, List[str]]]:
    """Lists what users do with a finished run: each aim, and the words of its command."""
    predict = ["naive-student", "predict", "--model=.", "--input=IMAGES", "--output_dir=OUT"]
    suggest = ["naive-student", "suggest", "--model=.", "--input=FOOTAGE", "--count=8"]
    return [
        (f"If {run.best.name} is good enough, run it on your own images or video:", predict),
        (
            "If not, more labels help most. This picks the frames to label:",
            [*suggest, "--output_dir=NEW"],
        ),
    ]


def headline(run: Run) -> str:
    """Names the best model, its gain over the first round, and each student's over its control."""
    if not isinstance(run, ImageRun):
        split = run.exported.fairest_split
        score = f"{split} {run.objective.metric} {run.formatted(run.exported, split)}"
        first_sentence = f"{title_of_best(run)} is {run.exported.name}, with {score}."
        return " ".join([first_sentence, *run.results.comparisons_with_controls(run.objective)])
    best, first = run.best, run.rounds[0]
    if run.split not in best.result.metrics:
        state = (
            "is ready, and not yet scored" if best.is_pending else "has no score on human labels"
        )
        return f"The model of {best.name} {state}."
    controls = {other.result.control_of: other for other in run.rounds if other.result.control_of}
    gains = []
    if best is not first:
        gains.append(_describe_gain(run, best, first, first.name))
    elif any("val" in one.result.metrics and not one.result.control_of for one in run.rounds[1:]):
        gains.append("it is the first round, and later ones brought no gain over it on validation")
    if best.name in controls:
        gains.append(_describe_gain(run, best, controls.pop(best.name), "its control"))
    score = f"{percent(run.score(best))} {run.split} {metric_title(run.metric)}"
    likely = run.formatted_range(best, run.split)
    text = f"{title_of_best(run)} is {best.name}, with {score}" + (f" ({likely})" if likely else "")
    text += f": {', and '.join(gains)}." if gains else "."
    for name, control in controls.items():
        student = run.round(name)
        if run.score(student) is None:
            continue
        gain = _describe_gain(run, student, control, "its control, which had the labels alone")
        text += f" The round {name} scores {percent(run.score(student))}: {gain}."
    return text


def title_of_best(run: Run) -> str:
    """Returns what the exported round may be called."""
    title = "The exported model" if run.better_rounds() else "The best model"
    return f"{title} so far" if run.rounds_to_come() else title


def cautions(run: Run) -> List[Caution]:
    """Lists what keeps the scores from answering the question, and then the run's warnings."""
    notes, to_come = [], run.rounds_to_come()
    control = next((one for one in run.better_rounds() if one.control_of), None)
    if to_come:
        text = (
            f"This run has not finished. Still to come: {', '.join(to_come)}. If it has stopped, "
            "run this in its folder:"
        )
        notes.append(Caution(text, run.folder.resume_command()))
    if control:
        text = (
            f"{control.name}, which had the labels alone, is better than {run.exported.name}: it "
            f"scores {run.formatted(control, run.exported.fairest_split)}. A control is never the "
            "run's own model. To use it, name it, in the run's folder:"
        )
        predict = ["naive-student", "predict", "--model=.", f"--round={control.name}"]
        notes.append(Caution(text, [*predict, "--input=INPUT", "--output_dir=OUT"]))
    notes += _of_images(run) if isinstance(run, ImageRun) else []
    notes += _of_workload(run) if isinstance(run, WorkloadRun) else []
    return notes + [Caution(f"Warning: {text}") for text in run_warnings.of_run(run.folder)]


def _of_workload(run: WorkloadRun) -> List[Caution]:
    notes, rounds = [], run.results.rounds
    if any(one.teacher for one in rounds) and not any(one.control_of for one in rounds):
        notes.append(_NO_CONTROL)
    if run.exported.fairest_split == "val":
        notes.append(
            "The validation data also chose the model, so this score is optimistic. "
            "Workload.test_input_fn gives a fair one."
        )
    if run.record.changed:
        notes.append(
            f"After this run began, there was a change in {', '.join(run.record.changed)}."
        )
    return list(map(Caution, notes))


def _of_images(run: ImageRun) -> List[Caution]:
    command, notes = run.folder.resume_command(), []
    if not any(map(run.used_unlabeled, run.rounds)):
        notes.append(Caution("No round has used unlabelled data."))
    elif not any(round_.result.control_of for round_ in run.rounds):
        text = _NO_CONTROL
        if run.bindings.get("experiment.controls") == "True":
            notes.append(Caution(f"{text} One is planned."))
        else:
            text += " In the run's folder, this adds one:"
            notes.append(Caution(text, [*command, "--gin_file=control.gin"]))
    notes += map(Caution, _about_fold_models(run))
    if run.split == "val" and run.data.val:
        text = (
            f"This score comes from the {len(run.data.val)} validation images that also chose the "
            "model, so it reads high. Add a test split for a fair one."
        )
        notes.append(Caution(text))
    if not all(round_.artifacts or round_.is_pending for round_ in run.rounds):
        text = (
            "Some rounds were scored without pictures and intervals. To add them, delete each "
            "one's score.json, and run this in the run's folder:"
        )
        notes.append(Caution(text, command))
    return notes


def _about_fold_models(run: ImageRun) -> List[str]:
    result, notes = run.best.result, []
    if result.scored_by.twins:
        notes.append(
            f"{result.name} has trained on all {len(run.data.train)} labels. Its val score is that "
            f"of {counted(result.scored_by.twins, 'fold model')}, trained the same way without "
            f"some of the labels, on the {counted(result.scored_by.images or 0, 'image')} left "
            "out. With few labels, such a score can read low, by ten points or more."
        )
    if result.decided_by == BY_RECIPE:
        notes.append(
            f"The evidence is too thin to choose between {result.name} and the best round before "
            "it, so the recipe's order chose."
        )
    return notes


def _describe_gain(run: ImageRun, round_: Round, baseline: Round, baseline_name: str) -> str:
    if run.score(baseline) is None:
        return f"not comparable with {baseline_name}, which has no score"
    if run.split == "val" and round_.result.scored_by.twins != baseline.result.scored_by.twins:
        return f"not comparable with {baseline_name}, which was scored on other images"
    gain = 100 * ((run.score(round_) or 0) - (run.score(baseline) or 0))
    summary, of_baseline = round_.split_summary(run.split), baseline.split_summary(run.split)
    bounds = summary.gain_interval(of_baseline) if summary and of_baseline else None
    spread = "no interval"
    if bounds:
        spread = f"95% interval {100 * bounds[0]:+.1f} to {100 * bounds[1]:+.1f}"
    elif summary and summary.images < MIN_IMAGES_FOR_INTERVAL:
        spread = f"too few images for an interval: {summary.images}"
    if gain <= -0.05:
        doubt = "perhaps " if bounds and bounds[1] >= 0 else ""
        return f"{doubt}worse than {baseline_name} ({gain:+.1f} points; {spread})"
    if gain < 0.05:
        return f"no gain over {baseline_name} ({gain:+.1f} points; {spread})"
    if bounds is None or bounds[0] <= 0:
        return f"no clear gain over {baseline_name} ({gain:+.1f} points; {spread})"
    return f"a gain of {gain:.1f} points over {baseline_name} ({spread})"
