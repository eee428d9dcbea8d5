"""What the accuracy benchmarks share: a data folder that is laid out once, and a run for a seed."""

import subprocess
import sys
from pathlib import Path
from typing import Callable, List, Sequence

import launch

from naive_student.base import files


def laid_out(folder: Path, lay_out: Callable[[Path], object]) -> Path:
    """Returns a folder, which `lay_out` fills if it is missing. It appears whole or not at all."""
    if not folder.exists():
        with files.replacing(folder, durable=False) as temporary:
            lay_out(temporary)
    return folder


def flags(data: Path, run: Path, recipe: str, seed: int) -> List[str]:
    """Returns the flags of `train` for a run on one thread."""
    return [
        f"--data_dir={data}",
        f"--run_dir={run}",
        f"--gin_file={recipe}",
        f"--gin_param=experiment.seed={seed}",
        launch.ONE_THREAD,
    ]


def train(train_flags: Sequence[str]) -> None:
    """Runs `train`, and leaves standard output free for the benchmark's JSON."""
    command = [*launch.COMMAND, "train", *train_flags]
    subprocess.run(command, stdout=sys.stderr, check=True)
