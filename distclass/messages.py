"""How a job talks while it runs: notes, warnings and progress. The command line decides how they look."""

import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field

from distclass.errors import DistclassWarning, InputError

Advance = Callable[[int], None]
ProgressDisplay = Callable[[str, int | None], AbstractContextManager[Advance]]

log = logging.getLogger("distclass")
_displays: list[ProgressDisplay] = []
_quiet = ContextVar("quiet", default=False)
_subject = ContextVar("subject", default="")


@dataclass
class Journal:
    """What happened during a call, for its result, its report and its last message."""

    is_silent: bool = False  # whoever opened it says the warnings later
    warnings: list[str] = field(default_factory=list)
    published: dict[str, bool] = field(default_factory=dict)  # output -> whether it is surely in place


_journals: ContextVar[tuple[Journal, ...]] = ContextVar("journals", default=())  # outermost first


@contextmanager
def gathering(silent: bool = False) -> Iterator[Journal]:
    """Open a journal for this thread. Those that are open around it go on being written too."""
    journal = Journal(silent)
    before = _journals.set((*_journals.get(), journal))
    try:
        yield journal
    finally:
        _journals.reset(before)


@contextmanager
def unheard() -> Iterator[Journal]:
    """Enclose a task's work. Its warnings go to this journal alone, for the client to say, and notes nowhere."""
    journal = Journal(is_silent=True)
    before = _journals.set((journal,))
    try:
        with quietly():
            yield journal
    finally:
        _journals.reset(before)


def gathered_warnings(without: Iterable[str] = ()) -> list[str]:
    """List the warnings of the verb that is running, so far, less those that are about some targets."""
    others = tuple(map(_opening, without))
    return [text for each in _journals.get()[-1:] for text in each.warnings if not text.startswith(others)]


def _opening(target: str) -> str:
    return f"Target {target!r}: " * bool(target)


@contextmanager
def about(target: str) -> Iterator[None]:
    """Name one of --targets in the warnings, refusals and progress of this thread. A lone label's name is ""."""
    before = _subject.set(_opening(target) or _subject.get())
    try:
        yield
    except InputError as error:
        error.args = (_opening(target) + str(error),) if target else error.args
        raise
    finally:
        _subject.reset(before)


@contextmanager
def announcing(output: object) -> Iterator[None]:
    """Enclose the step that makes an output visible. An interrupt within it leaves the outcome unknown."""
    for journal in _journals.get():
        journal.published[str(output)] = False
    yield
    for journal in _journals.get():
        journal.published[str(output)] = True


WRAPPED = (
    "A wrapped model knows no training rows. It cannot tell which rows are unfamiliar or have drifted, "
    "nor whether it was trained on them."
)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def either(names: object) -> str:
    """Spell a class, or several that count as one."""
    return " or ".join(map(str, names)) if isinstance(names, list | tuple) else str(names)


def note(text: str) -> None:
    if not _quiet.get():
        log.info("%s", text)


def warn(text: str) -> None:
    """Say a warning once in a call, and write it into the open journals."""
    journals = _journals.get()
    if not any(text in journal.warnings for journal in journals):  # or it was said of all targets
        text = _subject.get() + text
    is_due = not any(journal.is_silent or text in journal.warnings for journal in journals)
    for journal in journals:
        if text not in journal.warnings:
            journal.warnings.append(text)
    if is_due:
        warnings.warn(text, DistclassWarning, stacklevel=2)


def progress(description: str | None, total: int | None) -> AbstractContextManager[Advance]:
    """A step of `total` units (None: not known). Call the yielded function with the units just done."""
    if description is None or not _displays or _quiet.get():
        return nullcontext(lambda _units: None)
    return _displays[-1](_subject.get() + description, total)


@contextmanager
def timed_progress(description: str, seconds: float) -> Iterator[None]:
    """Show the progress of a step by its projected time, since its tasks differ too much in length to be counted.

    From 60% on it slows, so that a step which overruns still moves, and never shows 100% before its end.
    """
    ended, started = threading.Event(), time.monotonic()

    def tick() -> None:
        shown = 0
        while not ended.wait(0.25):
            share = (time.monotonic() - started) / max(seconds, 1)
            due = int(1000 * (share if share < 0.6 else 1 - 0.16 / (share - 0.2)))
            advance(due - shown)
            shown = due

    with progress(description, 1000) as advance:
        (ticker := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            ticker.join()


@contextmanager
def quietly(quiet: bool = True) -> Iterator[None]:
    """No notes and no progress from this thread. Warnings still come."""
    before = _quiet.set(quiet or _quiet.get())
    try:
        yield
    finally:
        _quiet.reset(before)


@contextmanager
def showing_progress(display: ProgressDisplay) -> Iterator[None]:
    _displays.append(display)
    try:
        yield
    finally:
        _displays.remove(display)
