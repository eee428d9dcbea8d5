"""The ways in which masks' values might stand for classes, and the choice of one for a data set.

Each reading explains a mask's values by a few *anchors*: those that were meant to stand for
classes. Any other value is rounded if it is a soft edge, JPEG noise or one of a few stray pixels.
If it fills a region or draws a line, it may be a class of its own, and the anchors do not fit.

Of the readings that explain every mask, the likeliest wins: one without a doubt against it, then
one that takes the files as they are stored, then one that rounds nothing. If several are left and
they disagree, the user must choose.
"""

import collections
import dataclasses
import functools
from pathlib import Path
from typing import Callable, Counter, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from naive_student.input_fns import spec
from naive_student.input_fns.labels.mask_values import census
from naive_student.input_fns.labels.mask_values.census import Census

_DARKEST_SEEN = 32  # Nobody picks darker greys than this to tell classes apart by eye.

_MIN_LEVEL_STEP = 8
_VIEWS_BY_SETTING = {
    "alpha": ("alpha",),
    "binary": ("stored", "shown"),
    "colors": ("stored", "shown"),
}

STRAY_PIXELS = 8  # The most that one mask may have of values that fit nothing.
WHITES = (255, 65535)
# Distances between values, in levels out of 255.
NEAR = 8
JPEG_ERROR = 40
MIN_LOSSY_GAP = 32
_MANY_VALUES = 6  # Antialiasing leaves at least so many, even around a line too thin to have ramps.
Anchors = Dict[spec.Color, int]
Masks = Dict[Path, Census]
WHITE = (255, 255, 255)
_BLACK = (0, 0, 0)
_MAX_CLUSTERED = 1024  # Values.


class Interpretation(NamedTuple):
    """One mask under one reading.

    Attributes:
      class_by_value: The class index, or NO_CLASS, of each of its values.
      is_rounded: Whether some of the values are no anchors.
    """

    class_by_value: Dict[int, int]
    is_rounded: bool = False


def exactly(mask: Census, anchors: Anchors) -> Optional[Interpretation]:
    """Gives each of a mask's values its anchor's class, or gives None if one is no anchor."""
    points = mask.points()
    if not mask.is_exact or not all(point in anchors for point in points):
        return None
    return Interpretation({value: anchors[point] for value, point in zip(mask.values, points)})


def distances_between(points: Sequence[spec.Color], others: Sequence[spec.Color]) -> np.ndarray:
    """Returns [points, others], scaled so that two greys lie their difference apart."""
    differences = np.array(points, float)[:, None] - np.array(others, float)
    return np.sqrt(np.square(differences).mean(axis=-1))


@functools.lru_cache(maxsize=16)
def _smallest_gap(anchors: Tuple[Tuple[spec.Color, int], ...]) -> float:
    """Returns the least distance between two (point, class index) pairs of different classes."""
    points, indices = zip(*anchors)
    differ = np.not_equal.outer(indices, indices)
    return float(distances_between(points, points)[differ].min(initial=np.inf))


