"""Tells a rolling window, whose oldest rows leave as new ones arrive, from data that was lost."""

import posixpath
from collections.abc import Iterable
from itertools import accumulate

from distclass.nightly.changes import Compared
from distclass.nightly.output import JobOutput
from distclass.nightly.record import Changes, Record

_WEEK, _MOST_RUNS, _FEWEST_NIGHTS = 7, 62, 4
_LEAST_TURNOVER = 0.25  # rows removed for each one added, which tidying an archive does not reach
_MOST_NIGHTS = 1.5  # the net loss that a window may have, in its largest night


def deliveries_in(parts: Iterable[str]) -> list[str]:
    """Name the folders, or else the files, that a table's parts make up, if they could be a window's days."""
    names = sorted({posixpath.dirname(part) or part for part in parts})
    return names if len(names) <= _MOST_RUNS else []


def is_rolling(output: JobOutput, compared: Compared, deliveries: list[str]) -> bool:
    """Tell whether the data is known to be a window, and has shrunk by little more than one night's rows.

    It is known to be one if its last runs removed rows too, or if just the rows of the last few runs are left. In its
    first week, when the size of a night is unknown, it is enough that as many `deliveries` came as went.
    """
    tonight = compared.changes
    kept = tonight.changed + tonight.unchanged
    if not (compared.previous and tonight.added and tonight.removed and kept):
        return False
    nights = _nights(output, compared.previous.record)
    before, now = set(compared.previous.record.deliveries), set(deliveries)
    has_rotated = len(before) == len(now) > len(before & now) >= _FEWEST_NIGHTS
    if has_rotated and len(nights) < _WEEK and tonight.removed <= kept:
        return True
    added, removed = [each.added for each in nights], [each.removed for each in nights]
    has_rolled = any(removed[:1]) and sum(removed[:_WEEK]) > _LEAST_TURNOVER * sum(added[:_WEEK])
    begins_to_roll = kept in list(accumulate(added))[_FEWEST_NIGHTS - 1 :]
    largest = max(tonight.added, *added, *removed, 0)
    return (has_rolled or begins_to_roll) and tonight.removed - tonight.added <= _MOST_NIGHTS * largest


def _nights(output: JobOutput, record: Record | None) -> list[Changes]:
    """List what the published runs added and removed, newest first. The first run brought no one night's rows."""
    found = []
    for _ in range(_MOST_RUNS):
        if not (record and record.counts and record.previous):
            break
        found.append(record.counts.changes)
        record = Record.read(output.run(record.previous["run_id"]))
    return [each for each in found if each.added or each.removed]
