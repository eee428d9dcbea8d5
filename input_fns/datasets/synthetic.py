"""Generates a small labelled data set of street scenes, for the demo and the tests.

Each clip is a few frames from a camera that drives down a random street.
"""

from pathlib import Path
from typing import Iterator, List, NamedTuple, Sequence, Tuple

import numpy as np
from PIL import Image, ImageDraw

from naive_student.base import files
from naive_student.input_fns import spec
from naive_student.input_fns.labels import class_lists, folders, masks
from naive_student.input_fns.media import cache, images

CLASSES = (
    spec.Class("sky", (110, 193, 228)),
    spec.Class("road", (128, 64, 128)),
    spec.Class("pavement", (244, 164, 196)),
    spec.Class("building", (230, 140, 60)),
    spec.Class("tree", (90, 160, 50)),
    spec.Class("car", (30, 60, 220), is_thing=True),
    spec.Class("person", (230, 30, 60), is_thing=True),
)
_SKY, _ROAD, _PAVEMENT, _BUILDING, _TREE, _CAR, _PERSON = range(len(CLASSES))
SIZE = (96, 128)
_VERSION = 1  # Raise this with any change to the images, as they are cached.
_CAMERA_HEIGHT, _NEAR, _FAR = 1.5, 1.0, 400.0  # Metres.
_CAR_BODY = [(-0.95, 0.25), (0.95, 0.25), (0.95, 0.95), (0.7, 1.55), (-0.7, 1.55), (-0.95, 0.95)]

Point = Tuple[float, float, float]  # Metres right, up and ahead.


class _Face(NamedTuple):
    """A flat polygon of one colour in the 3D scene."""

    corners: Sequence[Point]
    color: np.ndarray
    class_index: int
    instance: int = 0


def _facing_camera(x: float, z: float, outline: Sequence[Tuple[float, float]]) -> List[Point]:
    """Stands an outline of (right, up) points on the ground, `x` to the right and `z` ahead."""
    return [(x + right, up, z) for right, up in outline]


def _box(left: float, right: float, low: float, high: float) -> List[Tuple[float, float]]:
    return [(left, low), (right, low), (right, high), (left, high)]


def _disc(height: float, radius: float) -> List[Tuple[float, float]]:
    angles = np.linspace(0, 2 * np.pi, 12)
    return [(radius * np.cos(angle), height + radius * np.sin(angle)) for angle in angles]


def _ground(left: float, right: float, near: float = -10, far: float = _FAR) -> List[Point]:
    return [(left, 0, near), (right, 0, near), (right, 0, far), (left, 0, far)]


def _street(random: np.random.RandomState) -> List[_Face]:
    """Returns a street's faces in the order of painting: the ground, then from far to near."""

    def vary(color: Sequence[float], spread: float) -> np.ndarray:
        return np.array(color) + random.normal(0, spread) + random.normal(0, spread / 2, 3)

    kerb = random.uniform(2.8, 4.2)
    wall = kerb + random.uniform(2.2, 3.5)
    faces = [
        _Face(_ground(-500, 500), vary((150, 142, 135), 14), _PAVEMENT),
        _Face(_ground(-kerb, kerb), vary((85, 85, 92), 14), _ROAD),
    ]
    faces += [
        _Face(_ground(-0.08, 0.08, z, z + 2), np.full(3, 225), _ROAD) for z in range(0, 60, 5)
    ]
    for side in (-wall, wall):
        for z in range(90, -10, -10):
            height, color = random.uniform(4, 13), vary((165, 125, 105), 30)
            end_wall = _facing_camera(side, z, _box(0, np.sign(side) * 12, 0, height))
            facade = [(side, up, z + ahead) for ahead, up in _box(0, 10, 0, height)]
            faces += [_Face(end_wall, color * 0.8, _BUILDING), _Face(facade, color, _BUILDING)]
            for ahead in (1, 4, 7):
                for floor in np.arange(1.2, height - 1.6, 2.6):
                    window = _box(ahead, ahead + 1.5, floor, floor + 1.3)
                    corners = [(side, up, z + along) for along, up in window]
                    faces.append(_Face(corners, color * 0.45, _BUILDING))
    for number, z in enumerate(sorted(random.uniform(4, 32, 16), reverse=True), 1):
        kind = random.choice([_TREE, _CAR, _PERSON], p=[0.25, 0.3, 0.45])
        x = random.choice([-1, 1]) * random.uniform(
            *((1.5, kerb - 0.8) if kind == _CAR else (kerb - 1, wall - 1))
        )
        paint, dark = random.uniform(20, 235, 3), np.full(3, 28)
        if kind == _TREE:
            x = np.sign(x) * (kerb + 0.6)
            parts = [
                (_box(-0.18, 0.18, 0, 2.6), vary((85, 60, 40), 8)),
                (_disc(3.6, random.uniform(1, 1.6)), vary((60, 115, 50), 16)),
            ]
        elif kind == _CAR:
            parts = [
                (_box(-0.85, 0.85, 0, 0.4), dark),
                (_CAR_BODY, paint),
                (_box(-0.6, 0.6, 1.0, 1.4), dark * 2),
                (_box(-0.85, -0.55, 0.65, 0.8), np.array([220, 40, 30])),
                (_box(0.55, 0.85, 0.65, 0.8), np.array([220, 40, 30])),
            ]
        else:
            parts = [
                (_box(-0.28, 0.28, 0, 0.95), vary((45, 50, 80), 15)),
                (_box(-0.38, 0.38, 0.9, 1.65), paint),
                (_disc(1.82, 0.2), vary((200, 155, 125), 25)),
            ]
        instance = 0 if kind == _TREE else number
        faces += [
            _Face(_facing_camera(x, z, outline), color, kind, instance) for outline, color in parts
        ]
    return faces


