"""Kills a run at random moments in every stage, and compares its weights with an undisturbed run's.

Usage: random_kills.py [--kills=50] [--seed=0] [-- flags of `train`], by default the demo's.
"""

import argparse
import collections
import contextlib
import json
import math
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import List, Optional, Sequence, Tuple

import psutil
from helpers import COMMAND, stages_of

Stage = Tuple[str, str]


def command(flags: Sequence[str], run: Path) -> List[str]:
    return [*COMMAND, "train", *flags, f"--run_dir={run}"]


def record(run: Path, stage: Stage) -> dict:
    path = run / "rounds" / stage[0] / f"{stage[1]}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def first_undone(run: Path, stages: Sequence[Stage]) -> Optional[Stage]:
    return next((stage for stage in stages if not record(run, stage).get("result")), None)


def kill_in(
    stage: Stage,
    delay: float,
    victim: str,
    flags: Sequence[str],
    run: Path,
    stages: Sequence[Stage],
) -> None:
    """Starts the run, and kills it `delay` seconds into a stage, or else as that stage ends."""
    parent = psutil.Popen(
        command(flags, run),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    deadline = math.inf
    while (
        parent.poll() is None
        and time.monotonic() < deadline
        and not record(run, stage).get("result")
    ):
        with contextlib.suppress(psutil.NoSuchProcess):
            if (
                deadline == math.inf
                and first_undone(run, stages) == stage
                and stages_of(parent.pid)
            ):
                deadline = time.monotonic() + delay
        time.sleep(0.01)
    assert parent.poll() is None, f"the run ended by itself: {parent.stderr.read().decode()}"
    children = stages_of(parent.pid)
    if victim == "stage" and children and not record(run, stage).get("result"):
        with contextlib.suppress(psutil.NoSuchProcess):
            children[0].kill()
        time.sleep(0.5)
    if victim == "parent":
        parent.kill()
    else:
        os.killpg(parent.pid, signal.SIGKILL)
    parent.communicate()


def outputs(run: Path) -> dict:
    paths = [
        *run.glob("rounds/*/best.ckpt.*"),
        *run.glob("rounds/*/history.json"),
        *run.rglob("*.png"),
    ]
    return {str(path.relative_to(run)): path.read_bytes() for path in paths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("flags", nargs="*", default=["--gin_file=demo.gin"])
    options = parser.parse_args()
    chance = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        whole, broken = Path(folder, "whole"), Path(folder, "broken")
        subprocess.run(command(options.flags, whole), stdout=subprocess.DEVNULL, check=True)
        names = [row["name"] for row in json.loads((whole / "results.json").read_text())["rounds"]]
        stages = [
            (name, kind)
            for name in names
            for kind in ("label", "train", "score")
            if record(whole, (name, kind))
        ]
        landed: collections.Counter = collections.Counter()
        for number in range(options.kills):
            # The kills are dealt evenly over the stages. Those of one that ends early go to the
            # next.
            undone = first_undone(broken, stages) or stages[-1]
            stage = max(stages[number * len(stages) // options.kills], undone, key=stages.index)
            # Training keeps its progress, so longer delays would finish it after a kill or two.
            share = 0.5 if stage[1] == "train" or stage == stages[-1] else 1.0
            delay = chance.uniform(0, share * record(whole, stage)["seconds"])
            victim = chance.choice(["group", "parent", "stage"])
            kill_in(stage, delay, victim, options.flags, broken, stages)
            landed["/".join(stage)] += 1
            print(
                f"Kill {number + 1}: the {victim}, up to {delay:.1f} s into {'/'.join(stage)}",
                flush=True,
            )
        subprocess.run(command(options.flags, broken), stdout=subprocess.DEVNULL, check=True)
        expected = outputs(whole)
        resumed = outputs(broken)
        different = sorted(
            name for name in {**expected, **resumed} if resumed.get(name) != expected.get(name)
        )
        identical = not different
    if different:
        print("These differ:", *different[:40], sep="\n  ")
    print(
        json.dumps(
            {
                "kills": sum(landed.values()),
                "by_stage": landed,
                "files": len(expected),
                "identical": identical,
            }
        )
    )
    sys.exit(not identical)


if __name__ == "__main__":
    main()
