"""Kills a sweep of 20 small trials halfway, restarts it, and watches the parent's memory."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Dict

import launch
import psutil

from naive_student.input_fns.datasets import synthetic

TRIALS = 20
BINDINGS = f"""
experiment.rounds = ['teacher']
teacher/Round.steps = 10
evaluation.every = 10
Tiny.stages = 1
sweep.method = 'tpe'
sweep.trials = {TRIALS}
sweep.space = {{'optimizer.learning_rate': (1e-3, 1e-1, 'log'), 'Tiny.width': [4, 8]}}
"""


def finished(folder: Path) -> Dict[str, int]:
    """Returns when each finished trial's output last changed.

    Running it again would add to that.
    """
    logs = (path for path in folder.glob("logs/*") if "Next:" in path.read_text())
    return {path.stem: path.stat().st_mtime_ns for path in logs}


def follow(words: list, folder: Path, until: int) -> Dict[int, float]:
    """Returns the parent's megabytes, by the number of trials that had begun."""
    parent, used = psutil.Popen(words, stdout=subprocess.DEVNULL), {}
    while parent.poll() is None:
        begun = len(list(folder.glob("logs/*")))
        used[begun] = max(used.get(begun, 0), parent.memory_info().rss / 1e6)
        if begun > until:
            parent.kill()
        time.sleep(0.2)
    return used


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        data, folder = Path(name, "data"), Path(name, "sweep")
        synthetic.write(data, unlabeled=0, scored=1, size=(48, 64))
        words = [*launch.COMMAND, "sweep", f"--data_dir={data}"]
        words += [f"--run_dir={folder}", "--gin_file=demo.gin", f"--gin_param={BINDINGS}"]
        first, before = follow(words, folder, TRIALS // 2), finished(folder)
        second, after = follow(words, folder, TRIALS), finished(folder)
    repeated = [trial for trial in before if after[trial] != before[trial]]
    growth = max(first[TRIALS // 2] / first[2], second[TRIALS] / second[TRIALS // 2 + 2])
    megabytes = {
        n: round({**second, **first}[n]) for n in (2, TRIALS // 2, TRIALS // 2 + 2, TRIALS)
    }
    summary = {"before_kill": len(before), "in_all": len(after), "repeated": repeated}
    print(json.dumps({**summary, "megabytes_by_trial": megabytes}))
    sys.exit(bool(repeated) or len(after) != TRIALS or growth > 1.05)


if __name__ == "__main__":
    main()
