"""Counts a run's new rows that are unfamiliar, for causes that nobody has accepted."""

from collections import Counter

from distclass.model.domain import SEPARATOR, UNSEEN
from distclass.model.fused import Model
from distclass.nightly.changes import Compared
from distclass.nightly.record import Record
from distclass.store.formats import Json

_MOST_CAUSES = 1000
_STRAY = 0.1  # of the unfamiliar rows. A cause of fewer is not what was accepted with them


def new_unfamiliar(model: Model, compared: Compared, gaps: Counter[str], rows: int) -> Json:
    """Give the offending `rows` and their `causes`, with the `accepted` causes and the `gaps` for the next run.

    `gaps` is of all `rows`, as `Domain.count_gaps` gives it.
    """
    last = compared.previous.record if compared.previous else None
    last = last if last and last.new_unfamiliar and last.model_id == model.model_id else None
    accepted, causes, offending = _accepted(last), Counter[str](), 0
    for reason, count in compared.reasons.items():
        own = set(reason.split(SEPARATOR)) - accepted
        causes.update(dict.fromkeys(own, count))
        offending += count * bool(own)
    # The new rows have at least the gaps that were not there before, and those that the others have no room for.
    new = compared.changes.added + compared.changes.replaced
    before = Counter(last.new_unfamiliar["gaps"]) if last and last.new_unfamiliar else gaps
    least = Counter({name: min(new, count - min(before[name], rows - new)) for name, count in gaps.items()})
    for cause, count in model.domain.excess_gaps(+least, new).items():
        if cause not in accepted:
            causes[cause], offending = count, max(offending, count)
    return {
        "rows": offending,
        "causes": dict(causes.most_common(_MOST_CAUSES)),
        "accepted": sorted(accepted),
        "gaps": dict(gaps),
    }


def _accepted(last: Record | None) -> set[str]:
    """Add the causes that held the published run back to those that were accepted before it."""
    if not (last and (found := last.new_unfamiliar)):
        return set()
    causes = found["causes"] if last.gates["max_unfamiliar"].tripped else {}
    own = [cause for cause, count in causes.items() if UNSEEN in cause or count > _STRAY * found["rows"]]
    return {*found["accepted"], *own}
