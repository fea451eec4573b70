"""How a job talks while it runs: notes, warnings and progress. The command line decides how they look."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from distclass.errors import DistclassWarning

Advance = Callable[[int], None]
ProgressDisplay = Callable[[str, int | None], AbstractContextManager[Advance]]

log = logging.getLogger("distclass")
_displays: list[ProgressDisplay] = []


def note(text: str) -> None:
    log.info("%s", text)


def warn(text: str) -> None:
    warnings.warn(text, DistclassWarning, stacklevel=2)


def progress(description: str, total: int | None) -> AbstractContextManager[Advance]:
    """A step of `total` units (None: not known). Call the yielded function with the units just done."""
    return _displays[-1](description, total) if _displays else nullcontext(lambda _units: None)


@contextmanager
def showing_progress(display: ProgressDisplay) -> Iterator[None]:
    _displays.append(display)
    try:
        yield
    finally:
        _displays.remove(display)
