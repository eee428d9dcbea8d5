"""Classification of real photos from 10 labels a class: square crops of CamVid's objects.

Each run prints a line of JSON with every round's accuracy and latency. A seed chooses the labels.
"""

import argparse
import functools
import json
import shutil
from pathlib import Path
from typing import Iterator, List

import numpy as np
import seeded_runs
from PIL import Image
from scipy import ndimage

from naive_student.experiments.store.run_dir import RunDir

CLASS_IDS = {"pole": 2, "sign": 6, "fence": 7, "car": 8, "pedestrian": 9, "bicyclist": 10}
CROPS_OF_A_CLASS = {"train": 80, "val": 20, "test": 50}
LABELS_OF_A_CLASS = 10
SIDE = 48  # Most of these objects are no larger in the frames.
OBJECT_SIDES = range(24, 200)


def crops(camvid: Path, split: str, class_id: int) -> Iterator[Image.Image]:
    """Yields a square around the largest connected part of a class, in each frame that has one."""
    for path in sorted((camvid / f"{split}annot").glob("*.png")):
        parts, count = ndimage.label(np.asarray(Image.open(path)) == class_id)
        if count:
            largest = np.bincount(parts.ravel())[1:].argmax()
            box = ndimage.find_objects(parts)[largest]
            side = round(1.2 * max(span.stop - span.start for span in box))
            if side in OBJECT_SIDES:
                top, left = (
                    np.clip((span.start + span.stop - side) // 2, 0, length - side)
                    for span, length in zip(box, parts.shape)
                )
                frame = Image.open(camvid / split / path.name)
                yield frame.crop((left, top, left + side, top + side)).resize((SIDE, SIDE))


def evenly_spaced(items: List[Image.Image], count: int) -> List[Image.Image]:
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def cut_out(camvid: Path, root: Path) -> None:
    for split, count in CROPS_OF_A_CLASS.items():
        for name, class_id in CLASS_IDS.items():
            (root / split / name).mkdir(parents=True)
            for number, crop in enumerate(evenly_spaced([*crops(camvid, split, class_id)], count)):
                crop.save(root / split / name / f"{number}.png")


def keep_few_labels(whole: Path, root: Path, seed: int) -> None:
    shutil.copytree(whole, root)
    random, unlabeled = np.random.default_rng(seed), []
    for name in CLASS_IDS:
        paths = sorted((root / "train" / name).iterdir())
        unlabeled += list(random.permutation(paths)[LABELS_OF_A_CLASS:])
    (root / "unlabeled").mkdir()
    for number, path in enumerate(random.permutation(unlabeled)):
        path.rename(root / "unlabeled" / f"{number}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camvid", type=Path, help="Holds train/, trainannot/ and the others.")
    parser.add_argument("--recipe", default="classification.gin")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--runs", type=Path, default=Path("runs/objects"))
    options, train_flags = parser.parse_known_args()
    whole = seeded_runs.laid_out(options.runs / "whole", lambda root: cut_out(options.camvid, root))
    for seed in options.seeds:
        lay_out = functools.partial(keep_few_labels, whole, seed=seed)
        data = seeded_runs.laid_out(options.runs / f"data_{seed}", lay_out)
        run = options.runs / f"{Path(options.recipe).stem}_{seed}"
        seeded_runs.train([*seeded_runs.flags(data, run, options.recipe, seed), *train_flags])
        rounds = {
            result.name: {
                "accuracy": round(100 * result.score(options.split, "accuracy"), 1),
                "cpu_seconds": result.cpu_seconds,
                "ms_per_image": result.ms_per_image,
            }
            for result in RunDir(run).read_results().rounds
        }
        print(json.dumps({"seed": seed, "split": options.split, **rounds}), flush=True)


if __name__ == "__main__":
    main()
