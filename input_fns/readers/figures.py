"""The kinds of geometry in the labelling tools' own files, and how each is drawn."""

import io
import math
from pathlib import Path
from typing import List, NamedTuple, Sequence, Tuple, Union

import numpy as np
from PIL import ImageDraw

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.labels import drawing, shapes
from naive_student.input_fns.media import images

Point = drawing.Point
Outline = Tuple[Point, ...]
_ELLIPSE_CORNERS = 360


class NoAreaError(ValueError):
    """A shape that covers nothing, such as a stray click, so that no object is lost with it."""


class Polygon(NamedTuple):
    """An outline whose coordinates lie on the grid between pixels, as COCO's do."""

    points: Outline

    def draw(self, size: spec.Size) -> drawing.Patch:
        return drawing.polygons([np.ravel(self.points).tolist()], size)


class Rings(NamedTuple):
    """Outlines as for `Polygon`, of which one inside another is a hole."""

    outlines: Tuple[Polygon, ...]

    def draw(self, size: spec.Size) -> drawing.Patch:
        patches = [outline.draw(size) for outline in self.outlines]
        patches = [patch for patch in patches if patch.inside.size] or [drawing.EMPTY]
        top, left = min(patch.top for patch in patches), min(patch.left for patch in patches)
        bottom, right = (max(patch.box[axis].stop for patch in patches) for axis in (0, 1))
        inside = np.zeros((bottom - top, right - left), bool)
        for patch in patches:
            inside[patch._replace(top=patch.top - top, left=patch.left - left).box] ^= patch.inside
        return drawing.Patch(top, left, inside)


class PixelPolygon(NamedTuple):
    """An outline and its holes, whose coordinates number pixels. Each includes its own edge."""

    points: Outline
    holes: Tuple[Outline, ...]

    def draw(self, size: spec.Size) -> drawing.Patch:
        all_points = [point for outline in (self.points, *self.holes) for point in outline]
        if not drawing.is_near_image(all_points, size):
            raise ValueError("a polygon lies far outside the image")

        def fill(pen: ImageDraw.ImageDraw, moved: List[Point]) -> None:
            start = 0
            for number, outline in enumerate((self.points, *self.holes)):
                color = 0 if number else 1
                pen.polygon(moved[start : start + len(outline)], fill=color, outline=color)
                start += len(outline)

        return drawing.with_pillow(fill, all_points, size)


class RunLengths(NamedTuple):
    """A mask in a box of `size`. Its runs go along the rows, outside and inside in turn."""

    top: int
    left: int
    size: spec.Size
    runs: Tuple[int, ...]

    def draw(self, size: spec.Size) -> drawing.Patch:
        if self.size[0] * self.size[1] > 4 * size[0] * size[1]:
            raise ValueError("a mask is far larger than its image")
        inside = np.repeat(np.arange(len(self.runs)) % 2 == 1, self.runs).reshape(self.size)
        return drawing.bitmap(inside, self.top, self.left, size)


class Bitmap(NamedTuple):
    """A mask as a PNG file: its opaque pixels if it has transparency, or else its bright ones."""

    top: int
    left: int
    png: bytes

    def draw(self, size: spec.Size) -> drawing.Patch:
        try:
            with images.opened(Path("a bitmap"), io.BytesIO(self.png)) as image:
                has_alpha = "A" in image.mode or "transparency" in image.info
                band = image.convert("RGBA").getchannel("A") if has_alpha else image.convert("L")
        except errors.InputError as error:
            raise ValueError("a bitmap's picture cannot be read") from error
        return drawing.bitmap(_cut_at_half(np.asarray(band)), self.top, self.left, size)


class LabelStudioBrush(NamedTuple):
    """The whole image's RGBA values, of which alpha is the mask, in Label Studio's run-length code.

    The code is a stream of bits. Its header has the number of values (32 bits), a value's width
    less one (5), and four widths for run lengths, each less one (4 each). A run has a bit that says
    whether it repeats one value, the choice of width (2), its length less one, and its values.
    """

    code: bytes

    def draw(self, size: spec.Size) -> drawing.Patch:
        stream = io.StringIO(f"{int.from_bytes(self.code, 'big'):0{8 * len(self.code)}b}")

        def take(width: int) -> int:
            bits = stream.read(width)
            if len(bits) < width:
                raise ValueError("a brush mask is cut short")
            return int(bits, 2)

        count, value_width = take(32), take(5) + 1
        length_widths = [take(4) + 1 for _ in range(4)]
        if count != 4 * size[0] * size[1] or value_width > 8:
            raise ValueError(f"a brush mask does not fill its image of {images.format_size(size)}")
        alpha, start = np.zeros(count // 4, np.uint8), 0
        while start < count:
            repeats = take(1)
            stop = min(start + 1 + take(length_widths[take(2)]), count)
            # Every fourth value is an alpha.
            if repeats:
                alpha[start // 4 : stop // 4] = take(value_width)
            else:
                values = [take(value_width) for _ in range(start, stop)]
                alpha[start // 4 : stop // 4] = values[(3 - start) % 4 :: 4]
            start = stop
        return drawing.Patch(0, 0, _cut_at_half(alpha).reshape(size))


Figure = Union[Polygon, Rings, PixelPolygon, RunLengths, Bitmap, LabelStudioBrush, shapes.Mark]


def draw(figure: Figure, size: spec.Size) -> drawing.Patch:
    """Returns a figure's pixels on an image of a height and width, or raises ValueError."""
    return figure.draw(size)


def polygon(points: Sequence[Sequence[float]]) -> Polygon:
    """Returns the polygon of some (x, y), or raises ValueError unless there are three or more."""
    outline = tuple((float(x), float(y)) for x, y in points)
    if not np.isfinite(outline).all():
        raise ValueError("a point is no number")
    if len(outline) < 3:
        raise NoAreaError("a polygon needs three points")
    return Polygon(outline)


def rings(outlines: Sequence[Sequence[Sequence[float]]]) -> Rings:
    """Returns polygons with holes, or raises ValueError unless one has three points or more."""
    closed = [outline for outline in outlines if len(outline) >= 3]
    return Rings(tuple(map(polygon, closed or [[]])))


def run_lengths(top: int, left: int, size: spec.Size, runs: Sequence[int]) -> RunLengths:
    """Returns a mask in a box, or raises ValueError unless its runs fill that box."""
    if min(runs) < 0 or sum(runs) != size[0] * size[1] or min(size) < 1:
        raise ValueError("its runs do not fill its box")
    return RunLengths(top, left, size, tuple(runs))


def box(corner: Point, opposite: Point, degrees: float = 0, pivot: Point = (0, 0)) -> Polygon:
    """Returns the rectangle between two corners, turned clockwise about `pivot`."""
    corners = [corner, (opposite[0], corner[1]), opposite, (corner[0], opposite[1])]
    return _turned(np.array(corners, float), degrees, pivot)


def ellipse(centre: Point, radii: Point, degrees: float) -> Polygon:
    """Returns an ellipse with radii along x and y, turned clockwise about its centre."""
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_CORNERS, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return _turned(circle * radii + centre, degrees, centre)


def _turned(points: np.ndarray, degrees: float, pivot: Point) -> Polygon:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    # Rounded, so that the label's digest does not depend on the machine's last bits.
    return polygon(((points - pivot) @ [[cos, sin], [-sin, cos]] + pivot).round(3).tolist())


def _cut_at_half(levels: np.ndarray) -> np.ndarray:
    """A brush's edge is soft, and its middle has whatever opacity the tool was set to."""
    return levels > levels.max() // 2