def to_anchors(
    mask: Census, anchors: Anchors, cuts_anything: bool = False
) -> Optional[Interpretation]:
    """Gives each of a mask's values the class of an anchor.

    Between two classes, a soft edge is cut at half. Among more it is void, as a blend of two of
    them may look like a third.

    Args:
      mask: Its values are compared as `Census.points`.
      anchors: The class index, or NO_CLASS, of each value that was meant.
      cuts_anything: Whether to round values that fill regions too.

    Returns:
      None if the other values are more than soft edges, noise or stray pixels.
    """
    exact = exactly(mask, anchors)
    if exact:
        return exact
    gap = _smallest_gap(tuple(anchors.items()))
    distances = distances_between(mask.points(), list(anchors))
    distances /= 257 if np.max(list(anchors)) > WHITES[0] else 1
    errors, nearest = distances.min(axis=1), distances.argmin(axis=1)
    indices = np.array(list(anchors.values()))[nearest]
    pixels, inner, ramp = map(np.array, (mask.pixels, mask.inner_pixels, mask.ramp_pixels))
    tolerance = min(JPEG_ERROR, gap / 3) if mask.is_lossy else 0
    is_off = errors > tolerance
    is_stray = not mask.is_lossy and pixels[is_off].sum() + mask.unlisted_pixels <= STRAY_PIXELS
    if not is_stray:
        if len(set(indices)) == 1 and len(indices) > 1 and errors.max() <= JPEG_ERROR:
            return None  # Small ids, which all look black.
        if mask.is_lossy and gap < MIN_LOSSY_GAP:
            return None
        if not cuts_anything and not _is_on_edges(mask, errors, nearest, is_off):
            return None
    if len(anchors) > 2:
        is_void = is_off.copy()
        for index in set() if is_stray else set(indices):
            is_class = ~is_off & (indices == index)
            if not inner[is_class].any() and 2 * ramp[is_class].sum() > pixels[is_class].sum():
                is_void |= is_class  # A blend that happens to hit this anchor.
        indices[is_void] = spec.NO_CLASS
    is_rounded = bool(errors.any()) or mask.is_lossy or mask.unlisted_pixels > 0
    return Interpretation(dict(zip(mask.values, indices.tolist())), is_rounded)


def _is_on_edges(mask: Census, errors: np.ndarray, nearest: np.ndarray, is_off: np.ndarray) -> bool:
    """Whether the values that are no anchors belong to edges, and so to no class of their own.

    Args:
      mask: The values, with which the arrays run in step.
      errors: Each one's distance from its nearest anchor.
      nearest: Which anchor that is.
      is_off: Whether that is more than the file's compression explains.
    """
    pixels, inner, ramp = map(np.array, (mask.pixels, mask.inner_pixels, mask.ramp_pixels))
    is_near = ~is_off | (errors <= NEAR)
    if 2 * pixels[is_near].sum() < pixels.sum() + mask.unlisted_pixels:
        return False  # A photo.
    if mask.is_lossy:
        return inner[is_off].sum() <= max(STRAY_PIXELS, pixels[is_off].sum() / 5)
    fills_region = is_off & (inner >= 4) & (4 * inner >= pixels)
    is_spread = not is_near.all() or len(set(nearest[is_off])) > 1
    if is_off.sum() >= _MANY_VALUES and is_spread:
        return not (fills_region & ~is_near).any()
    return not fills_region.any() and 2 * ramp[is_off].sum() >= pixels[is_off].sum()


class Question(NamedTuple):
    """What is known before the masks' values are looked at.

    Attributes:
      table: The ids and colours of the class list.
      class_count: Without void.
      setting: A reading's name, if the user chose one.
      binary_255: Whether white may be the second of two classes.
      any_levels: Whether even the levels 0 and 2 are two classes, and not ids.
    """

    table: spec.MaskTable
    class_count: int
    setting: Optional[str] = None
    binary_255: bool = True
    any_levels: bool = False


@dataclasses.dataclass
class Candidate:
    """One reading of one view of the masks.

    Attributes:
      reading: Its name.
      view: 'stored' for the values in the files, 'shown' for the colours of palettes in the place
        of their indices, or 'alpha'.
      masks: Each file's values in that view.
      interpretations: For each file that the reading explains.
      doubt: What speaks against it, as a sentence.
      is_last_resort: Whether it gives way to a reading that is otherwise as good.
    """

    reading: str
    view: str
    masks: Masks
    interpretations: Dict[Path, Interpretation]
    doubt: str = ""
    is_last_resort: bool = False

    @property
    def setting(self) -> str:
        """The value of `dataset.mask_values` that chooses it."""
        return {"shown": "colors", "alpha": "alpha"}.get(self.view, self.reading)

    @property
    def fits(self) -> bool:
        """Whether it explains every mask."""
        return len(self.interpretations) == len(self.masks)

    def rank(self) -> Tuple[bool, ...]:
        """Returns a key that sorts the likeliest candidate first."""
        is_rounded = any(entry.is_rounded for entry in self.interpretations.values())
        return bool(self.doubt), self.is_last_resort, is_rounded

    def class_pixels(self, path: Path) -> Counter[int]:
        """Counts one mask's pixels by class index."""
        mask = self.masks[path]
        counts: Counter[int] = collections.Counter()
        for value, pixels in zip(mask.values, mask.pixels):
            counts[self.interpretations[path].class_by_value[value]] += pixels
        return counts

    def disagreements(self, other: "Candidate") -> List[Path]:
        """Lists the masks that another candidate reads differently."""
        if "alpha" in (self.view, other.view):
            return [
                path for path in self.masks if self.class_pixels(path) != other.class_pixels(path)
            ]
        return [
            path
            for path, entry in self.interpretations.items()
            if entry.class_by_value != other.interpretations[path].class_by_value
        ]


