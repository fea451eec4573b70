"""A worker's decoding processes, which together stay within a share of its memory.

They are started on demand, lent to one task at a time, and stopped with their job. Dask does not count them.
"""

import atexit
import math
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from distclass.errors import DistclassError
from distclass.images.children import Decoder, Order

PROCESS_BYTES = 208 * 2**20  # of a decoder with its libraries, and no picture
_SHARE = 0.7  # of a worker's limit; the tasks that wait for decoders hold little
LEAST_ALLOWANCE = 48 * 2**20  # for a file
_REMEMBERED_JOBS = 256


@dataclass(frozen=True)
class Room:
    """What one worker offers its decoders."""

    limit: int  # the worker's memory
    threads: int
    process: int = PROCESS_BYTES  # with any networks

    @property
    def share(self) -> int:
        return int(_SHARE * self.limit)

    @property
    def most(self) -> int:
        """The bytes for a file that has the worker to itself."""
        return self.share - self.process

    @property
    def usual(self) -> int:
        """The bytes for a file while every thread has a decoder, or as many as there is room for."""
        return min(self.most, max(LEAST_ALLOWANCE, self.share // self.threads - self.process))

    def refusal(self, needed: int, what: str = "The image") -> str:
        size = math.ceil((needed + self.process) / 1e6)
        return (
            f"{what} needs at least {size:,} MB of memory to decode, and a worker of {self.limit / 1e6:,.0f} MB has "
            f"{self.share // 10**6:,} MB for that. Use --memory-limit {int(size / _SHARE) + 1}MB or more."
        )


@dataclass(eq=False)
class _Entry:
    job: str
    decoder: Decoder
    size: int = 0  # the bytes promised to it while it is lent, and those that it holds when it is not


_changed = threading.Condition()
_entries: list[_Entry] = []
_waiting: deque[object] = deque()  # in turn, or small files would keep a large one waiting for ever
_ended: deque[str] = deque(maxlen=_REMEMBERED_JOBS)  # tasks outlive a failed job, and must start nothing


@contextmanager
def borrowed_decoder(job: str, order: Order, room: Room, needed: int) -> Iterator[Decoder]:
    """Wait until there is room for a decoder and `needed` bytes more. Borrow only one at a time."""
    with _changed:
        _await_room(job, room.most - needed)
        entry = _lend(job, order, room, needed)
    try:
        yield entry.decoder
    except BaseException:
        entry.decoder.stop()  # it may be halfway through a request
        raise
    finally:
        with _changed:
            entry.decoder.busy, entry.size = False, entry.decoder.resident_bytes()
            if job in _ended:
                _retire(entry)
            _changed.notify_all()


def _await_room(job: str, spare: int) -> None:
    def is_due() -> bool:
        return _waiting[0] is turn and sum(each.size for each in _entries if each.decoder.busy) <= max(
            0, spare
        )

    _waiting.append(turn := object())
    try:
        _changed.wait_for(lambda: job in _ended or is_due())
    finally:
        _waiting.remove(turn)
        _changed.notify_all()
    if job in _ended:
        raise DistclassError("The job has ended.")


def _lend(job: str, order: Order, room: Room, needed: int) -> _Entry:
    idle = [each for each in _entries if not each.decoder.busy]
    fitting = (each for each in idle if (each.job, each.decoder.order) == (job, order))
    if (entry := next(fitting, None)) is None:
        _entries.append(entry := _Entry(job, Decoder(order)))
    entry.decoder.busy, entry.size = True, room.process + needed
    for other in idle:
        if other is not entry and sum(each.size for each in _entries) > room.share:
            _retire(other)
    return entry


def _retire(entry: _Entry) -> None:
    _entries.remove(entry)
    entry.decoder.stop()


def dismiss_decoders(job: str) -> None:
    with _changed:
        _ended.append(job)
        for entry in [each for each in _entries if each.job == job]:
            entry.decoder.dismiss()
            if not entry.decoder.busy:
                _retire(entry)
        _changed.notify_all()


@atexit.register
def _dismiss_all() -> None:
    for job in {entry.job for entry in _entries}:
        dismiss_decoders(job)
