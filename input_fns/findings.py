"""Collects the errors and warnings about a data set, so that the user sees all of them at once."""

import contextlib
from typing import Callable, Iterator, List

from naive_student.base import errors

_MAX_LISTED = 200

# Called with a description of the work, how many items are done, and how many there are.
Progress = Callable[[str, int, int], None]


class Findings:
    """Messages about a data set.

    Attributes:
      progress: Hears how far the reading is.
      problems: Files that cannot be read as they are.
      training_blockers: Reasons why data that reads well cannot be trained on.
      warnings: What a user should know, but may accept.
      notes: Choices that were made automatically, such as which images are held out.
    """

    def __init__(self, progress: Progress = lambda description, done, total: None) -> None:
        self.progress = progress
        self.problems: List[str] = []
        self.training_blockers: List[str] = []
        self.warnings: List[str] = []
        self.notes: List[str] = []

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Records an InputError as a problem, and goes on after the block."""
        try:
            yield
        except errors.InputError as error:
            self.problems.append(error.text)

    def raise_problems(self) -> None:
        """Raises one InputError that lists the problems, if there are any."""
        raise_all(self.problems)


def raise_all(messages: List[str]) -> None:
    """Raises one InputError that lists the distinct messages, if there are any."""
    messages = list(dict.fromkeys(messages))
    if len(messages) == 1:
        raise errors.InputError(messages[0])
    if messages:
        lines = [f"The data has {len(messages)} problems:"]
        lines += [f"- {message}" for message in messages[:_MAX_LISTED]]
        if len(messages) > _MAX_LISTED:
            lines.append(f"- and {len(messages) - _MAX_LISTED} more, which `check --json` lists.")
        raise errors.InputError("\n".join(lines))
