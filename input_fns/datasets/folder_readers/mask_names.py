"""Tells from a mask file's name which image it belongs to, and whether it shows just one class."""

import collections
import os
import re
from pathlib import Path
from typing import Dict, Iterable, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from naive_student.input_fns.findings import Findings
from naive_student.input_fns.formats import folders

_SEPARATOR = re.compile(r"[_\-. /]")
# As in DRIVE's 01_manual2 and CHASE's Image_01L_2ndHO.
_SECOND_ANNOTATOR = re.compile(r"[_\-. ](manual2|2nd[a-z_]*)$", re.IGNORECASE)


class SortedMasks(NamedTuple):
    """One folder's masks.

    Attributes:
      whole: Masks of all classes, under names that `folders.pair` can match.
      per_class: For an image's name, each class's name and its mask.
      second_opinions: A second annotator's masks, which are not used.
    """

    whole: Dict[str, Path]
    per_class: Dict[str, List[Tuple[str, Path]]]
    second_opinions: List[Path]


def sort(
    image_paths: Mapping[str, Path],
    mask_paths: Mapping[str, Path],
    class_names: Sequence[str],
    findings: Findings,
) -> SortedMasks:
    """Sorts masks by what their names say.

    The mask of the class 'weed' in the image 'a' may be weed/a, a/weed, a_weed or weed_a, and any
    of these may end in a suffix such as '_mask'. A name that fits an image as it is comes first.

    Args:
      image_paths: By sample name.
      mask_paths: By sample name.
      class_names: In any order.
      findings: Takes a problem for a name with several meanings, and a note of a loose pairing.
    """
    image_by_spelling = {
        spelling.lower(): name
        for name, path in image_paths.items()
        for spelling in (name + path.suffix, name)
    }
    class_by_spelling = {_spelling(name): name for name in class_names}
    whole, unmatched = {}, {}
    per_class = collections.defaultdict(list)
    for name, path in mask_paths.items():
        if (
            name.lower() in image_by_spelling
            or folders.without_mask_suffix(name) in image_by_spelling
        ):
            whole[name] = path
            continue
        meanings = sorted(set(_meanings(name, image_by_spelling, class_by_spelling)))
        if len(meanings) > 1:
            choices = " or ".join(f"'{class_}' in {image}" for image, class_ in meanings)
            findings.problems.append(
                f"{path} could be the mask of {choices}. Put it in a folder named for its class."
            )
        elif meanings:
            per_class[meanings[0][0]].append((meanings[0][1], path))
        else:
            unmatched[name] = path
    if unmatched and not whole and not per_class:
        firsts = {name: unmatched[name] for name in unmatched if not _SECOND_ANNOTATOR.search(name)}
        image_by_mask = _match_without_endings(list(image_paths), list(firsts or unmatched))
        if image_by_mask:
            seconds = [path for name, path in unmatched.items() if name not in image_by_mask]
            renamed = {image: unmatched[name] for name, image in image_by_mask.items()}
            image, mask = next(iter(renamed.items()))
            findings.notes.append(
                f"Masks and images are paired by how their names start, as {mask} is with "
                f"{image_paths[image].name}."
            )
            return SortedMasks(renamed, {}, seconds)
    # Beside a_face.png, a_mask.png shows the class 'mask', if there is one.
    for name in list(whole) if per_class else ():
        for image, class_name in set(_meanings(name, image_by_spelling, class_by_spelling)):
            if name in whole and name.lower() not in image_by_spelling:
                per_class[image].append((class_name, whole.pop(name)))
    return SortedMasks({**whole, **unmatched}, dict(per_class), [])


def _spelling(class_name: str) -> str:
    """Makes 'Traffic light' and 'traffic_light' alike."""
    return _SEPARATOR.sub("_", class_name.lower())


def _meanings(
    name: str, image_by_spelling: Mapping[str, str], class_by_spelling: Mapping[str, str]
) -> Iterable[Tuple[str, str]]:
    """Yields each (image, class) that a mask's name can be cut into."""
    for text in {name.lower(), folders.without_mask_suffix(name)}:
        for separator in _SEPARATOR.finditer(text):
            start, end = text[: separator.start()], text[separator.end() :]
            for image, class_ in ((start, end), (end, start)):
                image_name = image_by_spelling.get(image) or image_by_spelling.get(
                    folders.without_mask_suffix(image)
                )
                class_name = class_by_spelling.get(_spelling(class_)) or class_by_spelling.get(
                    _spelling(folders.without_mask_suffix(class_))
                )
                if image_name and class_name:
                    yield image_name, class_name


def _shared_endings(names: Sequence[str]) -> List[str]:
    """Returns the endings that all names have, such as '_manual1', shortest first and from ''."""
    shared = os.path.commonprefix([name.rpartition("/")[2][::-1] for name in names])[::-1]
    endings = [shared[separator.start() :] for separator in _SEPARATOR.finditer(shared)]
    # A number tells frames apart, even where the few that are labelled happen to share it.
    return ["", *(ending for ending in endings[::-1] if re.match(".[0-9]*[a-zA-Z]", ending))]


def _match_without_endings(
    image_names: Sequence[str], mask_names: Sequence[str]
) -> Optional[Dict[str, str]]:
    """Pairs names like 21_training and 21_manual1, if that gives every mask its own image."""
    for image_ending in _shared_endings(image_names):
        image_by_start = {name[: len(name) - len(image_ending)]: name for name in image_names}
        for mask_ending in _shared_endings(mask_names):
            starts = {name: name[: len(name) - len(mask_ending)] for name in mask_names}
            if all(start in image_by_start for start in starts.values()):
                return {name: image_by_start[start] for name, start in starts.items()}
    return None
