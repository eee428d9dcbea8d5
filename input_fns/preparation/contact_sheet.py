"""Draws the contact sheet of `check`: a few images of each split, tinted with their labels."""

import math
from pathlib import Path
from typing import List, Sequence

import numpy as np
from PIL import Image, ImageDraw

from naive_student.input_fns import records, spec
from naive_student.input_fns.formats import segments
from naive_student.input_fns.media import cache, images

_CELL_WIDTH = 240  # Pixels, like the other widths and heights.
_COLUMNS = 6
_LINE_HEIGHT = 16
_LETTER_WIDTH = 6  # Of Pillow's built-in font.
_ROWS = {"train": 3, "val": 1, "test": 1}


def _choose(part: Sequence[records.Record], count: int) -> List[records.Record]:
    """Picks images that together show every class, and then evenly spaced ones."""
    has_class = np.array([record.pixels for record in part]) > 0
    chosen: List[int] = []
    while len(chosen) < count and has_class.any():
        chosen.append(int(has_class.sum(axis=1).argmax()))
        has_class &= ~has_class[chosen[-1]]
    evenly_spaced = [index * len(part) // count for index in range(count)]
    return [part[index] for index in sorted(list(dict.fromkeys(chosen + evenly_spaced))[:count])]


def _thumbnail(record: records.Record, data: records.Data) -> Image.Image:
    height, width = (max(1, (_CELL_WIDTH - 4) * side // max(record.size)) for side in record.size)
    image = images.resize(
        np.asarray(cache.read_image(Path(record.image), data.decoding)), (height, width)
    )
    # Shrinking comes before packing, which takes several times the maps' memory.
    maps = segments.read_maps(record, with_instances=True)
    small_maps = {name: images.resize_labels(ids, (height, width)) for name, ids in maps.items()}
    labels = segments.pack(small_maps, data.classes)
    return Image.fromarray(segments.overlay(image, labels, data.classes))


def _caption(text: str, max_length: int) -> str:
    """Keeps the end of a long text, in the letters that the built-in font has."""
    text = " ".join(text.encode("latin-1", "backslashreplace").decode("latin-1").split())
    return text if len(text) <= max_length else "..." + text[3 - max_length :]


def write(path: Path, data: records.Data) -> None:
    """Writes the sheet as a PNG, with a legend of the classes above the images."""
    cells = [
        (split, record.name, _thumbnail(record, data))
        for split, rows in _ROWS.items()
        if getattr(data, split)
        for record in _choose(getattr(data, split), rows * _COLUMNS)
    ]
    legend = [*data.classes, spec.Class("void (darkened)", (0, 0, 0))]
    legend_height = (math.ceil(len(legend) / _COLUMNS) + 1) * _LINE_HEIGHT
    row_height = max(thumbnail.height for *_, thumbnail in cells) + _LINE_HEIGHT + 4
    sheet = Image.new(
        "RGB",
        (_COLUMNS * _CELL_WIDTH, legend_height + math.ceil(len(cells) / _COLUMNS) * row_height),
        "white",
    )
    pen = ImageDraw.Draw(sheet)
    for index, class_ in enumerate(legend):
        x, y = index % _COLUMNS * _CELL_WIDTH + 2, index // _COLUMNS * _LINE_HEIGHT + 4
        pen.rectangle([x, y, x + 22, y + 11], class_.color, "black")
        pen.text((x + 28, y), _caption(class_.name, _CELL_WIDTH // _LETTER_WIDTH - 6), "black")
    for index, (split, name, thumbnail) in enumerate(cells):
        x, y = index % _COLUMNS * _CELL_WIDTH + 2, legend_height + index // _COLUMNS * row_height
        pen.text(
            (x, y + 3), f"{split}: {_caption(name, _CELL_WIDTH // _LETTER_WIDTH - 8)}", "black"
        )
        sheet.paste(thumbnail, (x, y + _LINE_HEIGHT))
    images.write(path, sheet, "PNG")
