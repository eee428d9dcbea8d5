"""`predict` with an overlay beside Ultralytics' YOLO26n-sem on OpenVINO, in turns on one core.

A frame's cost is the processor time of a command on a long video, less that on a short one, and
includes ffmpeg's. --endurance follows a camera on loopback instead. The last line is JSON.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import launch
import numpy as np
import psutil

import naive_student as ns
from naive_student.input_fns.media import video_streams

SIZES, SHORT = {"432p": "768:432", "1080p": "1920:1080"}, 10
HERE = Path(__file__).absolute().parent


def processor_seconds(command: list) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def network_ms(model: Path) -> float:
    """Times the compiled network alone, on an image of its own working size."""
    predictor = ns.load(model).predictor
    side, engine = predictor.metadata.working_size, predictor.engine
    engine.expect_many((side, side * 16 // 9))
    inputs = {"image": np.zeros((1, side, side * 16 // 9, 3), np.uint8), "scale": np.float32(1)}
    seconds = []
    for _ in range(30):
        started = time.process_time()
        engine._run_part(predictor.metadata.single_image.heads, inputs)
        seconds.append(time.process_time() - started)
    return round(1000 * statistics.median(seconds), 1)


def against_yolo(options: argparse.Namespace, model: Path, folder: Path) -> dict:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    peer, out = [options.yolo_python, HERE / "live_yolo.py", folder], folder / "out"
    processor_seconds(peer)
    ours = [*launch.COMMAND, "predict", f"--model={model}", f"--output_dir={out}"]
    commands = {
        "ours": lambda clip: [*ours, f"--input={clip}"],
        "yolo": lambda clip: [*peer, clip],
        "no_overlay": lambda clip: [*ours, f"--input={clip}", "--nooverlay"],
        "decoding": lambda clip: video_streams.command(
            "-v", "error", "-i", str(clip), "-pix_fmt", "rgb24", "-f", "null", "-"
        ),
    }
    figures = {"network_ms": network_ms(model)}
    for name, size in SIZES.items():
        clips = [folder / f"{name}_{count}.mp4" for count in (SHORT, SHORT + options.frames)]
        for clip in clips:
            source = "-stream_loop", "-1", "-i", str(options.video), "-an", "-vf", f"scale={size}"
            output = "-frames:v", clip.stem.partition("_")[2], "-preset", "veryfast", str(clip)
            video_streams.run(*source, *output).check_returncode()
        ms = {who: [] for who in commands if name == "1080p" or who in ("ours", "yolo")}
        for who in list(ms) * options.turns:
            seconds = []
            for clip in clips:
                shutil.rmtree(out, ignore_errors=True)
                seconds.append(processor_seconds(commands[who](clip)))
            ms[who].append(1000 * (seconds[1] - seconds[0]) / options.frames)
            figures[f"{who}_{name}_whole_seconds"] = round(seconds[1], 1)
        figures.update(
            {f"{who}_{name}_ms": round(statistics.median(own), 1) for who, own in ms.items()}
        )
        figures[f"vs_yolo_{name}"] = round(
            figures[f"yolo_{name}_ms"] / figures[f"ours_{name}_ms"], 2
        )
    return figures


def endurance(frames: int, folder: Path) -> dict:
    """Follows a small camera with a model that costs next to nothing, and sends frames faster."""
    sys.path.insert(0, str(HERE.parent / "tests"))
    import cameras
    import color_model

    model = color_model.get(lambda name, write: write(folder / name) or folder / name)
    areas, marks = folder / "out/areas.csv", []
    with cameras.HttpCamera([(color_model.SIZE, 100 * frames, "cut")], 0.002) as camera:
        flags = f"--model={model}", f"--input={camera.url}", f"--output_dir={folder}/out"
        process = subprocess.Popen(
            [*launch.COMMAND, "predict", *flags, "--line=80,0,80,96"], stdout=sys.stderr
        )
        while not marks or marks[-1][0] < frames:
            time.sleep(0.5)
            rows = areas.read_text().splitlines()[1:] if areas.exists() else []
            if rows:
                last, now = areas.read_bytes()[-400:].splitlines()[-1], time.monotonic()
                behind = now - camera.sent_at[0] - float(last.split(b",")[1])
                own = psutil.Process(process.pid)
                memory = sum(each.memory_info().rss for each in [own, *own.children()])
                marks.append((len(rows), behind, memory / 2**20, len(camera.sent_at)))
        process.terminate()
        process.wait()
    fifths = np.array_split(np.array(marks), 5)
    return {
        "frames": marks[-1][0],
        "sent": marks[-1][3],
        "delay_ms": [round(1000 * np.median(part[:, 1])) for part in fifths],
        "megabytes": [round(np.median(part[:, 2])) for part in fifths],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("yolo_python", type=Path)
    parser.add_argument("data", type=Path, help="Holds camvid/ and videos/.")
    parser.add_argument("--model", type=Path, help="A `realtime`. Default: one of a few steps.")
    parser.add_argument("--video", type=Path)
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--endurance", type=int, help="The frames to follow a camera for.")
    options = parser.parse_args()
    options.video = options.video or options.data / "videos/udacity_solidWhiteRight.mp4"
    with tempfile.TemporaryDirectory() as name:
        if options.endurance:
            print(json.dumps(endurance(options.endurance, Path(name))))
            return
        model = options.model or Path(name) / "run"
        if not options.model:
            bindings = (
                "experiment.rounds=['realtime']",
                "realtime/Round.teacher=None",
                "realtime/Round.steps=300",
                "dataset.label_every=16",
            )
            flags = (
                f"--data_dir={options.data}/camvid",
                f"--run_dir={model}",
                "--gin_file=realtime.gin",
            )
            processor_seconds(
                [*launch.COMMAND, "train", *flags, *(f"--gin_param={one}" for one in bindings)]
            )
        print(json.dumps(against_yolo(options, model, Path(name))))


if __name__ == "__main__":
    main()
