"""`check`: says what is in a data set and what is wrong with it, and draws a contact sheet."""

import json
from pathlib import Path
from typing import Any, Dict, Optional

import numpy as np

from naive_student import errors, files
from naive_student.experiments.cli.commands.inputs import Inputs
from naive_student.experiments.console import Console, as_typed
from naive_student.input_fns import spec
from naive_student.input_fns.datasets.readers import class_folders
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.preparation import contact_sheet, prepare
from naive_student.output_folders import OutputFolder


def run(inputs: Inputs, output_dir: Optional[Path], as_json: bool, console: Console) -> None:
    findings = Findings()
    try:
        inputs.configure(console)
        paths = inputs.paths()
        if output_dir is not None:
            files.check_writable_folder(output_dir, "--output_dir")
            files.check_outside(output_dir, paths, "--output_dir")
        prepared = inputs.read(findings, console)
    except errors.InputError as error:
        if as_json:
            problems = list(dict.fromkeys(findings.problems)) or [error.text]
            print(json.dumps({"format_version": 1, "problems": problems}, indent=1))
        raise
    findings.warnings += findings.training_blockers
    data, sheet = prepared.data, output_dir and output_dir / "contact_sheet.png"
    if sheet:
        with OutputFolder(sheet.parent).replacing(sheet) as temporary:
            contact_sheet.write(temporary, data)
    if as_json:
        print(
            json.dumps(
                {**_report(prepared, findings), "contact_sheet": sheet and str(sheet)}, indent=1
            )
        )
        return
    inputs.describe(prepared, findings, console)
    pixels = {split: data.class_pixels(split) for split in spec.SPLITS if getattr(data, split)}
    unit, recipe = "pixels", "supervised.gin" * (not data.unlabeled)
    if prepared.format == class_folders.NAME:
        unit, recipe = "images", "classification.gin"
        pixels = {s: np.sign([r.pixels for r in getattr(data, s)]).sum(axis=0) for s in pixels}
    rows = [
        [
            name,
            *(
                f"{counts[i]:,} ({counts[i] / max(counts.sum(), 1):5.1%})"
                for counts in pixels.values()
            ),
        ]
        for i, name in enumerate(data.class_names)
    ]
    console.table(["class", *(f"{split} {unit}" for split in pixels)], rows)
    if data.instance_area():
        things = errors.short_list(data.thing_names, 12)
        console.say(f"Classes with instances, for panoptic.gin: {things}.")
    console.say(
        f"Look at the labels in {sheet}"
        if sheet
        else "Add --output_dir=DIR for a contact sheet of the labels."
    )
    if not findings.training_blockers:
        added = [f"--gin_file={recipe}"] * bool(recipe and not inputs.gin_file)
        command = ["naive-student", "train", *inputs.as_flags(), *added, "--run_dir=runs/first"]
        console.say(f"No problems. Next:\n  {as_typed(command)}")


def _report(prepared: prepare.Prepared, findings: Findings) -> Dict[str, Any]:
    data = prepared.data
    unlabeled = {**prepared.unused, "train": len(data.unlabeled)}
    splits = {
        split: {
            "labeled": len(getattr(data, split)),
            "unlabeled": unlabeled[split],
            "pixels": dict(zip(data.class_names, data.class_pixels(split).tolist())),
        }
        for split in spec.SPLITS
        if getattr(data, split) or unlabeled[split]
    }
    return {
        "format_version": 1,
        "format": prepared.format,
        "classes": data.class_names,
        "things": data.thing_names,
        "working_size": data.working_size,
        "splits": splits,
        "problems": [],
        "warnings": findings.warnings,
        "notes": findings.notes,
    }
