"""Draws a few labelled images of each split with their labels over them, and a legend."""

from pathlib import Path
from typing import List, Sequence

import numpy as np
from PIL import Image, ImageDraw

from naive_student.input_fns import records, spec
from naive_student.input_fns.formats import segments
from naive_student.input_fns.media import cache, images

_CELL = 240
_COLUMNS = 6
_LINE = 16
_LETTER = 6  # The width of one in Pillow's built-in font.
_ROWS = {"train": 3, "val": 1, "test": 1}


def _choose(part: Sequence[records.Record], count: int) -> List[records.Record]:
    """Takes first what shows a class not yet shown, and then images from all over."""
    has_class = np.array([record.pixels for record in part]) > 0
    chosen: List[int] = []
    while len(chosen) < count and has_class.any():
        chosen.append(int(has_class.sum(axis=1).argmax()))
        has_class &= ~has_class[chosen[-1]]
    spread = [place * len(part) // count for place in range(count)]
    return [part[place] for place in sorted(list(dict.fromkeys(chosen + spread))[:count])]


def _thumbnail(record: records.Record, data: records.Data) -> Image.Image:
    height, width = (max(1, (_CELL - 4) * side // max(record.size)) for side in record.size)
    image = images.resize(
        np.asarray(cache.read_image(Path(record.image), data.upright)), (height, width)
    )
    labels = images.resize_labels(
        segments.read(record, data.classes, with_instances=True), (height, width)
    )
    return Image.fromarray(segments.overlay(image, labels, data.classes))


def _caption(text: str, room: int) -> str:
    """Keeps the end of a long text, in the letters that the built-in font has."""
    text = " ".join(text.encode("latin-1", "backslashreplace").decode("latin-1").split())
    return text if len(text) <= room else "..." + text[3 - room :]


def write(path: Path, data: records.Data) -> None:
    cells = [
        (split, record.name, _thumbnail(record, data))
        for split, rows in _ROWS.items()
        if getattr(data, split)
        for record in _choose(getattr(data, split), rows * _COLUMNS)
    ]
    legend = [*data.classes, spec.Class("void (darkened)", (0, 0, 0))]
    top = (-(-len(legend) // _COLUMNS) + 1) * _LINE
    row_height = max(picture.height for *_, picture in cells) + _LINE + 4
    sheet = Image.new(
        "RGB", (_COLUMNS * _CELL, top + -(-len(cells) // _COLUMNS) * row_height), "white"
    )
    pen = ImageDraw.Draw(sheet)
    for place, entry in enumerate(legend):
        x, y = place % _COLUMNS * _CELL + 2, place // _COLUMNS * _LINE + 4
        pen.rectangle([x, y, x + 22, y + 11], entry.color, "black")
        pen.text((x + 28, y), _caption(entry.name, _CELL // _LETTER - 6), "black")
    for place, (split, name, picture) in enumerate(cells):
        x, y = place % _COLUMNS * _CELL + 2, top + place // _COLUMNS * row_height
        pen.text((x, y + 3), f"{split}: {_caption(name, _CELL // _LETTER - 8)}", "black")
        sheet.paste(picture, (x, y + _LINE))
    images.write(path, sheet, "PNG")
