"""The default recipe with its controls on five data sets, of which a run sees only `train/`.

Each run prints a line of JSON: every round's mIoU on the set's own val or test split beside the
score that the run reported, its processor time and its latency, and the run's peak memory.
Of CamVid, every third image is scored.
"""

import argparse
import functools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import peak
import seeded_runs
from PIL import Image

import naive_student as ns
from naive_student.estimators.tasks.semantic import Semantic
from naive_student.experiments.planning import config, runtime
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import images
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import labeled_images

HAIRLINES = Path(__file__).absolute().parents[1] / "tools/hairlines.py"
SETS = "camvid", "clothes", "membranes", "penn_fudan", "hairlines"
WITHOUT_FOLDS = "--gin_param=experiment.twin_folds=0"


def lay_out_penn_fudan(source: Path, root: Path, masks: str = "labels") -> None:
    """By sorted name, every fifth is test and the next val. Every fourth other keeps its label."""
    training_images = 0
    for place, image in enumerate(sorted(source.glob("PNGImages/*.png"))):
        split = {0: "test", 1: "val"}.get(place % 5, "train")
        for kind in ("images", masks):
            (root / split / kind).mkdir(parents=True, exist_ok=True)
        shutil.copy(image, root / split / "images")
        if split != "train" or training_images % 4 == 0:
            instances = np.asarray(Image.open(source / "PedMasks" / f"{image.stem}_mask.png"))
            mask = instances if masks == "instances" else np.uint8(instances > 0)
            Image.fromarray(mask).save(root / split / masks / image.name)
        training_images += split == "train"
    (root / "classes.txt").write_text("background\npedestrian\n")


def whole_set(name: str, given: Path, copy: Path) -> Path:
    """Returns a set's folder with all its splits: `given`, or `copy` if it has to be laid out."""
    lay_out = {
        "hairlines": lambda root: subprocess.check_call([sys.executable, HAIRLINES, root]),
        "penn_fudan": functools.partial(lay_out_penn_fudan, given),
    }
    return seeded_runs.laid_out(copy, lay_out[name]) if name in lay_out else given


def training_part(source: Path, copy: Path) -> Path:
    leave_out = shutil.ignore_patterns("val*", "test*", "train.txt")
    return seeded_runs.laid_out(copy, lambda root: shutil.copytree(source, root, ignore=leave_out))


def read_split(source: Path, split: str) -> list:
    config.load([], ["runtime.threads = 1"])
    labeled = labeled_images.read(source, DatasetOptions(), Findings())
    return [item.record for item in labeled.splits[split]]


def tally_split(run: Path, round_name: str, split: list, task: Semantic) -> tuple:
    """Counts what `evaluate` does, but from cached features, which rounds and seeds share."""
    predictor = ns.load(run, round=round_name).predictor
    classes = predictor.metadata.classes
    tally = task.empty_tally(classes)
    for record in split:
        prediction = predictor.predict_from_views(images.read(Path(record.image)), task)
        truth = segments.read(record, classes, task.USES_INSTANCES)
        tally += task.tally(prediction, truth, classes)
    return tally, task.metrics(tally, classes)


def score(run: Path, round_name: str, split: list) -> dict:
    tally, metrics = tally_split(run, round_name, split, Semantic())
    confusion = Semantic().confusion(tally)
    rarest = np.argmin(np.where(confusion.any(axis=1), confusion.sum(axis=1), np.inf))
    return {
        "miou": round(100 * metrics["miou"], 1),
        "area_of_rarest_class": round(confusion[:, rarest].sum() / confusion[rarest].sum(), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="Holds a folder for each set, by its name.")
    parser.add_argument("--camvid", type=Path, help="Its folder, if that is elsewhere.")
    parser.add_argument("--penn_fudan", type=Path, help="Holds PNGImages/ and PedMasks/.")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--rounds", nargs="+", help="The ones to score. Default: all.")
    parser.add_argument(
        "--no_cross_validation",
        action="store_true",
        help="Trains the same models, without fold models.",
    )
    parser.add_argument("--no_controls", action="store_true")
    parser.add_argument("--runs", type=Path, default=Path("runs/accuracy"))
    options, train_flags = parser.parse_known_args()
    runtime.keep_freed_memory()
    for name in options.sets:
        given = vars(options).get(name) or options.data / name
        if name != "hairlines" and not given.exists():
            print(f"{given} is missing, so {name} is left out.", file=sys.stderr)
            continue
        source = whole_set(name, given, options.runs / name / "whole")
        data = training_part(source, options.runs / name / "data")
        for seed in options.seeds:
            run = options.runs / name / f"seed_{seed}"
            recipe = "camvid.gin" if name == "camvid" else "default.gin"
            flags = [
                *seeded_runs.flags(data, run, recipe, seed),
                *([] if options.no_controls else ["--gin_file=control.gin"]),
                *([WITHOUT_FOLDS] if options.no_cross_validation else []),
            ]
            megabytes = round(max(peak.megabytes(["train", *flags, *train_flags], period=0.5)))
            split = read_split(source, options.split)[:: 3 if name == "camvid" else 1]
            results = RunDir(run).read_results()
            rounds = {
                result.name: {
                    **score(run, result.name, split),
                    "reported": result.score("val", "miou"),
                    "range": result.val_interval,
                    "agreement": result.agreement,
                    "reported_on": result.scored_by.images,
                    "cpu_seconds": result.cpu_seconds,
                    "ms_per_image": result.ms_per_image,
                }
                for result in results.rounds
                if result.name in (options.rounds or [result.name])
            }
            about = {"set": name, "seed": seed, "split": options.split, "peak_megabytes": megabytes}
            print(json.dumps({**about, "best": results.exported_round, **rounds}), flush=True)


if __name__ == "__main__":
    main()
