"""The only code that knows what earlier releases stored. It upgrades that as it is read."""

import itertools
import os
import re
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

from naive_student.base import files

JsonObject = Dict[str, Any]

_RECORD_FIELDS_OF_DATA_2 = [
    "name",
    "image",
    "size",
    "digest",
    "label",
    "pixels",
    "instances",
    "instance_counts",
    "instance_shares",
    "source",
]
_FINGERPRINT_KEYS_OF_STAGE_1 = {
    "the teacher's weights": "teacher_weights",
    "the starting weights": "initial_weights",
    "the class colours": "class_colors",
}
# A stored round that had one of these at its earlier default fits today's default too.
EARLIER_DEFAULTS = {"Panoptic.max_instances": 200}
# They are constants now. A stored run that names one opens as if it did not.
RETIRED_SETTINGS = ("Panoptic.small_instance_area",)
# A stored name has its module only if a plug-in of the user's has the same name.
_MOVED_GIN_NAMES = {
    "updates.optimizer": "optimizers.optimizer",
    "options.cluster": "cluster.cluster",
    "space.sweep": "rounds.sweep",
    "workload.Workload": "workload_options.Workload",
}
# The `dataset` settings by which version 0.5 read instances, unless they were bound.
EARLIER_READING_OF_INSTANCES = {"crowds": "crowds", "split_instances": False}
# Bindings that no recipe of those releases had, so that a flag must have given them.
_BINDINGS_FROM_FLAGS = ("runtime.", "cluster.", "rollback.", "sweep.", "experiment.controls")


def _name_the_fields(data: JsonObject) -> JsonObject:
    """In versions 1 and 2 of data.json, classes and records were lists without field names."""

    def named(row: List[Any]) -> JsonObject:
        return dict(zip(_RECORD_FIELDS_OF_DATA_2, row))

    return {
        **data,
        **{part: list(map(named, data[part])) for part in ("train", "val", "test", "unlabeled")},
        "classes": [dict(zip(("name", "color", "is_thing"), row)) for row in data["classes"]],
        "void_mask": data["void_mask"] and named(data["void_mask"]),
    }


def _keep_the_high_byte(content: JsonObject) -> JsonObject:
    """Before data.json and model.json held a range of values, 16 bits kept their high byte."""
    return {**content, "value_range": [0, 65535]}


def _type_the_stage_record(stage: JsonObject) -> JsonObject:
    """Version 1 of a stage's record had phrases as keys, and untyped notes."""

    def identifier(key: str) -> str:
        if not key.startswith("the "):
            return key
        return _FINGERPRINT_KEYS_OF_STAGE_1.get(key, key[len("the ") :].replace(" ", "_"))

    notes, result = stage["notes"], stage["result"]
    if result and "steps" in result:
        result = {"worker_steps": [result["steps"]], **result}
    return {
        **stage,
        **notes,
        "weights_source": notes.get("source"),
        "fingerprint": {identifier(key): value for key, value in stage["fingerprint"].items()},
        "result": result,
    }


def _count_the_workers_steps(results: JsonObject) -> JsonObject:
    """Before there were clusters, results.json had no `worker_steps`."""
    rounds = [{"worker_steps": [row["steps"]], **row} for row in results["rounds"]]
    return {**results, "rounds": rounds}


# By format and stored version. Each gives the newest version of its format.
_MIGRATIONS: Dict[Tuple[str, int], Callable[[JsonObject], JsonObject]] = {
    ("data", 1): lambda data: _keep_the_high_byte(_name_the_fields(data)),
    ("data", 2): lambda data: _keep_the_high_byte(_name_the_fields(data)),
    ("data", 3): _keep_the_high_byte,
    ("model", 1): _keep_the_high_byte,
    ("stage", 1): _type_the_stage_record,
    ("results", 1): _count_the_workers_steps,
}


def upgrade(format_name: str, content: JsonObject) -> JsonObject:
    """Returns a stored file's content in the newest version of its format."""
    migration = _MIGRATIONS.get((format_name, content["format_version"]))
    return migration(content) if migration else content


def data_listing(data_dir: Optional[str]) -> Optional[str]:
    """Returns all that a Workload's run without a data_files.json knows of its data."""
    if data_dir is None:
        return None
    if os.path.isfile(data_dir):
        return files.digest_of(os.path.getsize(data_dir))

    def walk() -> Iterator[Path]:
        for folder, subfolders, names in os.walk(str(data_dir)):
            subfolders.sort()
            yield from (Path(folder, name) for name in sorted(names))

    paths = filter(Path.is_file, itertools.islice(walk(), 20_000))
    return files.digest_of(
        [(str(path.relative_to(data_dir)), path.stat().st_size) for path in paths]
    )


def upgraded_gin(text: str) -> str:
    """Returns gin text that a run or a sweep has stored, in today's names."""
    for old, new in _MOVED_GIN_NAMES.items():
        text = re.sub(rf"(?m)^(\w+/)?{re.escape(old)}\.", rf"\1{new}.", text)
    for setting in RETIRED_SETTINGS:
        text = re.sub(rf"(?m)^(\w+/)?{re.escape(setting)} *=.*\n?", "", text)
    return text


def recipe_to_keep(stored_config: str, current_config: Optional[str]) -> Optional[str]:
    """Finds the recipe of a run or a sweep of format version 1, which stored no shipped gin files.

    Args:
      stored_config: The flat gin text that it stored.
      current_config: What its flags give with today's shipped files, or None if they do not fit.

    Returns:
      None if today's files give what it stored, perhaps with further rounds. Otherwise the gin text
      that must stand in for the shipped recipe.
    """

    def recipe_lines(config: str) -> List[str]:
        keyed = ((line.partition(" = ")[0], line) for line in config.splitlines(keepends=True))
        return [
            line
            for key, line in keyed
            if not key.rpartition("/")[2].startswith(_BINDINGS_FROM_FLAGS)
        ]

    def scope_of(line: str) -> str:
        return line.partition(" = ")[0].rpartition("/")[0]

    def settings_in(lines: List[str]) -> List[str]:
        stored_rounds = next((line for line in stored if line.startswith("experiment.rounds")), "")
        return sorted(
            line
            for line in lines
            if not line.startswith(stored_rounds.rstrip("])\n"))
            and (not scope_of(line) or repr(scope_of(line)) in stored_rounds)
        )

    stored = recipe_lines(stored_config)
    agrees = settings_in(recipe_lines(current_config or "")) == settings_in(stored)
    return None if agrees else "".join(stored)
