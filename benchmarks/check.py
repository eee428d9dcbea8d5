"""The speed of `check` on COCO polygons against the release, its growth, and its peak memory.

Every run starts with an empty cache. The data follows COCO's: JPEGs of about 640×480, 80 classes,
and on average 7 objects an image, with 24 vertices each. A second set is crowded with objects.
"""

import concurrent.futures
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable, List, NamedTuple, Optional, Sequence, Tuple

import launch
import numpy as np
from PIL import Image, ImageDraw

RELEASE = "e6eb94d"
IMAGES = 600
CLASSES = 80
CROWDED_OBJECTS = 60
SIZES = [(480, 640), (427, 640), (640, 480), (375, 500)]
HUGE_SIZE = (12_500, 16_000)  # 200 megapixels.
HUGE_OBJECTS = 500
MIN_SPEEDUP = 5
MAX_GROWTH = 11  # Of the time, at ten times the images.
MAX_GIB = 2


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gib: float


def photo(random: np.random.RandomState, size: Tuple[int, int]) -> Image.Image:
    """Returns smooth colours with grain, which take as many bytes in a JPEG as a photo does."""
    coarse = Image.fromarray(random.randint(20, 216, (12, 16, 3), np.uint8))
    smooth = np.asarray(coarse.resize(size[::-1], Image.Resampling.BILINEAR))
    return Image.fromarray(smooth + random.randint(0, 24, (*size, 1), np.uint8))


def polygon(random: np.random.RandomState, size: Tuple[int, int]) -> List[float]:
    """Returns a blob as [x, y, x, y, …]. Most are small, and a few span half of the image."""
    radius = min(size) * np.exp(random.uniform(np.log(0.015), np.log(0.45)))
    angles = np.sort(random.uniform(0, 2 * np.pi, random.randint(8, 41)))
    radii = radius * random.uniform(0.7, 1, (len(angles), 1))
    points = random.uniform(0, size[::-1]) + radii * np.c_[np.cos(angles), np.sin(angles)]
    return points.clip(0, size[::-1]).round(2).ravel().tolist()


def write_coco(
    root: Path, split: str, sizes: Sequence[Tuple[int, int]], objects: Optional[int] = None
) -> None:
    """Writes one split. `objects` is the count for each image, or None for COCO's spread."""
    random = np.random.RandomState([len(split), len(sizes)])
    (root / f"{split}2017").mkdir(parents=True)
    (root / "annotations").mkdir(exist_ok=True)
    images, annotations = [], []
    for image_id, size in enumerate(sizes):
        name = f"{image_id:012}.jpg"
        photo(random, size).save(root / f"{split}2017" / name, quality=92)
        images.append({"id": image_id, "file_name": name, "height": size[0], "width": size[1]})
        for _ in range(objects or random.geometric(1 / 7.3)):
            annotations.append(
                {
                    "id": len(annotations),
                    "image_id": image_id,
                    "category_id": random.randint(CLASSES) + 1,
                    "iscrowd": 0,
                    "segmentation": [polygon(random, size)],
                }
            )
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, CLASSES + 1)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (root / "annotations" / f"instances_{split}2017.json").write_text(json.dumps(content))


def write_photos(root: Path, count: int, objects: Optional[int] = None) -> Path:
    for split, split_count in (("train", count * 5 // 6), ("val", count // 6)):
        sizes = [SIZES[number % len(SIZES)] for number in range(split_count)]
        write_coco(root, split, sizes, objects)
    return root


def write_huge_with_polygons(root: Path) -> Path:
    write_coco(root, "train", [HUGE_SIZE], HUGE_OBJECTS)
    write_coco(root, "val", SIZES[:1])
    return root


def write_huge_with_mask(root: Path) -> Path:
    random = np.random.RandomState(0)
    for split, size in (("train", HUGE_SIZE), ("val", SIZES[0])):
        mask = Image.new("L", size[::-1])
        for _ in range(HUGE_OBJECTS):
            ImageDraw.Draw(mask).polygon(polygon(random, size), fill=random.randint(3))
        for folder in ("images", "labels"):
            (root / split / folder).mkdir(parents=True)
        photo(random, size).save(root / split / "images" / f"{split}.jpg", quality=92)
        mask.save(root / split / "labels" / f"{split}.png", compress_level=1)
    (root / "classes.txt").write_text("field\nwood\nwater\n")
    return root


def take_release(folder: Path) -> Path:
    """Unpacks the release from the git history, and returns the folder to import it from."""
    command = ["git", "archive", "--prefix=release/naive_student/", RELEASE]
    archive = subprocess.check_output(command, cwd=Path(__file__).absolute().parent.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "release"


def check(data: Path, release: Optional[Path] = None) -> Usage:
    """Runs `check` with an empty cache, by today's code or the release's."""
    command = [*launch.COMMAND, "check", f"--data_dir={data}", "--json"]
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NAIVE_STUDENT_CACHE": cache}
        if release:
            environment["PYTHONPATH"] = str(release)
        start = time.monotonic()
        process = subprocess.Popen(command, cwd=cache, env=environment, stdout=subprocess.DEVNULL)
        # The kernel's own high-water mark, which misses no short peak as sampling would.
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
    assert status == 0, f"check failed on {data}"
    return Usage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)


def main() -> None:
    # A child's high-water mark starts at its parent's, so another process writes the data.
    with tempfile.TemporaryDirectory() as name, concurrent.futures.ProcessPoolExecutor(1) as writer:
        folder = Path(name)

        def written(write: Callable[..., Path], *arguments: object) -> Path:
            return writer.submit(write, *arguments).result()

        photos = written(write_photos, folder / "photos", IMAGES)
        crowded = written(write_photos, folder / "crowded", IMAGES, CROWDED_OBJECTS)
        release = take_release(folder)
        # Compiles both versions' modules, which is no part of the work.
        few = written(write_photos, folder / "few", 6)
        check(few, release)
        check(few)
        runs = {
            "release": check(photos, release),
            "today": check(photos),
            "release_crowded": check(crowded, release),
            "today_crowded": check(crowded),
            "six_images": check(few),
            "ten_times": check(written(write_photos, folder / "more", 10 * IMAGES)),
        }
        peaks = {
            "polygons": check(written(write_huge_with_polygons, folder / "polygons")).peak_gib,
            "mask": check(written(write_huge_with_mask, folder / "mask")).peak_gib,
        }
    speedup = runs["release"].seconds / runs["today"].seconds
    crowded_speedup = runs["release_crowded"].seconds / runs["today_crowded"].seconds
    growth = runs["ten_times"].seconds / runs["today"].seconds
    summary = {
        "images": IMAGES,
        "seconds": {name: round(usage.seconds, 1) for name, usage in runs.items()},
        "cpu_seconds": {name: round(usage.cpu_seconds, 1) for name, usage in runs.items()},
        "speedup": round(speedup, 2),
        "speedup_crowded": round(crowded_speedup, 2),
        "growth_at_ten_times": round(growth, 2),
        "peak_gib_at_200_megapixels": {name: round(gib, 2) for name, gib in peaks.items()},
    }
    print(json.dumps(summary))
    is_slow = min(speedup, crowded_speedup) < MIN_SPEEDUP
    sys.exit(is_slow or growth > MAX_GROWTH or max(peaks.values()) >= MAX_GIB)


if __name__ == "__main__":
    main()
