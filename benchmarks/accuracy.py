"""camvid.gin with its control, for each seed, and the peak memory of all its processes together."""

import argparse
import json
from pathlib import Path

import peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camvid", help="The data's folder.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"))
    options, train_flags = parser.parse_known_args()
    for seed in options.seeds:
        run = options.runs / f"seed_{seed}"
        flags = ["train", f"--data_dir={options.camvid}", f"--run_dir={run}"]
        flags += ["--gin_file=camvid.gin", "--gin_file=control.gin"]
        flags += [f"--gin_param=experiment.seed={seed}", *train_flags]
        megabytes = round(max(peak.megabytes(flags, period=0.5)))
        results = json.loads((run / "results.json").read_text())
        scores = {
            row["name"]: {
                split: round(100 * metrics["miou"], 1) for split, metrics in row["metrics"].items()
            }
            for row in results["rounds"]
        }
        summary = {"seed": seed, "best": results["exported_round"], "peak_megabytes": megabytes}
        print(json.dumps({**summary, "miou": scores}), flush=True)


if __name__ == "__main__":
    main()