class Reading(NamedTuple):
    """One way to read all of a data set's masks.

    Attributes:
      setting: The value of `dataset.mask_values` that chooses it.
      interpret: Reads one mask, or gives None if it cannot explain all of its values.
    """

    setting: str
    interpret: Callable[[Census], Optional[Interpretation]]


def as_ids(mask: Census, table: spec.MaskTable) -> Dict[int, Optional[int]]:
    """Returns the class index of each value if it is an id, or None if no class has that id."""
    return {
        value: None if level is None else table.ids.get(level)
        for value, level in zip(mask.values, mask.levels())
    }


def as_colors(mask: Census, table: spec.MaskTable) -> Dict[int, Optional[int]]:
    """Returns the class index of each value if it is a colour, or None if no class has it."""
    indices = {}
    for value, color in zip(mask.values, mask.colors):
        indices[value] = None if color is None else table.colors.get(census.unpack(color))
        # Index 255 is void unless it has a class's colour to itself. Pascal VOC gives it one that
        # no table lists, and other tools the background's.
        may_be_void = mask.kind == "palette" and table.ids.get(value) == spec.NO_CLASS
        if (
            may_be_void
            and table.colors
            and (indices[value] is None or mask.colors.count(color) > 1)
        ):
            indices[value] = spec.NO_CLASS
    return indices


def choose_encoding(
    masks: Sequence[Census], table: spec.MaskTable, preferred: str
) -> Callable[[Census], str]:
    """Returns a function that says whether a mask holds 'ids' or 'colors'.

    A mask that can be read only one way is read that way. One that can be read both ways follows
    the masks like it, or else `preferred`.
    """

    def kind_of(mask: Census) -> str:
        return "grey_rgb" if mask.kind == "rgb" and None not in mask.levels() else mask.kind

    def only_encoding(mask: Census) -> Optional[str]:
        are_ids = None not in as_ids(mask, table).values()
        are_colors = None not in as_colors(mask, table).values()
        return None if are_ids == are_colors else "ids" if are_ids else "colors"

    if not table.colors:
        return lambda mask: "colors" if kind_of(mask) == "rgb" else "ids"
    evidence = {(kind_of(mask), only_encoding(mask)) for mask in masks if mask.is_exact}
    has_color_masks = bool({("rgb", "colors"), ("palette", "colors")} & evidence)
    of_greys = {encoding for kind, encoding in evidence if encoding and kind.startswith("grey")}

    def encoding_of(mask: Census) -> str:
        kind = kind_of(mask)
        if kind == "rgb":
            return "colors"
        if kind == "palette":
            return "ids" if ("palette", "ids") in evidence and not has_color_masks else "colors"
        by_others = next(iter(of_greys)) if len(of_greys) == 1 else preferred
        return only_encoding(mask) or (
            "colors" if kind == "grey_rgb" and has_color_masks else by_others
        )

    return encoding_of