def clip(
    seed: int, length: int, size: spec.Size = SIZE
) -> Iterator[Tuple[np.ndarray, spec.Annotation]]:
    """Renders one drive down a street.

    Args:
      seed: Decides the street, the camera and the light.
      length: The number of frames.
      size: Their height and width.

    Yields:
      Each frame as uint8 RGB [H, W, 3], with its classes and instances.
    """
    random = np.random.RandomState(seed)
    faces = _street(random)
    sky = np.array([150, 190, 235]) + random.normal(0, 14, 3)
    horizon, lane = size[0] * random.uniform(0.42, 0.55), random.uniform(-0.5, 0.5)
    lights = random.uniform(0.55, 1.2, (2, 1)) * random.uniform(0.87, 1.13, (2, 3))
    for travelled, light in zip(np.linspace(0, 9, length), np.linspace(*lights, length)):
        # Painting face numbers once gives colours, classes and instances the very same edges.
        canvas = Image.new("I", size[::-1])
        pen = ImageDraw.Draw(canvas)
        for number, face in enumerate(faces, 1):
            right, up, ahead = (np.array(face.corners) - (lane, _CAMERA_HEIGHT, travelled)).T
            if ahead.max() > 2 * _NEAR:
                zoom = 0.8 * size[1] / np.maximum(ahead, _NEAR)
                pen.polygon(list(zip(size[1] / 2 + right * zoom, horizon - up * zoom)), fill=number)
        face_numbers = np.asarray(canvas)
        colors = np.array([sky, *(face.color for face in faces)])[face_numbers]
        image = (colors * light + random.normal(0, 6, colors.shape)).clip(0, 255).astype(np.uint8)
        classes = np.array([_SKY, *(face.class_index for face in faces)], np.int32)[face_numbers]
        instances = np.array([0, *(face.instance for face in faces)])[face_numbers]
        yield image, spec.Annotation(classes, masks.renumber_instances(instances))


def write(
    root: Path, labeled: int = 4, unlabeled: int = 40, scored: int = 16, size: spec.Size = SIZE
) -> None:
    """Writes a data set in the plain layout. No two splits share a clip.

    Args:
      root: The data folder.
      labeled: The number of training clips, of one frame each.
      unlabeled: The number of unlabelled clips, of six frames each.
      scored: The number of clips in val, and again in test, of two frames each.
      size: The frames' height and width.
    """
    lines = [f"{class_.name} {class_lists.hex_color(class_.color)}\n" for class_ in CLASSES]
    files.write_text(root / "classes.txt", "".join(lines))
    splits = (
        ("train", labeled, 1),
        ("val", scored, 2),
        ("test", scored, 2),
        ("unlabeled", unlabeled, 6),
    )
    for split_index, (split, clip_count, length) in enumerate(splits):
        for number in range(clip_count):
            seed = 10_000 * split_index + number
            for frame, (image, annotation) in enumerate(clip(seed, length, size)):
                name = f"synthetic_{number:02d}_{frame}.png"
                if split == "unlabeled":
                    images.write(root / split / name, image, "PNG")
                else:
                    images.write(root / split / "images" / name, image, "PNG")
                    images.write_labels(root / split / "labels" / name, annotation.classes, CLASSES)
                    images.write(
                        root / split / "instances" / name, np.uint8(annotation.instances), "PNG"
                    )


def folder() -> Path:
    """Returns the default scenes' folder in the cache, generating them if absent or damaged."""
    root = files.cache_dir() / f"synthetic-scenes-{_VERSION}"
    # Files are written whole and always alike, so several runs may do this at once.
    cache.ensure_files("synthetic", root.name, lambda: write(root), lambda: folders.walk(root))
    return root
