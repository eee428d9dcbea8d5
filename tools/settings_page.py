"""Prints docs/settings.md from the settings' own docstrings. `make docs` writes it."""

import dataclasses
import inspect
import re
from typing import Dict, Iterator

from naive_student.base import settings
from naive_student.experiments.planning import (
    config,  # noqa: F401  It registers the settings.
    gin_internals,
)

SECTIONS = {
    "Rounds": "experiment Round labeling warm_start",
    "Your own Estimator": "Workload",
    "Networks": "Network DINOv2 MobileNetV3 ResNet Tiny Detail Fine Light FPN DeepLabV3Plus Pool",
    "Tasks": "Semantic Panoptic Classification",
    "Methods": "Distillation MeanTeacher Adversarial",
    "Training": "optimizer augment evaluation image_summaries",
    "Data": "dataset unlabeled",
    "Running": "checkpoints rollback runtime cluster sweep",
}
FREE = (
    "Workload.test",
    "Workload.serving",
    "image_summaries",
    "evaluation.batch_size",
    "checkpoints",
    "rollback",
    "runtime",
    "cluster",
)
HEAD = """# Settings

Every gin setting, as a binding of its default. `make docs` generates it from the code.
[Recipes](configuration.md) override these. Those marked † only say how to run, and may change when
a run is [resumed](reliability.md#changes). `experiment`, `dataset`, `unlabeled`, `cluster` and
`sweep` hold for the whole run, and take no scope.
"""


def plain(text: str) -> str:
    """Joins lines, and keeps Markdown from taking code or brackets for its own."""
    return re.sub(r"(@\w+\(\)|'\S*<\w+>')", r"`\1`", " ".join(text.split()))


def meanings(group: type) -> Dict[str, str]:
    by_field: Dict[str, str] = {}
    for ancestor in reversed(group.__mro__):
        listed = inspect.cleandoc(ancestor.__doc__ or "").partition("Attributes:")[2]
        by_field.update(re.findall(r"^  (\w+): (.*(?:\n    .*)*)", listed, re.M))
    return by_field


def section(name: str, group: type) -> Iterator[str]:
    summary = inspect.cleandoc(group.__doc__).partition("Attributes:")[0]
    yield f"\n### {name}\n\n{plain(summary)}\n"
    for field in dataclasses.fields(group):
        setting, has_factory = f"{name}.{field.name}", field.default is dataclasses.MISSING
        default = f"@{field.default_factory.__name__}()" if has_factory else repr(field.default)
        mark = " †" if setting.startswith(FREE) else ""
        yield f"- `{setting} = {default}`{mark}: {plain(meanings(group)[field.name])}"


def page() -> str:
    groups = {
        entry.name: entry.wrapped
        for entry in gin_internals.gin_configurables()
        if entry.wrapped.__module__.startswith("naive_student")
        and issubclass(entry.wrapped, settings.Settings)
    }
    lines = [HEAD.rstrip()]
    for title, names in SECTIONS.items():
        lines.append(f"\n## {title}")
        lines += [line for name in names.split() for line in section(name, groups.pop(name))]
    assert not groups, f"{list(groups)} need a place in SECTIONS"
    return "\n".join(lines)


if __name__ == "__main__":
    print(page())
