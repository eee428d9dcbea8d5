"""What --steady gains on labelled video, with `quick` from 4 evenly spaced labels of each clip.

Flicker is the share of the pixels whose true class stays from one frame to the next while the
predicted one changes. Each clip prints a line of JSON, with mIoU and flicker in percent.
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path

import accuracy
import launch
import numpy as np
from PIL import Image

import naive_student as ns
from naive_student.estimators.inference import steady
from naive_student.estimators.metrics import semantic_metrics
from naive_student.input_fns import records
from naive_student.input_fns.media import frames, images

FRAMES, LABELS = 100, 4
SBI, DAVIS = ("HighwayII", "CAVIAR1", "HallAndMonitor"), ("drift-chicane", "bmx-trees", "kite-surf")


def trained(name: str, paths: list, truths: list, runs: Path) -> Path:
    data, run = runs / f"{name}_data", runs / name
    for kind in ("images", "labels"):
        (data / kind).mkdir(parents=True, exist_ok=True)
    for at in records.spread(range(len(paths)), LABELS):
        shutil.copy(paths[at], data / "images")
        Image.fromarray(truths[at]).save(data / "labels" / f"{paths[at].stem}.png")
    count = max(int(truth[truth < 255].max()) for truth in truths) + 1
    (data / "classes.txt").write_text(
        "".join(f"{index} class{index}\n" for index in range(max(count, 2)))
    )
    flags = f"--data_dir={data}", f"--run_dir={run}", "--gin_file=quick.gin", accuracy.WITHOUT_FOLDS
    bindings = "dataset.mask_values='ids'", "dataset.unannotated='as_saved'"
    command = [*launch.COMMAND, "train", *flags, *(f"--gin_param={one}" for one in bindings)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return run


def scores(labels: list, truths: list, count: int) -> dict:
    confusion = sum(semantic_metrics.confusion(*pair, count) for pair in zip(labels, truths))
    labels, truths = np.array(labels), np.array(truths)
    stays = (truths[1:] == truths[:-1]) & (truths[1:] != 255)
    miou = semantic_metrics.from_confusion(confusion, list(range(count)))["miou"]
    return {
        "miou": round(100 * miou, 2),
        "flicker": round(100 * np.mean((labels[1:] != labels[:-1])[stays]), 3),
    }


def compare(run: Path, paths: list, truths: list, fps: float) -> dict:
    predictor = ns.load(run).predictor
    clip = [frames.Frame(images.read(path), path, n, time=n / fps) for n, path in enumerate(paths)]
    stored = run / "scores.npy"  # The network runs once, for all three ways.
    if not stored.exists():
        np.save(
            stored,
            [predictor.scores(one.pixels)["probabilities"].astype(np.float16) for one in clip],
        )
    by_frame = dict(zip((id(one.pixels) for one in clip), np.load(stored, mmap_mode="r")))
    predictor.scores = lambda image: {"probabilities": np.float32(by_frame[id(image)])}
    ways = {
        "alone": (
            (one, predictor.decide(predictor.scores(one.pixels), one.pixels.shape, True))
            for one in clip
        ),
        "both_ways": steady.predict(predictor, clip, both_ways=True),
        "live": steady.predict(predictor, clip, both_ways=False),
    }
    count = len(predictor.metadata.classes)
    figures = {
        way: scores([own["labels"] for _, own in pairs], truths, count)
        for way, pairs in ways.items()
    }
    step = round(fps / 2)  # As far apart as the frames that teachers label.
    for way, own in (
        ("alone_2fps", [steady.predict(predictor, [one], True) for one in clip[::step]]),
        ("both_ways_2fps", [steady.predict(predictor, clip[::step], True)]),
    ):
        labels = [prediction["labels"] for pairs in own for _, prediction in pairs]
        figures[way] = scores(labels, truths[::step], count)["miou"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--camvid", type=Path)
    parser.add_argument("--sbi", type=Path, help="Holds CLIP/input and CLIP/groundtruth.")
    parser.add_argument("--davis", type=Path, help="Holds JPEGImages/480p and Annotations/480p.")
    parser.add_argument("--runs", type=Path, default=Path("runs/steady"))
    options, clips = parser.parse_args(), {}
    if options.camvid:
        clips["camvid"] = options.camvid / "val", options.camvid / "valannot", 15
    for name in SBI if options.sbi else ():
        clips[name] = options.sbi / name / "input", options.sbi / name / "groundtruth", 25
    for name in DAVIS if options.davis else ():
        clips[name] = (
            *(options.davis / kind / "480p" / name for kind in ("JPEGImages", "Annotations")),
            24,
        )
    for name, (pictures, masks, fps) in clips.items():
        paths, mask_paths = (sorted(folder.iterdir())[:FRAMES] for folder in (pictures, masks))
        truths = [np.asarray(Image.open(path).convert("L")) for path in mask_paths]
        truths = [
            np.where(one == 11, 255, one) if name == "camvid" else np.uint8(one > 127)
            for one in truths
        ]
        run = trained(name, paths, truths, options.runs)
        print(json.dumps({"clip": name, **compare(run, paths, truths, fps)}), flush=True)


if __name__ == "__main__":
    main()
