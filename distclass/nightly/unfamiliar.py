"""Counts a run's new rows that are unfamiliar, for causes that nobody has accepted."""

from collections import Counter

from distclass.model.domain import SEPARATOR, SHIFTS, UNSEEN
from distclass.model.fused import Model
from distclass.nightly.changes import Compared
from distclass.nightly.record import Record
from distclass.store.formats import Json

_MOST_CAUSES = 1000
_STRAY = 0.1  # of the commonest cause's rows. A cause of fewer is not what was accepted with it


def new_unfamiliar(model: Model, compared: Compared, shifts: Counter[str], rows: int) -> Json:
    """Give the offending `rows` and their `causes`, with the `accepted` causes and the `shifts` for the next run.

    `shifts` is of all `rows`, as `Domain.judge` counts them.
    """
    last = compared.previous.record if compared.previous else None
    is_same_model = last is not None and last.model_id == model.model_id
    accepted, causes, offending = _accepted(last if is_same_model else None), Counter[str](), 0
    for reason, count in compared.reasons.items():
        own = set(reason.split(SEPARATOR)) - accepted
        causes.update(dict.fromkeys(own, count))
        offending += count * bool(own)
    new, watched = compared.changes.added + compared.changes.replaced, model.domain.usual_shares
    before = last.new_unfamiliar["shifts"] if last and last.new_unfamiliar else {}
    # Of another model's counts, only those of gaps mean the same.
    before = {name: count for name, count in before.items() if is_same_model or SHIFTS[0] in name}
    # The new rows have at least what was not there before, and what the other rows have no room for.
    least = {name: min(new, shifts[name] - min(before.get(name, rows), rows - new)) for name in watched}
    for cause, count in model.domain.excess(least, new).items():
        if cause not in accepted:
            causes[cause], offending = count, max(offending, count)
    return {
        "rows": offending,
        "causes": dict(causes.most_common(_MOST_CAUSES)),
        "accepted": sorted(accepted),
        "shifts": {name: shifts[name] for name in watched},
    }


def _accepted(last: Record | None) -> set[str]:
    """Add the causes that held the published run back to those that were accepted before it."""
    if not (last and (found := last.new_unfamiliar)):
        return set()
    causes = found["causes"] if last.gates["max_unfamiliar"].tripped else {}
    least = _STRAY * max(causes.values(), default=0)
    return {
        *found["accepted"],
        *(cause for cause, count in causes.items() if UNSEEN in cause or count > least),
    }