def declared(setting: str, table: spec.MaskTable, encoding_of: Callable[[Census], str]) -> Reading:
    """Returns the reading by the class list's own ids and colours."""
    class_ids = sorted(value for value, index in table.ids.items() if index != spec.NO_CLASS)
    # Ids such as 0, 128 and 255 are meant to be seen, and so may have been softened.
    are_far_apart = len(class_ids) > 1 and np.diff(class_ids).min() >= MIN_LOSSY_GAP
    id_anchors = {(value, value, value): table.ids[value] for value in class_ids}

    def interpret(mask: Census) -> Optional[Interpretation]:
        by_ids = encoding_of(mask) == "ids"
        indices = as_ids(mask, table) if by_ids else as_colors(mask, table)
        known = {value: index for value, index in indices.items() if index is not None}
        if mask.is_exact and len(known) == len(indices):
            return Interpretation(known)
        if by_ids:
            return to_anchors(mask, id_anchors) if are_far_apart else None
        return to_anchors(mask.as_shown(), table.colors) if len(table.colors) > 1 else None

    return Reading(setting, interpret)


def ids_from_1(class_count: int) -> Reading:
    """Returns the reading in which 1 is the first class, and 0 is void."""
    ids = dict.fromkeys((0, *WHITES), spec.NO_CLASS)
    ids.update({index + 1: index for index in range(class_count)})
    return declared("ids_from_1", spec.MaskTable(ids, {}, ""), lambda mask: "ids")


def binary(cuts_anything: bool = False) -> Reading:
    """Returns the reading in which black is the first of two classes, and white the second.

    Args:
      cuts_anything: Whether values between them are cut at half even where they fill regions.
    """

    def interpret(mask: Census) -> Optional[Interpretation]:
        highest = max(max(point) for point in mask.points())
        white = 1 if highest <= 1 and mask.is_exact else WHITES[highest > 2 * WHITES[0]]
        anchors = {_BLACK: 0, (white, white, white): 1}
        return to_anchors(mask, anchors, cuts_anything) if white > 1 else exactly(mask, anchors)

    return Reading("binary", interpret)


def levels(
    masks: Sequence[Census], class_count: int, min_step: int, listed_colors: Anchors
) -> Optional[Reading]:
    """Returns the reading in which evenly spaced greys, such as 0, 127 and 255, are the classes.

    Two classes may also be black and one colour.

    Args:
      masks: All of them.
      class_count: The masks must show exactly as many levels.
      min_step: Levels that lie closer together are more likely ids that the class list lacks.
      listed_colors: The class list's, which no guess may overrule.
    """
    if any(mask.kind == "palette" for mask in masks):
        return None  # Indices are no levels, though their colours may be.
    drawn = [mask for mask in masks if not (mask.is_unit_range and class_count > 2)]
    every_point = sorted({point for mask in drawn for point in mask.points()})
    anchors = _as_levels(every_point, class_count, min_step) or _as_levels(
        _region_points(drawn), class_count, min_step
    )
    if anchors is None:
        return None
    for point, index in anchors.items() if listed_colors else ():
        if listed_colors.get(point, index if np.ptp(point) <= 2 else None) != index:
            return None

    def interpret(mask: Census) -> Optional[Interpretation]:
        assert anchors is not None
        if mask.is_unit_range and (255, 255, 255) in anchors:
            return exactly(mask, {_BLACK: 0, (1, 1, 1): class_count - 1})
        return to_anchors(mask, anchors)

    return Reading("levels", interpret)


def _region_points(masks: Sequence[Census]) -> List[spec.Color]:
    """Returns the values that fill regions, with one for each cluster of nearly equal ones."""
    inner_pixels: Counter[spec.Color] = collections.Counter()
    for mask in masks:
        for point, pixels, inner in zip(mask.points(), mask.pixels, mask.inner_pixels):
            if 4 * inner >= pixels:
                inner_pixels[point] += inner
    radius = JPEG_ERROR if any(mask.is_lossy for mask in masks) else NEAR - 1
    clusters: Counter[spec.Color] = collections.Counter()
    for point, inner in inner_pixels.most_common(_MAX_CLUSTERED):
        centres = [*clusters, point]
        is_near = distances_between([point], centres)[0] <= radius
        clusters[centres[is_near.argmax()]] += inner
    return sorted(point for point, inner in clusters.items() if inner > STRAY_PIXELS)


