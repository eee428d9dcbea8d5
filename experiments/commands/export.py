"""`export`: copies a run's SavedModel to a folder of its own."""

import shutil
from pathlib import Path
from typing import Optional

from naive_student import errors, files
from naive_student.estimators import export
from naive_student.experiments.commands import models
from naive_student.experiments.console import Console


def run(model: Path, round_name: Optional[str], output_dir: Path, console: Console) -> None:
    source = models.locate(model, round_name)
    export.Card.load(source)
    files.check_folder(output_dir, "--output_dir")
    files.check_outside(output_dir, [model], "--output_dir")
    if (
        output_dir.exists()
        and any(output_dir.iterdir())
        and not (output_dir / export.CARD).exists()
    ):
        raise errors.InputError(
            f"--output_dir: {output_dir} holds other things. Choose a new or an empty folder."
        )
    (output_dir / "variables").mkdir(parents=True, exist_ok=True)
    for name in (export.CARD, export.GRAPH):
        with files.replacing(output_dir / name) as temporary:
            shutil.copyfile(source / name, temporary)
    console.say(f"Wrote a SavedModel to {output_dir}. Its classes are in {export.CARD}.")
