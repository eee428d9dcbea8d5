"""Draws contact sheets: small images, tinted with their labels, under a legend of the classes."""

import math
import textwrap
from pathlib import Path
from typing import List, Mapping, NamedTuple, Optional, Sequence

import numpy as np
from PIL import Image, ImageDraw

from naive_student.input_fns import records, spec
from naive_student.input_fns.labels import segments
from naive_student.input_fns.media import cache, images

_CELL_WIDTH = 240  # Pixels, like the other widths and heights.
_COLUMNS = 6
_LINE_HEIGHT = 16
_LETTER_WIDTH = 6  # Of Pillow's built-in font.
_ROWS = {"train": 3, "val": 1, "test": 1}


class Cell(NamedTuple):
    """One image's `thumbnail`, with a word and its name above it, and any note below."""

    heading: str
    name: str
    picture: Image.Image
    note: str = ""


def _choose(part: Sequence[records.Record], count: int) -> List[records.Record]:
    """Picks images that together show every class, and then evenly spaced ones."""
    has_class = np.array([record.pixels for record in part]) > 0
    chosen: List[int] = []
    while len(chosen) < count and has_class.any():
        chosen.append(int(has_class.sum(axis=1).argmax()))
        has_class &= ~has_class[chosen[-1]]
    evenly_spaced = [index * len(part) // count for index in range(count)]
    return [part[index] for index in sorted(list(dict.fromkeys(chosen + evenly_spaced))[:count])]


def thumbnail(
    image: np.ndarray, maps: Optional[Mapping[str, np.ndarray]], classes: Sequence[spec.Class]
) -> Image.Image:
    """Shrinks an image to fit a cell, and tints it with its 'labels' and any 'instances'."""
    sides = image.shape[:2]
    height, width = (max(1, (_CELL_WIDTH - 4) * side // max(sides)) for side in sides)
    image = images.resize(image, (height, width))
    if maps is None:
        return Image.fromarray(image)
    # Shrinking comes before packing, which takes several times the maps' memory.
    small_maps = {name: images.resize_labels(ids, (height, width)) for name, ids in maps.items()}
    return Image.fromarray(segments.overlay(image, segments.pack(small_maps, classes), classes))


def _caption(text: str, max_length: int) -> str:
    """Keeps the end of a long text, in the letters that the built-in font has."""
    text = " ".join(text.encode("latin-1", "backslashreplace").decode("latin-1").split())
    return text if len(text) <= max_length else "..." + text[3 - max_length :]


def write(path: Path, data: records.Data) -> None:
    """Writes the sheet of `check` as a PNG, with a few images of each split."""
    cells = []
    for split, rows in _ROWS.items():
        part = getattr(data, split)
        for record in _choose(part, rows * _COLUMNS) if part else ():
            image = np.asarray(cache.read_image(Path(record.image), data.decoding))
            maps = segments.read_maps(record, with_instances=True)
            cells.append(Cell(split, record.name, thumbnail(image, maps, data.classes)))
    draw(path, cells, data.classes)


def draw(path: Path, cells: Sequence[Cell], classes: Sequence[spec.Class]) -> None:
    """Writes a sheet as a PNG, with a legend of any classes above the images."""
    letters, clear = _CELL_WIDTH // _LETTER_WIDTH, segments.clear_class(classes)
    legend = [*classes, spec.Class("void (darkened)", (0, 0, 0))] if classes else []
    notes = [textwrap.wrap(_caption(cell.note, 6 * letters), letters - 2) for cell in cells]
    columns = min(max(len(cells), len(legend), 3), _COLUMNS)
    legend_height = (math.ceil(len(legend) / columns) + 1) * _LINE_HEIGHT
    row_height = max(cell.picture.height for cell in cells) + 4
    row_height += (1 + max(map(len, notes))) * _LINE_HEIGHT
    sheet = Image.new(
        "RGB",
        (columns * _CELL_WIDTH, legend_height + math.ceil(len(cells) / columns) * row_height),
        "white",
    )
    pen = ImageDraw.Draw(sheet)
    for index, class_ in enumerate(legend):
        x, y = index % columns * _CELL_WIDTH + 2, index // columns * _LINE_HEIGHT + 4
        name = f"{class_.name} (clear)" if index == clear else class_.name
        pen.rectangle([x, y, x + 22, y + 11], "white" if index == clear else class_.color, "black")
        pen.text((x + 28, y), _caption(name, letters - 6), "black")
    for index, (cell, lines) in enumerate(zip(cells, notes)):
        x, y = index % columns * _CELL_WIDTH + 2, legend_height + index // columns * row_height
        pen.text((x, y + 3), f"{cell.heading}: {_caption(cell.name, letters - 8)}", "black")
        sheet.paste(cell.picture, (x, y + _LINE_HEIGHT))
        for number, line in enumerate(lines, 1):
            pen.text((x, y + cell.picture.height + number * _LINE_HEIGHT + 2), line, "black")
    images.write(path, sheet, "PNG")