def _as_levels(points: List[spec.Color], class_count: int, min_step: int) -> Optional[Anchors]:
    """Gives sorted values their classes, if they are evenly spaced and as many as the classes."""
    if class_count == len(points) == 2:
        is_on_black = np.abs(points[0]).max() <= (2 if max(points[1]) > JPEG_ERROR else 0)
        return dict(zip(points, (0, 1))) if is_on_black and max(points[1]) >= min_step else None
    if class_count < 3 or len(points) < class_count or any(np.ptp(point) > 2 for point in points):
        return None
    greys = np.array(points)[:, 0]
    step = (greys[-1] - greys[0]) / (class_count - 1)
    if step < min_step:
        return None
    positions = (greys - greys[0]) / step
    indices = np.rint(positions).astype(int)
    is_even = np.abs(positions - indices).max() <= 0.03 and len(set(indices)) == class_count
    # Half of 255 is 127 to one tool and 128 to another, but 1 beside 0 is an id.
    has_one_dark_level = np.count_nonzero(indices == 0) == 1
    return dict(zip(points, indices.tolist())) if is_even and has_one_dark_level else None


def is_last_resort(
    candidate: Candidate, stored: Masks, plainest: Candidate, question: Question
) -> bool:
    """Whether a candidate is only for masks that the plainer ones cannot explain.

    Args:
      candidate: One that fits.
      stored: The masks' values.
      plainest: The first candidate that fits and is not doubted.
      question: The class list and the settings.
    """
    if candidate.view == "stored":
        if candidate.reading == "binary":  # A mask that is all white is more likely all void.
            return not any(len(mask.values) > 1 and _shows_white(mask) for mask in stored.values())
        return candidate.reading not in ("ids", "colors")
    if plainest.view != "stored" or question.table.colors:
        return True
    # As stored, the classes may be the wrong way round: what nobody sees would be the object, or
    # a few white pixels on black would be the background.
    if candidate.view == "alpha":
        return question.class_count != 2 or not any(
            plainest.interpretations[path].class_by_value.get(mask.hidden_value) == 1
            for path, mask in stored.items()
            if mask.hidden_value is not None and mask.has_varying_alpha
        )
    return _commonest_class(plainest) <= 0 or _commonest_class(candidate) != 0


def _has_white(mask: Census) -> bool:
    return any(level in WHITES for level in mask.levels())


def _shows_white(mask: Census) -> bool:
    """Whether a mask has 255 or 65535, and not as a palette index with a colour of its own."""
    return _has_white(mask) and _has_white(mask.as_shown())


def _commonest_class(candidate: Candidate, paths: Sequence[Path] = ()) -> int:
    """Returns the class index with the most pixels in some masks, or by default in all."""
    counts: Counter[int] = collections.Counter()
    for path in paths or candidate.masks:
        counts.update(candidate.class_pixels(path))
    return counts.most_common(1)[0][0]


def void_only_masks(candidate: Candidate) -> Tuple[List[Path], List[Path]]:
    """Finds the masks in which white, as void, is all that is marked.

    Returns:
      Those masks, and the ones that mark a class past the first with more than stray pixels.
    """
    void_only, marking = [], []
    for path, mask in candidate.masks.items():
        counts = candidate.class_pixels(path)
        void = counts[spec.NO_CLASS] if _shows_white(mask) else 0
        marked = sum(pixels for index, pixels in counts.items() if index > 0)
        if marked > min(STRAY_PIXELS, void / 20):
            marking.append(path)
        elif void and counts[0]:
            void_only.append(path)
    return void_only, marking


