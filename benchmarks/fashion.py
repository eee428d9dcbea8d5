"""Lays out Fashion-MNIST (Zalando, MIT) as class folders, and sweeps three seeds on it.

Of the 60,000 training images, the first 100 of each class keep their labels, the next 50 of each
validate, and the last 5,000 are unlabelled. The 10,000 test images are the test split.
"""

import argparse
import collections
import gzip
import subprocess
import sys
from pathlib import Path
from typing import Iterator, Tuple

import launch
import numpy as np
import seeded_runs
from PIL import Image

CLASSES = [
    "tshirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]


def read(source: Path, part: str) -> Iterator[Tuple[int, Tuple[np.ndarray, int]]]:
    def values(kind: str, header: int) -> np.ndarray:
        content = gzip.decompress((source / f"{part}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return enumerate(zip(values("images-idx3", 16).reshape(-1, 28, 28), values("labels-idx1", 8)))


def lay_out(source: Path, root: Path) -> None:
    def save(folder: str, number: int, pixels: np.ndarray) -> None:
        (root / folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / folder / f"{number:05d}.png")

    seen = collections.Counter()
    for number, (pixels, label) in read(source, "train"):
        seen[label] += 1
        if seen[label] <= 150:
            save(f"{'train' if seen[label] <= 100 else 'val'}/{CLASSES[label]}", number, pixels)
        elif number >= 55_000:
            save("unlabeled", number, pixels)
    for number, (pixels, label) in read(source, "t10k"):
        save(f"test/{CLASSES[label]}", number, pixels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="The folder of the four .gz files.")
    parser.add_argument("--runs", type=Path, default=Path("runs/fashion"))
    options, sweep_flags = parser.parse_known_args()
    data = seeded_runs.laid_out(options.runs / "data", lambda root: lay_out(options.source, root))
    flags = [f"--data_dir={data}", f"--run_dir={options.runs / 'sweep'}"]
    flags += [f"--gin_file={Path(__file__).with_suffix('.gin')}", *sweep_flags]
    sys.exit(subprocess.call([*launch.COMMAND, "sweep", *flags]))


if __name__ == "__main__":
    main()
