"""Terminal output: messages, tables and progress bars. Users' text is never read as markup."""

import collections
import logging
import os
import re
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import IO, Any, Deque, Dict, Optional, Sequence

import rich.console
import rich.progress
import rich.segment
import rich.table
import rich.text

from naive_student.base import errors
from naive_student.input_fns.findings import Findings

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
PROGRESS_SECONDS = "NAIVE_STUDENT_PROGRESS_SECONDS"  # Between lines, where there is no terminal.
_UNLIMITED_WIDTH = 1_000_000
_WARNINGS_KEPT = 1000


def printable(text: str) -> str:
    """Escapes control characters, with which a file's name could drive the terminal."""
    return _CONTROL_CHARACTER.sub(
        lambda match: f"\\x{ord(match[0]):02x}", errors.without_passwords(text)
    )


def duration(seconds: float) -> str:
    """Formats a time in seconds, minutes or hours."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def percent(fraction: Optional[float]) -> str:
    """Formats a fraction in percent, without the sign. An undefined one is a dash."""
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def counted(count: int, noun: str) -> str:
    """Returns '1 worker' or '2 workers'."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def shell_command(words: Sequence[str], from_anywhere: bool = False) -> str:
    """Quotes a command so that it can be pasted into a shell.

    Args:
      words: The program and its flags. A program of this environment that is not on PATH gets its
        path.
      from_anywhere: Whether that path must be absolute.
    """

    def quoted(word: str) -> str:
        flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        if "'" in value and not set(value) & set('"$`\\!'):
            return f'{flag}{equals}"{value}"'
        return flag + equals + shlex.quote(value)

    program, installed = words[0], Path(sys.executable).with_name(words[0])
    if installed.exists() and not shutil.which(program):
        is_near = Path.cwd() in installed.parent.parents and not from_anywhere
        program = str(installed.relative_to(Path.cwd()) if is_near else installed)
    return " ".join(quoted(word) for word in [program, *words[1:]])


class Reporter:
    """Hears how some work goes. This one only logs its messages.

    Attributes:
      interrupted: Set by a signal, for the work to act on at a safe point.
    """

    interrupted = False

    def say(self, text: str) -> None:
        """Takes a message."""
        logging.info("%s", text)

    def warn(self, text: str) -> None:
        """Takes a warning."""
        logging.warning("%s", text)

    def progress(self, activity: str, done: int, total: int) -> None:
        """Takes how far an activity is."""

    def heartbeat(self) -> None:
        """Takes a sign of life."""

    def safe_point(self) -> None:
        """Gives a sign of life where stopping loses nothing, and stops if a signal has come."""
        if self.interrupted:
            raise errors.Interrupted
        self.heartbeat()


class Console(Reporter):
    """Shows progress as a bar on a terminal, and as an occasional plain line elsewhere.

    Attributes:
      warnings: The latest ones, for a caller that keeps them.
    """

    def __init__(self, stream: IO[str]) -> None:
        self._rich = rich.console.Console(
            file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self.warnings: Deque[str] = collections.deque(maxlen=_WARNINGS_KEPT)
        self._bar: Optional[rich.progress.Progress] = None
        self._activity: Optional[str] = None
        self._started_at, self._done_at_start = 0.0, 0
        self._last_line_at = 0.0

    def say(self, text: str = "", style: str = "") -> None:
        """Prints a message, in one of rich's styles such as 'dim'."""
        self._rich.print(rich.text.Text(printable(text), style))

    def warn(self, text: str) -> None:
        """Prints a warning."""
        self.warnings.append(printable(text))
        self.say(f"Warning: {text}", "yellow")

    def show(self, findings: Findings) -> None:
        """Prints the notes about some data, and then the warnings."""
        self.end_progress()
        for note in findings.notes:
            self.say(f"Note: {note}")
        for warning in findings.warnings:
            self.warn(warning)

    def table(
        self, header: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int = 1
    ) -> None:
        """Prints a table whose cells are never wrapped or cut short.

        Args:
          header: The columns' titles.
          rows: The cells.
          text_columns: How many columns, from the left, hold text. The rest are aligned as numbers.
        """
        table = rich.table.Table(box=None, padding=(0, 0, 0, 2))
        for index, title in enumerate(header):
            table.add_column(printable(title), justify="left" if index < text_columns else "right")
        for row in rows:
            table.add_row(*(printable(str(cell)) for cell in row))
        segments = self._rich.render(table, self._rich.options.update_width(_UNLIMITED_WIDTH))
        self._rich.print(rich.segment.Segments(segments))

    def progress(self, activity: str, done: int, total: int) -> None:
        """Shows how far an activity is, with the time that is left.

        What follows a comma names a part of it, and the time is for all parts together.
        """
        now, whole = time.monotonic(), activity.partition(", ")[0]
        if whole != self._activity or done < self._done_at_start:
            self.end_progress()
            self._activity, self._done_at_start = whole, done
            self._started_at = self._last_line_at = now
        state = f"{done}/{total}"
        if done > self._done_at_start:
            seconds_each = (now - self._started_at) / (done - self._done_at_start)
            state += f", {duration(seconds_each * (total - done))} left"
        if done >= total:
            self.end_progress()
        elif self._rich.is_terminal and not self._rich.is_dumb_terminal:
            self._bar = self._bar or self._start_bar(activity)
            shown: Dict[str, Any] = {"description": printable(activity), "state": state}
            self._bar.update(self._bar.task_ids[0], completed=done, total=total, **shown)
        elif now - self._last_line_at >= float(os.environ.get(PROGRESS_SECONDS, 15)):
            self._last_line_at = now
            self.say(f"{activity}: {state}")

    def end_progress(self) -> None:
        """Removes any bar."""
        if self._bar is not None:
            self._bar.stop()
        self._bar = self._activity = None

    def _start_bar(self, activity: str) -> rich.progress.Progress:
        bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.fields[state]}"),
            console=self._rich,
            transient=True,
            refresh_per_second=2,
        )
        bar.add_task(printable(activity), state="")
        bar.start()
        return bar
