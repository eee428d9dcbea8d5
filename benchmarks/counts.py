"""Counts the people who cross x = 384 in PETS 2009 S2L1, and scores their tracks.

`quick` trains on 8 evenly spaced frames, which a median background model has labelled. The true
boxes are read only to score. It prints a line of JSON.
"""

import argparse
import csv
import json
import subprocess
from pathlib import Path

import cv2
import launch
import motmetrics
import numpy as np
from PIL import Image

from naive_student.input_fns.media import video_streams

LABELS, LINE, FPS = 8, 384, 7


def label(frames: list, data: Path) -> None:
    background = np.median([np.asarray(Image.open(path)) for path in frames[::16]], axis=0)
    for kind in ("images", "labels"):
        (data / kind).mkdir(parents=True, exist_ok=True)
    for path in frames[len(frames) // (2 * LABELS) :: len(frames) // LABELS]:
        image = np.asarray(Image.open(path))
        change = cv2.GaussianBlur(np.abs(image - background).max(axis=2), (0, 0), 1)
        moved = cv2.morphologyEx(np.uint8(change > 35), cv2.MORPH_OPEN, np.ones((3, 3)))
        moved = cv2.morphologyEx(moved, cv2.MORPH_CLOSE, np.ones((7, 3)))
        _, regions, boxes, _ = cv2.connectedComponentsWithStats(moved)
        is_person = (boxes[:, cv2.CC_STAT_HEIGHT] > 25) & (np.arange(len(boxes)) > 0)
        Image.fromarray(image).save(data / "images" / f"{path.stem}.png")
        Image.fromarray(np.uint8(is_person[regions])).save(data / "labels" / f"{path.stem}.png")
    (data / "classes.txt").write_text("background\nperson\n")


def true_counts(truth: object) -> dict:
    counts = {"left": 0, "right": 0}
    for _, track in truth.groupby(level="Id"):
        steps = np.diff(np.int8(track.X + track.Width / 2 > LINE))
        counts["left"] += int((steps < 0).sum())
        counts["right"] += int((steps > 0).sum())
    return counts


def scores(truth_file: Path, output: Path) -> dict:
    truth = motmetrics.io.loadtxt(truth_file)
    tracks = motmetrics.io.loadtxt(output / "tracks/pets.txt")
    matches = motmetrics.utils.compare_to_groundtruth(truth, tracks, "iou", distth=0.5)
    summary = motmetrics.metrics.create().compute(matches, metrics=["idf1", "mota"])
    with open(output / "counts.csv", newline="") as stream:
        counts = {row["direction"]: int(row["count"]) for row in csv.DictReader(stream)}
    figures = {name: round(100 * summary[name][0], 1) for name in summary}
    return {"counts": counts, "true_counts": true_counts(truth), **figures}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help="The folder of View_001's 795 JPEG files.")
    parser.add_argument("truth", type=Path, help="MOTChallenge's gt.txt.")
    parser.add_argument("--runs", type=Path, default=Path("runs/counts"))
    options = parser.parse_args()
    data, run, clip, output = (options.runs / name for name in ("data", "run", "pets.mp4", "out"))
    if not clip.exists():
        label(sorted(options.frames.glob("*.jpg")), data)
        source = "-r", str(FPS), "-pattern_type", "glob", "-i", f"{options.frames}/*.jpg"
        encoding = "-crf", "16", "-preset", "veryfast", "-pix_fmt", "yuv420p"
        video_streams.run(*source, *encoding, str(clip)).check_returncode()
    bindings = "--gin_param=experiment.twin_folds=0", "--gin_param=dataset.working_size=360"
    for words in (
        ["train", f"--data_dir={data}", f"--run_dir={run}", "--gin_file=quick.gin", *bindings],
        [
            "predict",
            f"--model={run}",
            f"--input={clip}",
            f"--output_dir={output}",
            f"--line={LINE},0,{LINE},576",
        ],
    ):
        subprocess.run([*launch.COMMAND, *words], check=True, stdout=subprocess.DEVNULL)
    print(json.dumps(scores(options.truth, output)))


if __name__ == "__main__":
    main()
