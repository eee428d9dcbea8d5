"""Tells from their names which classes would be confused in a mirror, as left and right hands."""

import re
from typing import List, Sequence

_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def sided_classes(class_names: Sequence[str]) -> List[str]:
    """Returns the names that have the word 'left' or 'right', or that pair up by a side.

    'leftarm' and 'l_eye' count only beside 'rightarm' and 'r_eye', unlike 'turn left'.
    """
    words = [tuple(_words(name)) for name in class_names]
    all_words = set(words)

    def is_sided(name: Sequence[str]) -> bool:
        mirrored = tuple(map(_mirrored, name))
        has_counterpart = mirrored != name and mirrored in all_words
        return (
            "left" in name or "right" in name or (has_counterpart and name not in [("l",), ("r",)])
        )

    return [name for name, parts in zip(class_names, words) if is_sided(parts)]


def _words(name: str) -> List[str]:
    """Splits 'upperArm_L2' into upper, arm, l and 2."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _mirrored(word: str) -> str:
    return re.sub("left|right|^[lr]$", lambda side: _OTHER_SIDE[side.group()], word)
