"""Our networks against the same ones in PyTorch, and against YOLO, taking turns on the same cores.

Each contender is a process that works only when told to, so a drift of the machine's speed falls
on all of them alike. The last line is JSON. Above 1, ours is the faster. Against PyTorch, the
fastest of the runtimes given counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from naive_student.base import cores
from naive_student.experiments import fork_server

HERE = Path(__file__).absolute().parent
TURNS = 10
# A contender is `network:work`, or for inference `network:work:arithmetic`. `small` and `realtime`
# are the default recipe's, `teacher` its DINOv2-base, and `resnet` a ResNet-18 with the FPN.
OURS = [
    "small:infer:auto",
    "small:infer:openvino_fp32",
    "small:infer:fp32",
    "teacher:features:auto",
    "teacher:features:openvino_fp32",
    "small:step",
    "small:loop",
    "resnet:infer:auto",
    "resnet:infer:fp32",
    "resnet:onnx",
    "resnet:step",
    "resnet:plain",
]
TORCH = [
    "small:infer:fp32",
    "small:infer:bf16",
    "teacher:features:fp32",
    "small:step",
    "resnet:infer:fp32",
    "resnet:step",
]
# Only kinds of work that are compared with each other are in memory together.
HEATS = [("infer", "onnx"), ("features",), ("step", "loop", "plain")]
# The loop's turns add up to one checkpoint interval.
STEPS = {
    "small:step": 20,
    "small:loop": 20,
    "teacher:features": 1,
    "small:infer": 3,
    "realtime:labels": 20,
}
DEFAULT_STEPS = 2


class Contender:
    def __init__(self, python: str, script: str, kind: str, *flags: str, threads: int) -> None:
        is_tuned = kind != "resnet:plain"
        environment = {**(fork_server.stage_environment() if is_tuned else os.environ)}
        environment["TF_CPP_MIN_LOG_LEVEL"] = "3"
        self.steps, self.seconds = STEPS.get(":".join(kind.split(":")[:2]), DEFAULT_STEPS), []
        self._process = subprocess.Popen(
            [python, HERE / script, kind, str(self.steps), str(threads), *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            text=True,
        )

    def turn(self) -> None:
        print(file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, f"{self._process.args} has failed"
        self.seconds.append(float(answer) / self.steps)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def mean_seconds(entries: dict, threads: int) -> dict:
    field = {}
    try:
        for name, entry in entries.items():
            field[name] = Contender(*entry, threads=threads)
        for _ in range(1 + TURNS):
            for contender in field.values():
                contender.turn()
    finally:
        for contender in field.values():
            contender.close()
    # The first turn warms up. A mean, as a median would leave out the loop's checkpoint.
    return {name: statistics.mean(contender.seconds[1:]) for name, contender in field.items()}


def against_yolo(yolo_python: str, trained: list) -> dict:
    """Both label an image in OpenVINO, in float32 and on one thread."""
    kind = "realtime:labels:openvino_fp32"
    entries = {
        kind: (sys.executable, "speed_ours.py", kind, *trained),
        "yolo": (yolo_python, "speed_yolo.py", kind),
    }
    return mean_seconds(entries, threads=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch_python")
    parser.add_argument("yolo_python")
    parser.add_argument("other_runtimes", nargs="*", help="The Python of each further VENV.")
    parser.add_argument("--threads", type=int, default=cores.available())
    parser.add_argument(
        "--realtime",
        nargs=2,
        default=[],
        metavar=("EXPORT", "IMAGE"),
        help="A trained `realtime` and an image of its kind, in place of random weights.",
    )
    options = parser.parse_args()
    mean = against_yolo(options.yolo_python, options.realtime)
    for heat in HEATS:
        entries = {
            f"torch {kind}": (options.torch_python, "speed_torch.py", kind)
            for kind in TORCH
            if kind.split(":")[1] in heat
        }
        for number, python in enumerate([sys.executable, *options.other_runtimes]):
            for kind in OURS:
                if kind.split(":")[1] in heat:
                    name = f"{kind} on runtime {number}" if number else kind
                    entries[name] = python, "speed_ours.py", kind
        mean.update(mean_seconds(entries, options.threads))

    def against(theirs: str, ours: str) -> float:
        fastest = min(seconds for name, seconds in mean.items() if name.split()[0] == ours)
        return mean[f"torch {theirs}"] / fastest

    ratios = {
        "realtime_vs_yolo": mean["yolo"] / mean["realtime:labels:openvino_fp32"],
        "infer_vs_torch": against("small:infer:fp32", "small:infer:auto"),
        "infer_vs_torch_bf16": against("small:infer:bf16", "small:infer:auto"),
        "infer_vs_torch_without_bf16": against("small:infer:fp32", "small:infer:openvino_fp32"),
        "features_vs_torch": against("teacher:features:fp32", "teacher:features:auto"),
        "features_vs_torch_without_bf16": against(
            "teacher:features:fp32", "teacher:features:openvino_fp32"
        ),
        "head_train_vs_torch": against("small:step", "small:step"),
        "loop_vs_bare_step": mean["small:step"] / mean["small:loop"],
        "small_vs_resnet_in_tf": mean["resnet:infer:fp32"] / mean["small:infer:auto"],
        "resnet_infer_vs_torch": against("resnet:infer:fp32", "resnet:infer:auto"),
        "train_vs_torch": against("resnet:step", "resnet:step"),
        "onnx_vs_torch": against("resnet:infer:fp32", "resnet:onnx"),
        "train_vs_plain_tf": mean["resnet:plain"] / mean["resnet:step"],
    }
    milliseconds = {name: round(1000 * seconds) for name, seconds in mean.items()}
    print(json.dumps({**{name: round(x, 2) for name, x in ratios.items()}, "ms": milliseconds}))


if __name__ == "__main__":
    main()
