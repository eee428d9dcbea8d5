"""Parses lists of classes: classes.txt, CamVid's label_colors.txt and CVAT's labelmap.txt."""

import csv
import io
import re
from pathlib import Path
from typing import Dict, Iterable, List, NamedTuple, Optional, Sequence, Tuple

from naive_student.base import errors
from naive_student.input_fns import spec
from naive_student.input_fns.media import text_files

_VOID_IDS = (255, 65535)
_RGB = r"\d+[ ,;]+\d+[ ,;]+\d+"
_VOID_NAMES = ("ignore", "ignored", "__ignore__", "unlabeled", "unlabelled")  # With a void id.
_SEPARATORS = " ,;:=|"
_ID = r"-?\d{1,9}(\.0)?"
_HEX_COLOR = re.compile("#(?P<hex>[0-9a-fA-F]{6})")
_COMMENT = re.compile("#(?![0-9a-fA-F]{6}[,;|])")  # A table's first column may hold colours.
_COLOR = rf"\"?(?:{_HEX_COLOR.pattern}|(?:rgb)?[(\[]?(?<![^\W_])(?P<rgb>{_RGB})[)\]]?)\"?"
_SEPARATOR = rf"(?P<separator>[{_SEPARATORS}]+| - )"
_ID_AND_NAME = (
    re.compile(rf"\"?(?P<id>{_ID})\"?{_SEPARATOR}(?P<name>(?!- )[^{_SEPARATORS}].*)"),
    re.compile(rf"(?P<name>.*?[^{_SEPARATORS}]){_SEPARATOR}\"?(?P<id>{_ID})\"?"),
)
_HEADINGS = {
    "id": "(class|label|category|pixel|gr[ae]y|mask|train)? ?(id|idx|index|value|number|level)",
    "name": "(class|label|category|object)? ?names?|class(es)?|labels?|category",
    "color": "(rgb|hex)? ?colou?r ?(rgb|hex|code)?|rgb( values?)?|hex",
    "r": "r|red",
    "g": "g|green",
    "b": "b|blue",
}
_TITLE = re.compile("class(es)?|labels|((class|label)[ _]?)?names?|.*:", re.IGNORECASE)
_TOTAL = re.compile(
    r"[\W_]*(?P<word>(grand |sub ?)?total[es]?|sum|summe|gesamt|totaal|итого|合[计計]|总计)"
    r"( (of )?(classes|labels|rows|count))?"
    r"(?P<rest>[\W\d_]*(classes|labels|rows)?)",
    re.IGNORECASE,
)
_MAX_TITLE_ROWS = 5
_MAX_LINE = 1000  # Letters.


class _Row(NamedTuple):
    location: str
    text: str


class ClassLine(NamedTuple):
    """One line of a class list.

    Attributes:
      name: The class's name, or 'void'.
      color: RGB, if the line gives one.
      location: The file and line number, for messages.
      id: Its value in masks, if the line gives one.
    """

    name: str
    color: Optional[spec.Color] = None
    location: str = ""
    id: Optional[int] = None


def read_plain(path: Path) -> List[ClassLine]:
    """Reads a class list as people type it, or save it from a spreadsheet.

    A line is a name, with an optional id before or after it, and an optional colour as '#RRGGBB' or
    three numbers. Under a header, such columns may come in any order, and among others.

    Returns:
      The lines, in the order of their ids if they have any.

    Raises:
      InputError: If a line cannot be read, or it is unclear whether it is a class.
    """
    rows = [
        _Row(location, text)
        for location, text in text_files.records(path)
        if text_files.normalize(text).strip(_SEPARATORS + '"')
    ]
    for row in rows:
        if len(row.text) > _MAX_LINE and not row.text.startswith("#"):
            raise errors.InputError(
                f"{row.location} has over {_MAX_LINE} letters. Write one class name a line."
            )
    rows = [row for row in rows if not _COMMENT.match(text_files.normalize(row.text))] or [
        row for row in rows if _HEX_COLOR.match(row.text)
    ]
    rows = _without_total(_without_leading_total(rows))
    lines = _read_under_header(rows)
    if lines is None:
        lines = _read_without_header(rows)
    return sorted(lines, key=lambda line: line.id or 0)


def _without_leading_total(rows: List[_Row]) -> List[_Row]:
    """Drops a row of sums right under the header, which would shift every class's id."""
    if len(rows) > 3 and _TOTAL.fullmatch(text_files.normalize(rows[1].text)):
        total, *counts = (sum(_numbers(row.text)[-1:]) for row in rows[1:])
        if total == sum(counts) > len(rows):
            return [rows[0], *rows[2:]]
    return rows


