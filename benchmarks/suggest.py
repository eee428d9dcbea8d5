"""What `suggest` is worth beside random picks, and how it scales with the footage.

python benchmarks/suggest.py DATA [--parts camvid clothes scale]

For each seed, `quick` trains on 8 random labels, and then with 8 more: suggested, or random. It
also trains on 24 random ones, and on the 8 that are suggested with no model. Each part prints JSON.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Dict, List, Optional, Sequence

import accuracy
import launch
import numpy as np
import peak

from naive_student.experiments.planning import config, runtime
from naive_student.input_fns import records
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.media import encoding, images
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import labeled_images

TURN = 8
POOLS = {"camvid": ["train"], "clothes": ["train", "val"]}


class Labeler:
    """Stands for a person: it gives the true label of each image that is asked for."""

    def __init__(self, source: Path, pool_splits: Sequence[str], folder: Path) -> None:
        config.load([], ["runtime.threads = 1"])
        labeled = labeled_images.read(source, DatasetOptions(), Findings())
        self.test = [item.record for item in labeled.splits["test"]]
        self.pool: Dict[str, records.Record] = {
            Path(item.record.image).name: item.record
            for split in pool_splits
            for item in labeled.splits[split]
        }
        self._classes, self._folder = labeled.classes, folder
        (folder / "pool").mkdir(parents=True, exist_ok=True)
        for record in self.pool.values():
            shutil.copy(record.image, folder / "pool")

    def suggested(self, name: str, model: Optional[Path] = None) -> List[str]:
        output = self._folder / name
        if not (output / "suggestions.json").exists():
            flags = [f"--input={self._folder / 'pool'}", f"--count={TURN}", "--format=masks"]
            flags += [f"--output_dir={output}", *([f"--model={model}"] if model else [])]
            run("suggest", *flags)
        frames = json.loads((output / "suggestions.json").read_text())["frames"]
        return [Path(frame["source"]).name for frame in frames]

    def trained(self, name: str, file_names: Sequence[str], seed: int, folds: int = 0) -> Path:
        """Trains `quick`."""
        data, run_dir = self._folder / f"{name}_data", self._folder / name
        for record in map(self.pool.get, file_names):
            for kind, path in (("images", record.image), ("labels", record.label)):
                (data / "train" / kind).mkdir(parents=True, exist_ok=True)
                stem = Path(record.image).stem
                shutil.copyfile(path, data / "train" / kind / f"{stem}{Path(path).suffix}")
        (data / "classes.txt").write_text("".join(f"{each.name}\n" for each in self._classes))
        bindings = (
            f"experiment.seed={seed}",
            f"experiment.twin_folds={folds}",
            "dataset.mask_values='ids'",
        )
        flags = [f"--data_dir={data}", f"--run_dir={run_dir}", "--gin_file=quick.gin"]
        run("train", *flags, *(f"--gin_param={binding}" for binding in bindings))
        return run_dir

    def score(self, run_dir: Path) -> float:
        stored = run_dir.with_suffix(".json")
        if not stored.exists():
            stored.write_text(json.dumps(accuracy.score(run_dir, "quick", self.test)))
        return json.loads(stored.read_text())["miou"]


def run(*words: str) -> None:
    subprocess.run(
        [*launch.COMMAND, *words, launch.ONE_THREAD], check=True, stdout=subprocess.DEVNULL
    )


def against_random(labeler: Labeler, seeds: Sequence[int], ways: Sequence[str]) -> dict:
    scores: Dict[str, List[float]] = {way: [] for way in ways}
    for seed in seeds:
        order = np.random.RandomState(seed).permutation(sorted(labeler.pool)).tolist()
        first = labeler.trained(f"seed_{seed}/8_random", order[:TURN], seed)
        for way in ways:
            if way == "8_without_a_model":
                picks = labeler.suggested("picks_without_a_model")
            elif way == "8_then_8_suggested":
                picks = order[:TURN] + labeler.suggested(f"seed_{seed}/picks", first)
            else:
                picks = order[: int(way.partition("_")[0])]
            scores[way].append(labeler.score(labeler.trained(f"seed_{seed}/{way}", picks, seed)))
        print(f"Seed {seed}: { ({way: scores[way][-1] for way in ways}) }", file=sys.stderr)
    means = {way: round(float(np.mean(values)), 1) for way, values in scores.items()}
    curve = sorted((means[way], int(way.partition("_")[0])) for way in ways if "random" in way)
    # Between the measured counts, or None beyond them.
    needed = {
        way: np.interp(mean, *zip(*curve), left=np.nan, right=np.nan).round(1)
        for way, mean in means.items()
        if curve and "random" not in way
    }
    return {
        "test_miou": scores,
        "mean": means,
        "random_labels_for_the_same_score": {
            way: None if np.isnan(count) else count for way, count in needed.items()
        },
    }


def scale(camvid: Path) -> dict:
    """Times `suggest` from an empty cache on a video of CamVid's frames, and on ten times that."""
    paths, figures = sorted(camvid.glob("train/*.png")) + sorted(camvid.glob("test/*.png")), {}
    for count in (60, 600):
        with tempfile.TemporaryDirectory() as name:
            clip = Path(name) / "clip.mp4"
            with encoding.writing(clip, (360, 480), fps=2) as add_frame:
                for path in paths[:count]:
                    add_frame(images.read(path))
            flags = [f"--input={clip}", "--count=4", f"--output_dir={name}/out", launch.ONE_THREAD]
            started = processor_seconds()
            os.environ["NAIVE_STUDENT_CACHE"] = f"{name}/cache"
            megabytes = max(peak.megabytes(["suggest", *flags], period=0.5))
            seconds = processor_seconds() - started
            figures[count] = {"processor_seconds": round(seconds), "megabytes": round(megabytes)}
    return figures


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    ways = ["8_random", "16_random", "8_then_8_suggested", "24_random", "8_without_a_model"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Holds camvid/ and clothes/.")
    parser.add_argument("--parts", nargs="+", default=[*POOLS, "scale"], choices=[*POOLS, "scale"])
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    parser.add_argument("--ways", nargs="+", default=ways, help="Also such as 32_random.")
    parser.add_argument("--runs", type=Path, default=Path("runs/suggest"))
    options = parser.parse_args()
    runtime.keep_freed_memory()
    for part in sorted(options.parts):  # `scale` comes last, as it leaves the cache.
        if part == "scale":
            figures = scale(options.data / "camvid")
        else:
            labeler = Labeler(options.data / part, POOLS[part], options.runs / part)
            figures = against_random(labeler, options.seeds, options.ways)
        print(json.dumps({part: figures}), flush=True)


if __name__ == "__main__":
    main()
