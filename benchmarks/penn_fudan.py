"""Panoptic self-training on Penn-Fudan, from 26 labels. A run sees only `train/`.

Each run prints a line of JSON with every round's scores and times. The data is by Wang, Shi, Song
and Shen (ACCV 2007), whose terms forbid reposting it.
"""

import argparse
import json
from pathlib import Path

import accuracy
import seeded_runs

from naive_student.estimators.tasks.panoptic import Panoptic
from naive_student.experiments.store.run_dir import RunDir

METRICS = {"pedestrian_pq": "pq_things", "ap": "ap", "miou": "miou"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="Holds PNGImages/ and PedMasks/.")
    parser.add_argument("--recipe", default="panoptic.gin")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--no_cross_validation", action="store_true", help="Halves the time.")
    parser.add_argument("--runs", type=Path, default=Path("runs/penn_fudan"))
    options, train_flags = parser.parse_known_args()
    whole = seeded_runs.laid_out(
        options.runs / "whole",
        lambda root: accuracy.lay_out_penn_fudan(options.source, root, "instances"),
    )
    data = accuracy.training_part(whole, options.runs / "data")
    if options.no_cross_validation:
        train_flags.append(accuracy.WITHOUT_FOLDS)
    split = accuracy.read_split(whole, options.split)
    for seed in options.seeds:
        run = options.runs / f"{Path(options.recipe).stem}_{seed}"
        seeded_runs.train([*seeded_runs.flags(data, run, options.recipe, seed), *train_flags])
        rounds = {}
        for result in RunDir(run).read_results().rounds:
            _, metrics = accuracy.tally_split(run, result.name, split, Panoptic())
            rounds[result.name] = {
                **{name: round(100 * metrics[key], 1) for name, key in METRICS.items()},
                "cpu_seconds": result.cpu_seconds,
                "ms_per_image": result.ms_per_image,
            }
        print(json.dumps({"seed": seed, "split": options.split, **rounds}), flush=True)


if __name__ == "__main__":
    main()