def _without_total(rows: List[_Row]) -> List[_Row]:
    """Drops a spreadsheet's last row of sums. On a receipt, 'total' is a class, though."""
    total = _TOTAL.fullmatch(text_files.normalize(rows[-1].text)) if len(rows) > 2 else None
    if not total or all(re.search(_COLOR, row.text) for row in rows[1:]):
        return rows

    def form(row: _Row) -> List[str]:
        """'Road,3' is a capitalised word and a number."""
        cells = re.findall(r"\d[\d.]*|[^\W\d_][^\d,;:|\t]*", row.text)
        return ["0" if cell[0].isdigit() else "A" if cell[0].isupper() else "a" for cell in cells]

    if form(rows[-1]) not in map(form, rows[1:-1]):
        return rows[:-1]
    numbers = [_numbers(row.text) for row in rows[-2:]]
    if not numbers[1]:
        raise errors.InputError(
            f"{rows[-1].location}: '{total['word']}' may be a class, or a spreadsheet's last row. "
            "Remove the line, or give every class its id, as in '0 road'."
        )
    is_next_id = any(last == before + 1 for before, last in zip(*numbers))
    return rows if is_next_id else rows[:-1]


def _cells(text: str, separator: str) -> List[str]:
    text = text_files.normalize(text) if separator == " " else text
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return [text_files.normalize(cell) for cell in cells]


def _column_of(heading: str) -> Optional[str]:
    words = " ".join(re.findall("[a-z]+", heading.lower()))
    return next((role for role, pattern in _HEADINGS.items() if re.fullmatch(pattern, words)), None)


def _read_under_header(rows: Sequence[_Row]) -> Optional[List[ClassLine]]:
    """Reads a table with a column of names and one of ids or colours. None if it has no header."""
    for position, header in enumerate(rows[:_MAX_TITLE_ROWS]):
        for separator in "\t,;| ":
            headings = _cells(header.text, separator)
            roles = [_column_of(heading) for heading in headings]
            if len(roles) < 2 or not any(roles) or (separator == " " and None in roles):
                continue
            table = [(row, _cells(row.text, separator)) for row in rows[position + 1 :]]
            widths = {len(cells) for _, cells in table}
            # One heading alone, as in 'label,3', may be a class in a table without a header.
            is_header = len(list(filter(None, roles))) > 1 or (
                position == 0 and widths == {len(roles)} and not re.search(r"\d", header.text)
            )
            has_numbers = any(re.search(r"[\d#]", row.text) for row, _ in table)
            if not is_header or widths == {1} or (separator == " " and not has_numbers):
                continue
            if "name" not in roles:
                raise errors.InputError(
                    f"{header.location}: no column holds the classes' names. Head one 'name'."
                )
            return _read_table(roles, table, separator) if table else []
    return None


def _read_table(
    roles: List[Optional[str]], table: List[Tuple[_Row, List[str]]], separator: str
) -> List[ClassLine]:
    for column, role in enumerate(roles):
        texts = ["".join(cells[column : column + 1]) for _, cells in table]
        if not all(re.fullmatch(_ID, text) for text in texts):
            continue
        # 'label' and 'class' head numbers as often as names, and ids may be headed in any way.
        is_second_name = role == "name" and roles.count("name") > 1
        are_ids = _is_counting([int(float(text)) for text in texts])
        if is_second_name or (role is None and "id" not in roles and are_ids):
            roles[column] = "id"
    if roles.count("id") > 1:
        raise errors.InputError(
            f"{table[0][0].location}: several columns hold ids. Keep the one that the masks use."
        )
    lines = []
    for row, cells in table:
        at, surplus = roles.index("name"), len(cells) - len(roles)
        if surplus > 0 and separator == " ":
            cells[at : at + surplus + 1] = [" ".join(cells[at : at + surplus + 1])]
        fields = dict(reversed(list(zip(roles, cells))))
        color_text = fields.get("color") or " ".join(fields.get(part, "") for part in "rgb").strip()
        color_text = re.sub("^(?=[0-9a-fA-F]{6}$)", "#", re.sub(r"\.0\b", "", color_text))
        color, rest = _take_color(color_text, row.location)
        has_bad_id = "id" in roles and not re.fullmatch(_ID, fields.get("id", ""))
        if rest or has_bad_id or not fields.get("name") or any(cells[len(roles) :]):
            raise errors.InputError(
                f"{row.location}: '{row.text}' does not fit the header. Give it a name, a whole "
                "number as its id, and any colour as '#6EC1E4', each in its column."
            )
        class_id = int(float(fields["id"])) if "id" in roles else None
        lines.append(ClassLine(fields["name"], color, row.location, class_id))
    return lines


def _take_color(text: str, location: str) -> Tuple[Optional[spec.Color], str]:
    """Returns the colour at either end of a line, if it has one, and the rest of the line."""
    for pattern in (f"(?P<rest>.*?){_COLOR}", f"{_COLOR}(?P<rest>[{_SEPARATORS}].*)"):
        match = re.fullmatch(pattern, text)
        if match:
            channels = bytes.fromhex(match["hex"]) if match["hex"] else _numbers(match["rgb"])
            return _color(channels, location), match["rest"].rstrip(_SEPARATORS)
    return None, text


