"""Writes the model card: a page with an export's classes, input, scores and terms of use."""

import re
from pathlib import Path
from typing import List, NamedTuple, Optional

from naive_student.estimators.inference import export
from naive_student.estimators.tasks import built_in
from naive_student.experiments.console import percent
from naive_student.experiments.store import models, stage_records
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.input_fns.decoding import FULL_16_BITS, Decoding, format_range

_NO_DATA_TERMS = "not stated. Set experiment.data_terms to record them."
_BY_SPLIT = "The validation split also chose the model."
_BY_FOLD_MODELS = (
    "The model has trained on every label. The val scores are those of its fold models, which "
    "were trained the same way without the images that they are scored on."
)
_IMAGENET_TERMS = "Apache-2.0. Trained on ImageNet, whose images are for non-commercial research."
_TERMS_BY_PREFIX = {
    "timm/resnet": _IMAGENET_TERMS,
    "timm/mobilenetv3": _IMAGENET_TERMS,
    "facebook/dinov2": "Apache-2.0.",
}


class Summary(NamedTuple):
    """A model's round, and its main score in percent. What its card does not say is empty."""

    round: str = ""
    metric: str = ""
    split: str = ""
    score: str = ""


def summary(saved_model: Path, task_name: str) -> Summary:
    """Reads an export's card, which is all of its run that travels with it."""
    path, task = saved_model / models.MODEL_CARD, built_in.TASKS.get(task_name)
    card = path.read_text("utf-8", "replace") if path.exists() else ""
    title = re.match(r"# Model card: (.+)", card)
    round_name = title[1].replace("\\", "") if title else ""
    metric = task.MAIN_METRICS[0] if task else ""
    # The last column is the test split's, if there is one.
    split, score = (
        re.search(rf"^\| {row} .*\| (\S+) \|$", card, re.MULTILINE) for row in ("Metric", metric)
    )
    return (
        Summary(round_name, metric, split[1], score[1]) if split and score else Summary(round_name)
    )


def text(run: RunDir, round_name: str, data_terms: Optional[str]) -> str:
    """Returns the card of a finished round, as Markdown."""
    folder = run.round(round_name)
    metadata, result = export.Metadata.load(folder.saved_model), folder.score_result()
    shrinking = (
        f"A shorter side over {metadata.working_size} pixels is shrunk to that inside the model."
    )
    lines = [
        f"# Model card: {escaped(round_name)}",
        f"\nA {escaped(metadata.task)} model, trained with naive-student.",
        "\n## Input\n",
        "`image`: uint8 RGB `[N, H, W, 3]` of any size, with no normalisation. "
        + (shrinking if metadata.working_size else ""),
        "Turn photos upright by their EXIF tag first."
        if metadata.decoding.upright
        else "EXIF tags are ignored.",
        *_conversion_lines(metadata.decoding),
        "\n## Classes\n",
        "| Id | Name | Colour |\n|---|---|---|",
        *(
            f"| {number} | {escaped(entry.name)} | #{bytes(entry.color).hex()} |"
            for number, entry in enumerate(metadata.classes)
        ),
        "\n## Metrics\n",
        *_metric_lines(
            result if result and result.digest == folder.export_digest() else None, folder
        ),
        "\n## Terms\n",
        f"- Data: {escaped(data_terms or _NO_DATA_TERMS)}",
    ]
    weights = [_weights_line(source) for source in dict.fromkeys(_weight_sources(run, round_name))]
    return "\n".join(lines + (weights or ["- Weights: trained from random ones."])) + "\n"


def _metric_lines(result: Optional[stage_records.ScoreResult], folder: RoundDir) -> List[str]:
    if result is None or not result.metrics:
        return ["It has not been scored on human labels. `evaluate` does that."]
    how = _BY_FOLD_MODELS if folder.fold_model_digests() else _BY_SPLIT
    splits = list(result.metrics)
    return [
        "In percent." + (f" {how}\n" if "val" in splits else "\n"),
        f"| Metric | {' | '.join(splits)} |\n|---|{'---|' * len(splits)}",
        *(
            f"| {escaped(metric)} | "
            f"{' | '.join(percent(result.metrics[split][metric]) for split in splits)} |"
            for metric, value in result.metrics[splits[0]].items()
            if not isinstance(value, dict) and metric != "loss"
        ),
    ]


def _conversion_lines(decoding: Decoding) -> List[str]:
    """Says how a scientific image becomes the graph's input."""
    lines = []
    if decoding.bands:
        channels = "red, green and blue" if len(decoding.bands) == 3 else "all three channels"
        lines.append(f"Of an image's bands, from 0, take {list(decoding.bands)} as {channels}.")
    if decoding.value_range and tuple(decoding.value_range) != FULL_16_BITS:
        lines.append(
            "Scale 16-bit, signed and floating-point images from the range "
            f"{format_range(decoding.value_range)}: `floor(256 * (value - low) / (high - low))`, "
            "clipped to 0…255, with NaN as 0."
        )
    if lines:
        lines.append("`predict`, `evaluate` and `serve` do this to image files themselves.")
    return lines


def escaped(value: object) -> str:
    """Keeps users' text from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&#!~])", r"\\\1", " ".join(str(value).split()))


def _weights_line(source: str) -> str:
    for prefix, terms in _TERMS_BY_PREFIX.items():
        if source.startswith(prefix):
            return f"- Weights from {escaped(source)}: {terms}"
    file_name = source.rpartition("/")[2]  # The card travels, so it holds no local path.
    return f"- Weights from {escaped(file_name)}: see their source."


def _weight_sources(run: RunDir, round_name: str) -> List[str]:
    """Lists the outside weights that a round, its teachers and their teachers started from."""
    record = run.round(round_name).read_record(stage_records.TrainRecord)
    if record is None:
        return []
    teachers = list(run.round(round_name).teacher_digests())
    ancestors = [name for name in teachers if name in run.round_names()]
    sources = [name for name in teachers if name not in ancestors]
    if record.warm_start_from in run.round_names():
        ancestors.append(record.warm_start_from)
    elif record.weights_source:
        sources.append(record.weights_source)
    return sources + [source for name in ancestors for source in _weight_sources(run, name)]