def about_void(candidate: Candidate, question: Question) -> str:
    """Doubts a reading by which what was drawn in white is void, and hardly anything is a class."""
    if not question.binary_255 or question.table.colors.get(WHITE) == spec.NO_CLASS:
        return ""
    counts = {path: candidate.class_pixels(path) for path in candidate.masks}
    void_only, marking = void_only_masks(candidate)
    if candidate.reading == "binary":
        # Dots of 1 beside 255 in most masks are a habit, such as point labels, and no accident.
        dotted = [mask for mask in candidate.masks.values() if mask.levels() == [0, 1, 255]]
        is_habit = len(dotted) > 1 and 2 * len(dotted) > len(candidate.masks)
        return "Most masks hold 1 as well as 255." if is_habit else ""
    if not any(
        _has_white(candidate.masks[path]) and counts[path][spec.NO_CLASS] for path in counts
    ):
        return ""
    if not any(index > 0 for mask_counts in counts.values() for index in mask_counts):
        return "No mask would mark any class but the first."
    if question.class_count > 2 or len(void_only) <= len(marking):
        return ""
    # One mask with both the object and void shows that void is meant, unless it is a mere speck.
    with_both = [path for path in marking if counts[path][spec.NO_CLASS] > STRAY_PIXELS]
    is_speck = [10 * counts[path][1] < counts[path][spec.NO_CLASS] for path in with_both] == [True]
    return "Most masks would mark nothing but void." if not with_both or is_speck else ""


def about_palettes(candidate: Candidate, stored: Masks, question: Question) -> str:
    """Doubts indices that an image editor chose, and colours that only a viewer's settings did."""
    palettes = {path: mask for path, mask in stored.items() if mask.kind == "palette"}
    if candidate.view == "alpha" or not palettes:
        return ""
    classes_by_color: Dict[Optional[int], set] = collections.defaultdict(set)
    colors_by_class: Dict[int, set] = collections.defaultdict(set)
    for path, mask in palettes.items():
        for value, color in zip(mask.values, mask.colors):
            index = candidate.interpretations[path].class_by_value[value]
            if index != spec.NO_CLASS:
                classes_by_color[color].add(index)
                colors_by_class[index].add(color)
    if candidate.view == "shown":
        commonest = {mask.values[mask.pixels.index(max(mask.pixels))] for mask in palettes.values()}
        flips = len({_commonest_class(candidate, [path]) for path in palettes}) > 1
        is_inverse = candidate.reading == "binary" and commonest == {0} and flips
        return "Some masks would be the inverse of the others." if is_inverse else ""
    has_shared_color = any(len(indices) > 1 for indices in classes_by_color.values())
    # Two tools may colour the same indices in two ways, but then colours outnumber classes.
    may_be_colors = has_shared_color or len(classes_by_color) <= question.class_count
    if may_be_colors and any(len(colors) > 1 for colors in colors_by_class.values()):
        return "The palettes differ in order, so one class would have several colours."
    # A GIF of the grey ids 0 and 2 has them at the indices 0 and 1.
    greys = [(census.unpack(color or 0), indices) for color, indices in classes_by_color.items()]
    are_ids = all(len(set(color)) == 1 and color[0] < _DARKEST_SEEN for color, _ in greys)
    if are_ids and len(greys) > 1 and any({color[0]} != indices for color, indices in greys):
        return "The palettes hold grey levels that look like other ids than their indices."
    return ""


