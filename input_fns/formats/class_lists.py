"""Parses lists of classes: classes.txt, CamVid's label_colors.txt and CVAT's labelmap.txt."""

import re
from pathlib import Path
from typing import Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple

from naive_student import errors
from naive_student.input_fns import spec
from naive_student.input_fns.media import text_files

_VOID_IDS = (255, 65535)
_RGB = r"\d+[ ,;]+\d+[ ,;]+\d+"
_NAME_AND_HEX_COLOR = re.compile(r"(.*?)[ ,;:]*#([0-9a-fA-F]{6})")
_NAME_WITH_ID = re.compile(r"(\d+)[ ,;:=]+\D|.*\D[,;:=] ?(\d+)$")


class ClassLine(NamedTuple):
    """One line of a class list.

    Attributes:
      name: The class's name, or 'void'.
      color: RGB, if the line gives one.
      location: The file and line number, for messages.
    """

    name: str
    color: Optional[spec.Color] = None
    location: str = ""


def read_plain(path: Path) -> List[ClassLine]:
    """Reads lines of 'name' or 'name #RRGGBB'.

    Raises:
      InputError: If a line has a colour in another form, or all lines seem to hold ids.
    """
    lines = []
    for location, text in text_files.lines(path):
        match = _NAME_AND_HEX_COLOR.fullmatch(text)
        if match:
            lines.append(ClassLine(match[1], _color(bytes.fromhex(match[2]), location), location))
        elif re.search(f" #|{_RGB}", text):
            raise errors.InputError(
                f"{location}: '{text}' is not a name with an optional colour. Write it as 'road "
                "#6EC1E4'."
            )
        else:
            lines.append(ClassLine(text, None, location))
    if len(lines) > 1 and all(_NAME_WITH_ID.match(line.name) for line in lines):
        raise errors.InputError(
            f"{lines[0].location}: '{lines[0].name}' seems to hold an id. Write only the names, "
            "one a line: the first line is id 0."
        )
    return lines


def read_label_colors(path: Path) -> List[ClassLine]:
    """Reads CamVid's lines of 'R G B name'. Any other line is an InputError."""
    return _read_by_pattern(path, f"(?P<color>{_RGB})[ ,;]+(?P<name>.+)", "128 64 128 Road")


def read_labelmap(path: Path) -> List[ClassLine]:
    """Reads CVAT's lines of 'name:R,G,B:parts:actions'. Any other line is an InputError."""
    pattern = f"(?P<name>[^:]+?) ?: ?(?P<color>{_RGB})? ?(:[^:]*){{0,2}}"
    return _read_by_pattern(path, pattern, "road:128,64,128::")


def _read_by_pattern(path: Path, pattern: str, example: str) -> List[ClassLine]:
    lines = []
    for location, text in text_files.lines(path):
        match = re.fullmatch(pattern, text)
        if not match:
            raise errors.InputError(f"{location}: cannot read '{text}'. Write it as '{example}'.")
        channels = [int(number) for number in re.findall(r"\d+", match["color"] or "")]
        color = _color(channels, location) if channels else None
        lines.append(ClassLine(match["name"], color, location))
    return lines


def _color(channels: Sequence[int], location: str) -> spec.Color:
    if max(channels) > 255:
        raise errors.InputError(f"{location}: {max(channels)} is no colour value. Use 0 to 255.")
    return channels[0], channels[1], channels[2]


def named(names: Iterable[str]) -> Tuple[spec.Class, ...]:
    """Returns classes with these names and the default colours."""
    return tuple(spec.Class(name, spec.default_color(index)) for index, name in enumerate(names))


def build(lines: Sequence[ClassLine], source: str) -> Tuple[Tuple[spec.Class, ...], spec.MaskTable]:
    """Makes the classes of a class list.

    Args:
      lines: In id order. A 'void' line takes no id, and makes its colour void.
      source: Where the user declares the classes, for messages.

    Returns:
      The classes, and what the ids and colours in mask files mean.

    Raises:
      InputError: If a name or colour repeats, 'void' has no colour, or there is no class.
    """
    classes: Dict[str, spec.Class] = {}
    index_by_color: Dict[spec.Color, int] = {}
    for name, color, location in lines:
        is_void = name.lower() == "void"
        index = spec.NO_CLASS if is_void else len(classes)
        if is_void and color is None:
            raise errors.InputError(
                f"{location}: 'void' has no colour, so it is unclear whether it takes an id. If "
                "it does not, remove the line (255 is void). If it does, call it 'unlabelled' and "
                "add --gin_param=\"dataset.ignore=['unlabelled']\"."
            )
        if color is not None and index_by_color.setdefault(color, index) != index:
            raise errors.InputError(
                f"{location}: '{name}' has the colour of an earlier line, {hex_color(color)}. "
                "Give each class its own."
            )
        if name in classes:
            raise errors.InputError(
                f"{location}: '{name}' is listed twice. Give each line its own name; "
                "dataset.rename can merge classes."
            )
        if not is_void:
            classes[name] = spec.Class(name, color or spec.default_color(index))
    if not classes:
        raise errors.InputError(f"{source} lists no classes. Write one name a line, in id order.")
    index_by_id = dict.fromkeys(_VOID_IDS, spec.NO_CLASS)
    index_by_id.update(enumerate(range(len(classes))))
    return tuple(classes.values()), spec.MaskTable(index_by_id, index_by_color, source)


def hex_color(color: Sequence[int]) -> str:
    """Writes an RGB colour as '#RRGGBB'."""
    return "#{:02X}{:02X}{:02X}".format(*color)
