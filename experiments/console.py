"""What the user sees: bars on a terminal, plain lines elsewhere. Nothing is read as markup."""

import re
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import IO, Optional, Sequence

import rich.console
import rich.progress
import rich.text

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_SECONDS_BETWEEN_LINES = 15


def printable(text: str) -> str:
    """Escapes control characters, with which a file's name could drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(byte_count: float) -> str:
    return (
        f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{max(byte_count / 1e6, 1):.0f} MB"
    )


def percent(fraction: Optional[float]) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def as_typed(words: Sequence[str], from_anywhere: bool = False) -> str:
    """Joins a command for a shell. One of our programs that is not on PATH gets its path."""

    def quoted(word: str) -> str:
        flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        if "'" in value and not set(value) & set('"$`\\!'):
            return f'{flag}{equals}"{value}"'
        return flag + equals + shlex.quote(value)

    program, ours = words[0], Path(sys.executable).with_name(words[0])
    if ours.exists() and not shutil.which(program):
        is_near = Path.cwd() in ours.parent.parents and not from_anywhere
        program = str(ours.relative_to(Path.cwd()) if is_near else ours)
    return " ".join(quoted(word) for word in [program, *words[1:]])


class Console:
    def __init__(self, stream: IO[str]) -> None:
        self._rich = rich.console.Console(
            file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self._bar: Optional[rich.progress.Progress] = None
        self._what: Optional[str] = None
        self._first = (0.0, 0)  # When the current job first reported, and how far it was.
        self._last_line = 0.0

    def say(self, text: str = "", style: Optional[str] = None) -> None:
        self._rich.print(rich.text.Text(printable(text), style or ""))

    def warn(self, text: str) -> None:
        self.say(f"Warning: {text}", "yellow")

    def table(
        self, header: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int = 1
    ) -> None:
        """Prints aligned columns that are never cut short. All but the first few are numbers."""
        cells = [[printable(str(cell)) for cell in row] for row in [header, *rows]]
        widths = [max(rich.text.Text(cell).cell_len for cell in column) for column in zip(*cells)]
        for number, row in enumerate(cells):
            gaps = [
                " " * (width - rich.text.Text(cell).cell_len) for cell, width in zip(row, widths)
            ]
            padded = [
                cell + gap if place < text_columns else gap + cell
                for place, (cell, gap) in enumerate(zip(row, gaps))
            ]
            self.say("  " + "  ".join(padded).rstrip(), None if number else "bold")

    def progress(self, what: str, done: int, total: int) -> None:
        now = time.monotonic()
        if what != self._what or done < self._first[1]:
            self.end_progress()
            self._what, self._first, self._last_line = what, (now, done), now
        started, done_then = self._first
        left = (
            f", {duration((now - started) * (total - done) / (done - done_then))} left"
            if done > done_then
            else ""
        )
        if done >= total:
            self.end_progress()
        elif self._rich.is_terminal and not self._rich.is_dumb_terminal:
            if self._bar is None:
                text = rich.progress.TextColumn
                columns = (
                    text("{task.description}", markup=False),
                    rich.progress.BarColumn(),
                    text("{task.fields[state]}"),
                )
                self._bar = rich.progress.Progress(
                    *columns, console=self._rich, transient=True, refresh_per_second=2
                )
                self._bar.add_task(printable(what), state="")
                self._bar.start()
            self._bar.update(
                self._bar.task_ids[0], completed=done, total=total, state=f"{done}/{total}{left}"
            )
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            self.say(f"{what}: {done}/{total}{left}")

    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar = self._what = None