def _read_without_header(rows: Sequence[_Row]) -> List[ClassLine]:
    if len(rows) == 1 and re.fullmatch(r"[^\d#]+,[^\d#]+", rows[0].text):  # 'soil, crop, weed'
        return [
            ClassLine(name, None, rows[0].location) for name in _cells(rows[0].text, ",") if name
        ]
    texts = [text_files.normalize(row.text) for row in rows]
    if all(text[-1] in ",;" for text in texts[:-1]) and len(texts) > 1:  # Empty columns.
        texts = [text.rstrip(",; ") for text in texts]
    lines = []
    for row, text in zip(rows, texts):
        color, rest = _take_color(text, row.location)
        if re.search(f" #|{_RGB}", rest) or not rest:
            raise errors.InputError(
                f"{row.location}: '{text}' is not a name with an optional id and colour. Write it "
                "as 'road', 'road #6EC1E4' or '3 road #6EC1E4'."
            )
        lines.append(ClassLine(rest.strip(), color, row.location))
    lines = _with_ids(lines, has_tabs=2 * sum("\t" in row.text for row in rows) > len(rows))
    if len(lines) > 1 and lines[0].id is None and _TITLE.fullmatch(lines[0].name):
        raise errors.InputError(
            f"{lines[0].location}: '{lines[0].name}' seems a heading, and would take id 0. Remove "
            "the line, or give every class its id, as in '0 road'."
        )
    return [line._replace(name=re.sub(r"""^(["'])(.+)\1$""", r"\2", line.name)) for line in lines]


def _is_counting(numbers: List[int]) -> bool:
    """Whether numbers look like ids: one of them is 0, or they run from 1."""
    return numbers.count(0) == 1 or sorted(numbers) == list(range(1, len(numbers) + 1))


def _with_ids(lines: List[ClassLine], has_tabs: bool) -> List[ClassLine]:
    """Moves the numbers before or after the names into `id`, if that is what they are."""
    for pattern in _ID_AND_NAME:
        matches = [pattern.fullmatch(line.name) for line in lines]
        numbered = [(line, match) for line, match in zip(lines, matches) if match]
        ids = [int(float(match["id"])) for _, match in numbered]
        is_marked = has_tabs or all(match["separator"].strip() for _, match in numbered)
        # After a mere space, a number may be part of the name, as in 'zone 1' or 'Boeing 737'.
        are_names_distinct = len({match["name"] for _, match in numbered}) == len(numbered)
        if len(numbered) < 2 or not (is_marked or (_is_counting(ids) and are_names_distinct)):
            continue
        if len(numbered) == len(lines):
            return [
                line._replace(name=match["name"], id=int(float(match["id"])))
                for line, match in numbered
            ]
        if 0 in ids or (is_marked and 2 * len(numbered) > len(lines)):
            odd = lines[matches.index(None)]
            raise errors.InputError(
                f"{odd.location}: '{odd.name}' has no id, and other lines seem to. Give every "
                "class its id, as in '0 road', and start any other line with '#'."
            )
    return lines


def read_names_and_colors(path: Path) -> List[ClassLine]:
    """Reads Supervisely's lines of 'name R G B'. Any other line is an InputError."""
    return _read_by_pattern(path, f"(?P<name>.+)[ ,;](?P<color>{_RGB})", "road 128 64 128")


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
        channels = _numbers(match["color"] or "")
        color = _color(channels, location) if channels else None
        lines.append(ClassLine(match["name"], color, location))
    return lines


def _numbers(text: str) -> List[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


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
      lines: In id order. A 'void' line makes its colour void, and takes no id unless it has one.
      source: Where the user declares the classes, for messages.

    Returns:
      The classes, and what the ids and colours in mask files mean.

    Raises:
      InputError: If a name, id or colour repeats, 'void' has neither, or there is no class.
    """
    classes: Dict[str, spec.Class] = {}
    index_by_color: Dict[spec.Color, int] = {}
    index_by_id: Dict[int, int] = {}
    for name, color, location, class_id in lines:
        has_void_id = class_id is not None and (class_id in _VOID_IDS or class_id < 0)
        is_void = name.lower() == "void" or (has_void_id and name.lower() in _VOID_NAMES)
        index = spec.NO_CLASS if is_void else len(classes)
        if is_void and color is None and class_id is None:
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
        if class_id is not None and index_by_id.setdefault(class_id, index) != index:
            raise errors.InputError(
                f"{location}: '{name}' has the id of another line, {class_id}. Give each its own."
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
    # A first line such as 'unlabeled' holds the place of 0, which no mask need use.
    has_implied_ids = not index_by_id and next(iter(classes)).lower() not in _VOID_NAMES
    index_by_id = index_by_id or dict(enumerate(range(len(classes))))
    index_by_id = {**dict.fromkeys(_VOID_IDS, spec.NO_CLASS), **index_by_id}
    return tuple(classes.values()), spec.MaskTable(
        index_by_id, index_by_color, source, has_implied_ids
    )


def hex_color(color: Sequence[int]) -> str:
    """Writes an RGB colour as '#rrggbb'."""
    return "#" + bytes(color).hex()


def as_table(rows: Iterable[Tuple[int, str, str]]) -> str:
    """Writes each class's id, name and `hex_color`, so that no name passes for an id."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([("id", "name", "color"), *rows])
    return text.getvalue()
