"""Generated walls with cracks of one or two pixels, among pits and straight scratches."""

import sys
from pathlib import Path
from typing import Tuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

WIDTH, HEIGHT = 512, 384
SUPERSAMPLING = 4
# How many images each split has, and how many of those have labels.
SPLITS = {"train": (40, 8), "val": (12, 12), "test": (16, 16)}


def blotches(random: np.random.RandomState, size: int) -> np.ndarray:
    coarse = random.randn(HEIGHT // size + 2, WIDTH // size + 2).astype(np.float32)
    return np.asarray(Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))


def cracks(random: np.random.RandomState) -> np.ndarray:
    """Returns the share of each pixel that a crack covers."""
    canvas = Image.new("L", (WIDTH * SUPERSAMPLING, HEIGHT * SUPERSAMPLING))
    for _ in range(random.randint(1, 4)):
        point, points = random.rand(2) * [WIDTH, HEIGHT], []
        course = angle = random.rand() * 6.28
        for _ in range(random.randint(25, 80)):
            points.append(tuple(point * SUPERSAMPLING))
            angle = course + 0.6 * (angle - course) + 0.5 * random.randn()
            point = point + 5 * np.array([np.cos(angle), np.sin(angle)])
        ImageDraw.Draw(canvas).line(points, fill=255, width=random.randint(4, 10))
    return np.asarray(canvas.resize((WIDTH, HEIGHT), Image.Resampling.BOX)) / 255


def pits_and_scratches(random: np.random.RandomState) -> np.ndarray:
    canvas = Image.new("L", (WIDTH, HEIGHT))
    draw = ImageDraw.Draw(canvas)
    for _ in range(40):
        left, top = random.rand(2) * [WIDTH, HEIGHT]
        size = random.rand() * 4 + 1
        draw.ellipse([left, top, left + size, top + size], fill=255)
    for _ in range(random.randint(0, 3)):
        draw.line(list(random.rand(4) * [WIDTH, HEIGHT, WIDTH, HEIGHT]), fill=140, width=2)
    return np.asarray(canvas) / 255


def wall(random: np.random.RandomState) -> Tuple[Image.Image, Image.Image]:
    """Returns an image and its labels."""
    grey = 140 + 20 * random.randn()
    for size, contrast in ((96, 14), (16, 7), (4, 7)):
        grey = grey + contrast * blotches(random, size)
    grey = grey + 6 * random.randn(HEIGHT, WIDTH)
    covered, flaws = cracks(random), pits_and_scratches(random)
    grey = grey - covered * random.uniform(25, 60) * (1 + 0.3 * blotches(random, 24)) - flaws * 45
    pixels = np.uint8(np.clip(grey[..., None] * [1, 0.98, 0.93], 0, 255))
    image = Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(0.5))
    return image, Image.fromarray(np.uint8(covered > 0.5))


def write(root: Path) -> None:
    """Writes the same data set each time, in the plain layout."""
    random = np.random.RandomState(0)
    for split, (count, labeled) in SPLITS.items():
        for kind in ("images", "labels"):
            (root / split / kind).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image, labels = wall(random)
            name = f"{split}{number:03}.png"
            image.save(root / split / "images" / name)
            if number < labeled:
                labels.save(root / split / "labels" / name)
    (root / "classes.txt").write_text("background\ncrack\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
