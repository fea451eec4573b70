"""Notes, warnings and progress on stderr: bars on a terminal, plain lines in a log."""

import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distclass.errors import DistclassWarning
from distclass.messages import Advance, log, showing_progress

_SECONDS_BETWEEN_LINES = 15


def printable(text: str) -> str:
    """Labels and file names are the user's text: none of it may steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@contextmanager
def displaying(debug: bool) -> Iterator[None]:
    said: set[str] = set()

    def show_warning(message: Any, category: type[Warning], *_where: Any, **_how: Any) -> None:
        if (debug or issubclass(category, DistclassWarning)) and str(message) not in said:
            said.add(str(message))
            _say(f"Warning: {message}")

    handler, level = _Notes(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(), showing_progress(_bar if sys.stderr.isatty() else _lines):
            warnings.simplefilter("always", DistclassWarning)
            warnings.showwarning = show_warning
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)  # while a bar is shown, rich puts this above it


def _percent(done: float, total: float) -> str:
    """Rounded down, so that 100% means finished."""
    return f"{int(100 * done // total)}%"


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console

    amount = progress.TaskProgressColumn() if total else progress.TextColumn("{task.completed:,.0f}")
    columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn(), amount
    with progress.Progress(
        *columns, progress.TimeElapsedColumn(), console=Console(stderr=True), redirect_stdout=False
    ) as bars:
        task = bars.add_task(description, total=total)
        yield lambda units: bars.advance(task, units)
        bars.update(task, total=bars.tasks[0].completed)


@contextmanager
def _lines(description: str, total: int | None) -> Iterator[Advance]:
    started = last_line = time.monotonic()
    done = 0

    def advance(units: int) -> None:
        nonlocal done, last_line
        done += units
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            _say(f"{description}: {_percent(done, total)}" if total else f"{description}: {done:,}")

    yield advance
    _say(f"{description}: done in {time.monotonic() - started:.1f} s")
