"""How a job talks while it runs: notes, warnings and progress. The command line decides how they look."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from distclass.errors import DistclassWarning

Advance = Callable[[int], None]
ProgressDisplay = Callable[[str, int | None], AbstractContextManager[Advance]]

log = logging.getLogger("distclass")
_displays: list[ProgressDisplay] = []
_quiet = ContextVar("quiet", default=False)


def note(text: str) -> None:
    if not _quiet.get():
        log.info("%s", text)


def warn(text: str) -> None:
    warnings.warn(text, DistclassWarning, stacklevel=2)


def progress(description: str | None, total: int | None) -> AbstractContextManager[Advance]:
    """A step of `total` units (None: not known). Call the yielded function with the units just done."""
    if description is None or not _displays or _quiet.get():
        return nullcontext(lambda _units: None)
    return _displays[-1](description, total)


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
