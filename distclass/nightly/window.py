"""Tells a rolling window, whose oldest rows leave as new ones arrive, from data that was lost."""

from itertools import accumulate

from distclass.nightly.changes import Compared
from distclass.nightly.output import JobOutput
from distclass.nightly.record import Changes, Record

_WEEK, _MOST_RUNS = 7, 62
_SPREADS = 10  # how far a night may lie outside the sizes that were seen, in their range
_LEAST_TURNOVER = 0.1  # rows removed for each one added, which tidying an archive does not reach
_MOST_AT_FIRST = 0.4  # of the rows, which one night may take while its usual size is unknown


def is_rolling(output: JobOutput, compared: Compared) -> bool:
    """Tell whether new rows came, the oldest left, and the sizes of the nights explain the difference.

    The rows that left are the oldest if exactly those of the last few runs remain, or if they lay at one end of
    the data and the new ones lie at the other. A job that removes rows all the time may do so in any order.
    """
    tonight = compared.changes
    kept = tonight.changed + tonight.unchanged
    if not (compared.previous and tonight.added and tonight.removed and kept):
        return False
    nights = _nights(output, compared.previous.record)
    sizes = [tonight.added, *filter(None, (size for each in nights for size in (each.added, each.removed)))]
    net, spread, week = tonight.removed - tonight.added, max(sizes) - min(sizes), nights[:_WEEK]
    if kept in accumulate(each.added for each in nights):
        return net <= _SPREADS * spread
    is_modest = len(week) < _WEEK and tonight.removed < _MOST_AT_FIRST * (tonight.removed + kept)
    if not nights or not nights[0].removed:
        return compared.has_slid and is_modest and not nights
    if compared.has_slid:
        return is_modest or net <= _SPREADS * spread
    turnover = sum(each.removed for each in week) / max(1, sum(each.added for each in week))
    return turnover > _LEAST_TURNOVER and 0 < net <= spread


def _nights(output: JobOutput, record: Record | None) -> list[Changes]:
    """List what the published runs added and removed, newest first. The first run brought no one night's rows."""
    found = []
    for _ in range(_MOST_RUNS):
        if not (record and record.counts and record.previous):
            break
        found.append(record.counts.changes)
        record = Record.read(output.run(record.previous["run_id"]))
    return [each for each in found if each.added or each.removed]
