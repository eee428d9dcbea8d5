"""A short page that travels with a model: its classes, input, scores, and the terms behind it."""

import re
from typing import Dict, List, Optional

from naive_student.estimators.inference import export
from naive_student.experiments.console import percent
from naive_student.experiments.store.run_dir import RunDir

PATH = "assets.extra/model_card.md"
_TERMS = {
    "timm/resnet": "Apache-2.0. Trained on ImageNet, whose images are for non-commercial research.",
    "facebook/dinov2": "Apache-2.0.",
}


def _escaped(value: object) -> str:
    """Keeps users' text from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&#!~])", r"\\\1", " ".join(str(value).split()))


def _sources(run: RunDir, name: str) -> List[str]:
    """Lists the outside weights that a round, its teachers and their teachers started from."""
    record = run.round(name).record("train")
    if record is None:
        return []
    earlier = (record.fingerprint.get("the teacher") or "").split(" + ")
    start, found = record.notes["warm_start_from"], []
    if start in run.round_names():
        earlier.append(start)
    elif start:
        found.append(record.notes["source"])
    return found + [source for other in earlier if other for source in _sources(run, other)]


def text(run: RunDir, name: str, data_terms: Optional[str]) -> str:
    folder = run.round(name)
    card, result = export.Metadata.load(folder.saved_model), folder.result("score")
    assert result is not None
    scores: Dict[str, Dict] = result["metrics"]
    shrunk = f"A shorter side over {card.working_size} pixels is shrunk to that inside the model."
    lines = [
        f"# Model card: {_escaped(name)}",
        f"\nA {_escaped(card.task)} model, trained with naive-student.",
        "\n## Input\n",
        "`image`: uint8 RGB `[N, H, W, 3]` of any size, with no normalisation. "
        + shrunk * bool(card.working_size),
        "Turn photos upright by their EXIF tag first."
        if card.upright
        else "EXIF tags are ignored.",
        "\n## Classes\n",
        "| Id | Name | Colour |\n|---|---|---|",
        *(
            f"| {number} | {_escaped(entry.name)} | #{bytes(entry.color).hex()} |"
            for number, entry in enumerate(card.classes)
        ),
        "\n## Metrics\n",
        "In percent. The validation split also chose the model.\n",
        f"| Metric | {' | '.join(scores)} |\n|---|{'---|' * len(scores)}",
        *(
            f"| {_escaped(metric)} | "
            f"{' | '.join(percent(found[metric]) for found in scores.values())} |"
            for metric, value in scores["val"].items()
            if not isinstance(value, dict)
        ),
        "\n## Terms\n",
        "- Data: "
        f"{_escaped(data_terms or 'not stated. Set experiment.data_terms to record them.')}",
    ]
    for source in dict.fromkeys(_sources(run, name)):
        terms = [found for prefix, found in _TERMS.items() if source.startswith(prefix)]
        known = source if terms else source.rpartition("/")[2]  # No path of this machine's.
        lines.append(f"- Weights from {_escaped(known)}: {(terms or ['see their source.'])[0]}")
    if not _sources(run, name):
        lines.append("- Weights: trained from random ones.")
    return "\n".join(lines) + "\n"
