"""ResNet-18 with the FPN against PyTorch and against a plain graph, taking turns on the same cores.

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

from naive_student.experiments.planning import runtime

HERE = Path(__file__).absolute().parent
TURNS = 10
# The loop's turns add up to one checkpoint interval.
STEPS = {"loop": 10, "step": 3, "plain": 3, "infer": 10, "onnx": 10}


class Contender:
    def __init__(self, python: str, script: str, kind: str, tuned: bool = True) -> None:
        environment = {**(runtime.stage_environment() if tuned else os.environ)}
        environment["TF_CPP_MIN_LOG_LEVEL"] = "3"
        self.steps, self.seconds = STEPS[kind], []
        self._process = subprocess.Popen(
            [python, HERE / script, kind, str(self.steps), str(runtime.available_cores())],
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch_python")
    parser.add_argument("other_runtimes", nargs="*", help="The Python of each further VENV.")
    options = parser.parse_args()
    field = {
        kind: Contender(sys.executable, "speed_ours.py", kind, kind != "plain") for kind in STEPS
    }
    for kind in ("step", "infer"):
        field[f"torch_{kind}"] = Contender(options.torch_python, "speed_torch.py", kind)
    for number, python in enumerate(options.other_runtimes):
        for kind in ("step", "infer", "onnx"):
            field[f"{kind}_on_runtime_{number}"] = Contender(python, "speed_ours.py", kind)
    try:
        for _ in range(1 + TURNS):
            for contender in field.values():
                contender.turn()
    finally:
        for contender in field.values():
            contender.close()
    # The first turn warms up. A mean, as a median would leave out the loop's checkpoint.
    mean = {name: statistics.mean(contender.seconds[1:]) for name, contender in field.items()}

    def fastest(kind: str) -> float:
        return min(seconds for name, seconds in mean.items() if name.startswith(kind))

    ratios = {
        "train_vs_torch": mean["torch_step"] / fastest("step"),
        "infer_vs_torch": mean["torch_infer"] / fastest("infer"),
        "onnx_vs_torch": mean["torch_infer"] / fastest("onnx"),
        "train_vs_plain_tf": mean["plain"] / mean["step"],
        "loop_vs_bare_step": mean["step"] / mean["loop"],
    }
    milliseconds = {name: round(1000 * seconds) for name, seconds in mean.items()}
    print(json.dumps({**{name: round(x, 2) for name, x in ratios.items()}, "ms": milliseconds}))


if __name__ == "__main__":
    main()
