"""Panoptic self-training on Penn-Fudan with 26 labels, beside its control.

Usage: penn_fudan.py FOLDER [further flags of `train`], where FOLDER holds PNGImages/ and PedMasks/.
The data is by Wang, Shi, Song and Shen (ACCV 2007), whose terms forbid reposting it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

FLAGS = [
    "--gin_file=panoptic.gin",
    "--gin_file=control.gin",
    "--gin_param=dataset.label_every=4",
    "--gin_param=dataset.working_size=192",
    "--gin_param=experiment.step_scale=0.6",
    "--run_dir=runs/penn_fudan",
]


def lay_out(source: Path, root: Path) -> None:
    """By sorted name, every fifth image is for test and the next for validation."""
    (root / "classes.txt").write_text("background #464646\npedestrian #E61E3C\n")
    for place, image in enumerate(sorted(source.resolve().glob("PNGImages/*.png"))):
        split = {0: "test", 1: "val"}.get(place % 5, "train")
        mask = image.parent.parent / "PedMasks" / f"{image.stem}_mask.png"
        for kind, path in (("images", image), ("instances", mask)):
            (root / split / kind).mkdir(parents=True, exist_ok=True)
            (root / split / kind / path.name).symlink_to(path)


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        lay_out(Path(sys.argv[1]), Path(root))
        train = [sys.executable, "-m", "naive_student", "train", f"--data_dir={root}"]
        sys.exit(subprocess.call([*train, *FLAGS, *sys.argv[2:]]))


if __name__ == "__main__":
    main()
