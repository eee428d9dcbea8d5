"""Whether the range of `quick`'s val score holds its score on labels that the run has never seen.

Each draw trains on 23 random labels of a pool, and prints a line of JSON. The last line sums up.
"""

import argparse
import json
from pathlib import Path

import accuracy
import numpy as np
import suggest

from naive_student.experiments.planning import runtime
from naive_student.experiments.store.run_dir import RunDir

LABELS = 23


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Holds a folder for each set, by its name.")
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        default=range(10, 20),
        help="One for each draw. The range's upper end was set on 0 to 9.",
    )
    parser.add_argument("--runs", type=Path, default=Path("runs/ranges"))
    options = parser.parse_args()
    runtime.keep_freed_memory()
    labelers = {
        name: suggest.Labeler(options.data / name, splits, options.runs / name)
        for name, splits in suggest.POOLS.items()
    }
    held, widths = 0, []
    for seed in options.seeds:
        for name, labeler in labelers.items():
            order = np.random.RandomState(seed).permutation(sorted(labeler.pool)).tolist()
            run = labeler.trained(f"draw_{seed}", order[:LABELS], seed, folds=4)
            low, high = (
                round(100 * end, 1) for end in RunDir(run).read_results().rounds[0].val_interval
            )
            left_over = [labeler.pool[file_name] for file_name in order[LABELS:]]
            score = accuracy.score(run, "quick", left_over)["miou"]
            print(json.dumps({"set": name, "range": [low, high], "left_over": score}), flush=True)
            held += low <= score <= high
            widths.append(high - low)
    print(json.dumps({"held": held, "draws": len(widths), "widest": round(max(widths), 1)}))


if __name__ == "__main__":
    main()