def weigh(stored: Masks, alphas: Optional[Masks], question: Question) -> List[Candidate]:
    """Tries every reading on every mask.

    Args:
      stored: The masks' values.
      alphas: The same files' alpha channels, or None if there is no reason to look at those.
      question: The class list and the settings.

    Returns:
      The likeliest candidate, and any others that are as likely and read some mask differently. If
      none fits, the one that explains the most masks.
    """
    views = {"stored": stored}
    if any(mask.kind == "palette" for mask in stored.values()):
        views["shown"] = {path: mask.as_shown() for path, mask in stored.items()}
    if alphas is not None:
        views["alpha"] = alphas
    candidates = [
        _try(reading, view, masks)
        for view, masks in views.items()
        for reading in _readings(view, list(masks.values()), question)
    ]
    fitting = [candidate for candidate in candidates if candidate.fits]
    if not fitting:
        return [max(candidates, key=lambda candidate: len(candidate.interpretations))]
    for candidate in fitting:
        doubt = about_void(candidate, question)
        candidate.doubt = doubt or about_palettes(candidate, stored, question)
    as_stored = [candidate for candidate in fitting if candidate.view == "stored"]
    if as_stored and all(candidate.doubt for candidate in as_stored):
        for candidate in fitting:
            if candidate.view == "alpha":
                candidate.doubt = "Transparency may only be there to show void or the background."
    plainest = min(fitting, key=lambda candidate: bool(candidate.doubt))
    for candidate in fitting:
        candidate.is_last_resort = is_last_resort(candidate, stored, plainest, question)
    fitting.sort(key=Candidate.rank)
    best = fitting[0]
    distinct = [best]
    for candidate in fitting[1:]:
        # That one channel is cleaner than another does not make it the one that was meant.
        compared = 2 if (candidate.view == "alpha") != (best.view == "alpha") else 3
        is_as_likely = bool(best.doubt) or candidate.rank()[:compared] == best.rank()[:compared]
        if is_as_likely and all(candidate.disagreements(other) for other in distinct):
            distinct.append(candidate)
    # The user's word outweighs every doubt.
    return [dataclasses.replace(best, doubt="")] if question.setting else distinct


def _readings(view: str, masks: List[Census], question: Question) -> Iterator[Reading]:
    """Yields the readings that are worth trying on one view. At least one view gets one."""
    table, class_count, setting = question.table, question.class_count, question.setting
    if setting and view not in _VIEWS_BY_SETTING.get(setting, ("stored",)):
        return
    if setting == "alpha":
        setting = "binary" if class_count == 2 else None
    elif setting == "colors" and view == "shown":
        setting = None
    greys = census.levels_in(masks)
    if setting in ("ids", "colors"):
        encoding = setting
        yield declared(setting, table, lambda mask: encoding)
    elif setting is None:
        for preferred in ("ids", "colors") if table.colors else ("ids",):
            yield declared(preferred, table, choose_encoding(masks, table, preferred))
    # Guesses are for class lists that give no values of their own.
    may_guess = setting is None and all(table.ids.get(i) == i for i in range(class_count))
    has_white = any(max(point) > 127 for mask in masks for point in mask.points())
    allows_white = question.binary_255 and table.colors.get(WHITE, 1) == 1
    is_only_white = setting == "ids" and greys <= {0, 255}
    if setting == "binary" or (
        class_count == 2 and has_white and allows_white and (may_guess or is_only_white)
    ):
        yield binary(cuts_anything=setting == "binary")
    if setting == "ids_from_1" or (may_guess and _start_at_1(masks, class_count)):
        yield ids_from_1(class_count)
    if may_guess and (class_count > 2 or not greys.intersection(WHITES)):
        min_step = 1 if question.any_levels else _MIN_LEVEL_STEP
        by_levels = levels(masks, class_count, min_step, table.colors)
        if by_levels:
            yield by_levels


def _start_at_1(masks: List[Census], class_count: int) -> bool:
    """Whether no mask holds 0, and the id past the last class is more than a stray pixel."""
    pixels: Counter[Optional[int]] = collections.Counter()
    for mask in masks:
        pixels.update(dict(zip(mask.levels(), mask.pixels)))
    return not pixels[0] and pixels[class_count] > STRAY_PIXELS


def _try(reading: Reading, view: str, masks: Masks) -> Candidate:
    interpretations = {}
    for path, mask in masks.items():
        interpretation = reading.interpret(mask)
        is_only_in_alpha = view != "alpha" and len(mask.values) == 1 and mask.has_varying_alpha
        if interpretation is not None and not is_only_in_alpha:
            interpretations[path] = interpretation
    return Candidate(reading.setting, view, masks, interpretations)
