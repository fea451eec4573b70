"""Runs a verb for a command: messages and progress to stderr, the result to stdout, errors to an exit status."""

import gc
import json
import logging
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

import distclass
from distclass.cli import summaries
from distclass.errors import DistclassError, DistclassWarning
from distclass.messages import Advance, Journal, gathering, log, showing_progress
from distclass.store.urls import unsigned_text

Summary = Callable[[summaries.Result], Iterator[str]]
_SECONDS_BETWEEN_LINES = 15
_NEW_OBJECTS_A_COLLECTION = (
    50_000  # at Python's 700, collecting during the imports is an eighth of a small job
)


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds like Ctrl-C so that nothing half-written stays."""


def execute(verb: str, summary: Summary, given: dict[str, Any]) -> None:
    as_json, quiet = given.pop("as_json"), given["quiet"]
    debug = given.pop("debug") or click.get_current_context().find_root().params["debug"]
    journal = Journal()
    gc.set_threshold(_NEW_OBJECTS_A_COLLECTION)
    try:
        with gathering() as journal, _terminable(), displaying(debug):
            result = getattr(distclass, verb)(**given)
        if as_json:
            click.echo(json.dumps(result, allow_nan=False))
    except BaseException as error:
        if debug:
            traceback.print_exc()
        message, status = _explained(error, journal)
        result = getattr(error, "result", None) if isinstance(error, DistclassError) else None
        report_failure(message, status, as_json, result)
        raise click.exceptions.Exit(status) from error
    if not as_json and not quiet:
        click.echo("\n".join(map(printable, (summaries.plan if result.get("dry_run") else summary)(result))))


def _explained(error: BaseException, journal: Journal) -> tuple[str, int]:
    """Give an error's message and exit status."""
    if isinstance(error, DistclassError):
        return str(error), error.exit_status
    if isinstance(error, KeyboardInterrupt):
        return f"Interrupted. {_outcome(journal)}", 143 if isinstance(error, _Terminated) else 130
    hint = "" if isinstance(error, OSError | MemoryError) else " (--debug shows where)"
    return f"{type(error).__name__}: {error}{hint}", 1


def _outcome(journal: Journal) -> str:
    said = [
        f"{output} {'was' if is_sure else 'may have been'} published."
        for output, is_sure in journal.published.items()
    ]
    return " ".join(said) or "Nothing was published."


def report_failure(message: str, status: int, as_json: bool, result: dict[str, Any] | None = None) -> None:
    """Write a failure to stderr as one line. With --json, stdout gets it too, added to any result."""
    message = unsigned_text(" ".join(message.splitlines()))
    click.echo(f"Error: {printable(message)}", err=True)
    if as_json:
        click.echo(json.dumps({**(result or {}), "error": message, "exit_status": status}, allow_nan=False))


@contextmanager
def _terminable() -> Iterator[None]:
    def terminate(_signal: int, _frame: Any) -> None:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def printable(text: str) -> str:
    """Labels and file names are the user's text: none of it may steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


@contextmanager
def displaying(debug: bool) -> Iterator[None]:
    def show_warning(message: Any, category: type[Warning], *_where: Any, **_how: Any) -> None:
        if debug or issubclass(category, DistclassWarning):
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
