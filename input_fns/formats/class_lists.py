"""Parses lists of classes: classes.txt, CamVid's label_colors.txt and CVAT's labelmap.txt."""

import re
from pathlib import Path
from typing import Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.media import text_files

_VOID_IDS = (255, 65535)
_HEX_COLOR = re.compile(r"(.*?)[ ,;:]*#([0-9a-fA-F]{6})")


class Entry(NamedTuple):
    """One line of a class list. `place` is for messages."""

    name: str
    color: Optional[spec.Color] = None
    place: str = ""

    @property
    def is_void(self) -> bool:
        return self.name.lower() == "void"


def read_plain(path: Path) -> List[Entry]:
    """Reads lines of 'name' or 'name #RRGGBB'."""
    entries = []
    for place, line in text_files.lines(path):
        match = _HEX_COLOR.fullmatch(line)
        if match:
            entries.append(Entry(match[1], _color(bytes.fromhex(match[2]), place), place))
        elif re.search(r" #|\d+[ ,;]+\d+[ ,;]+\d+", line):
            raise errors.InputError(
                f"{place}: '{line}' is not a name with an optional colour. Write it as 'road "
                "#6EC1E4'."
            )
        else:
            entries.append(Entry(line, None, place))
    numbers = [re.match(r"(\d+)[ ,;:=]+\D|.*\D[,;:=] ?(\d+)$", entry.name) for entry in entries]
    if len(entries) > 1 and all(numbers):
        raise errors.InputError(
            f"{entries[0].place}: '{entries[0].name}' seems to hold an id. Write only the names, "
            "one a line: the first line is id 0."
        )
    return entries


def read_label_colors(path: Path) -> List[Entry]:
    """Reads lines of 'R G B name'."""
    return _read_pattern(
        path, r"(?P<color>\d+[ ,;]+\d+[ ,;]+\d+)[ ,;]+(?P<name>.+)", "128 64 128 Road"
    )


def read_labelmap(path: Path) -> List[Entry]:
    """Reads lines of 'name:R,G,B:parts:actions'."""
    pattern = r"(?P<name>[^:]+?) ?: ?(?P<color>\d+[ ,;]+\d+[ ,;]+\d+)? ?(:[^:]*){0,2}"
    return _read_pattern(path, pattern, "road:128,64,128::")


def _read_pattern(path: Path, pattern: str, example: str) -> List[Entry]:
    entries = []
    for place, line in text_files.lines(path):
        match = re.fullmatch(pattern, line)
        if not match:
            raise errors.InputError(f"{place}: cannot read '{line}'. Write it as '{example}'.")
        channels = [int(number) for number in re.findall(r"\d+", match["color"] or "")]
        entries.append(Entry(match["name"], _color(channels, place) if channels else None, place))
    return entries


def _color(channels: Sequence[int], place: str) -> spec.Color:
    if max(channels) > 255:
        raise errors.InputError(f"{place}: {max(channels)} is no colour value. Use 0 to 255.")
    return channels[0], channels[1], channels[2]


def named(names: Iterable[str]) -> Tuple[spec.Class, ...]:
    return tuple(spec.Class(name, spec.default_color(index)) for index, name in enumerate(names))


def build(entries: Sequence[Entry], source: str) -> Tuple[Tuple[spec.Class, ...], spec.MaskTable]:
    """Returns the classes, and what mask values mean. Void lines take no id."""
    classes: List[spec.Class] = []
    colors: Dict[spec.Color, int] = {}
    names = set()
    for entry in entries:
        index = spec.NO_CLASS if entry.is_void else len(classes)
        if entry.is_void and entry.color is None:
            raise errors.InputError(
                f"{entry.place}: 'void' has no colour, so it is unclear whether it takes an id. If "
                "it does not, remove the line (255 is void). If it does, call it 'unlabelled' and "
                "add --gin_param=\"dataset.ignore=['unlabelled']\"."
            )
        if entry.color is not None and colors.setdefault(entry.color, index) != index:
            raise errors.InputError(
                f"{entry.place}: '{entry.name}' has the colour of an earlier line, "
                f"{hex_color(entry.color)}. Give each class its own."
            )
        if entry.name in names:
            raise errors.InputError(
                f"{entry.place}: '{entry.name}' is listed twice. Give each line its own name; "
                "dataset.rename can merge classes."
            )
        if not entry.is_void:
            names.add(entry.name)
            classes.append(spec.Class(entry.name, entry.color or spec.default_color(index)))
    if not classes:
        raise errors.InputError(f"{source} lists no classes. Write one name a line, in id order.")
    ids = dict.fromkeys(_VOID_IDS, spec.NO_CLASS)
    ids.update((index, index) for index in range(len(classes)))
    return tuple(classes), spec.MaskTable(ids, colors, source)


def hex_color(color: Sequence[int]) -> str:
    return "#{:02X}{:02X}{:02X}".format(*color)
