"""The peak memory of all of a run's processes together, in each of ten rounds."""

import json
import sys
import tempfile
from pathlib import Path

import peak

ROUNDS = ["teacher", *(f"student_{number}" for number in range(1, 10))]


def main() -> None:
    bindings = [f"experiment.rounds = {ROUNDS}"]
    for before, name in zip(ROUNDS, ROUNDS[1:]):
        bindings += [
            f"{name}/Round.teacher = '{before}'",
            f"{name}/Round.warm_start_from = '{before}'",
        ]
    bindings += [f"{name}/Round.steps = 100" for name in ROUNDS]
    peaks = dict.fromkeys(ROUNDS, 0)
    with tempfile.TemporaryDirectory() as run:
        flags = [
            "train",
            "--gin_file=demo.gin",
            f"--run_dir={run}",
            *(f"--gin_param={line}" for line in bindings),
        ]
        for used in peak.megabytes(flags):
            begun = [name for name in ROUNDS if Path(run, "rounds", name).exists()]
            for name in begun[-1:]:
                peaks[name] = max(peaks[name], round(used))
    ratio = peaks[ROUNDS[9]] / peaks[ROUNDS[1]]
    print(json.dumps({"peak_megabytes": peaks, "tenth_vs_second": round(ratio, 3)}))
    sys.exit(abs(ratio - 1) > 0.05)


if __name__ == "__main__":
    main()
