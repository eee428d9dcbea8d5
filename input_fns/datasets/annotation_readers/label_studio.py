"""To be written."""

from pathlib import Path

LAYOUT = ""


def detect(root: Path) -> bool:
    return False
