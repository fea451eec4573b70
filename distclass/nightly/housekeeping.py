"""What follows a run: old runs, and the models and caches that only they named, are removed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distclass.errors import DistclassError
from distclass.messages import warn
from distclass.nightly.attempt import Attempt
from distclass.nightly.caches import prune_caches
from distclass.nightly.models import prune_models


@contextmanager
def as_housekeeping(attempt: Attempt) -> Iterator[None]:
    """The run's outcome is settled by now, and a failure here does not change it."""
    try:
        yield
    except (OSError, DistclassError) as error:
        warn(f"{attempt.output.root!r} could not be tidied, and the next run will try again: {error}")


def prune(attempt: Attempt, keep_runs: int, earlier: str | None) -> None:
    """`earlier` was the published run when this one began, so a reader may still be in it."""
    output = attempt.output
    records, latest = output.records(), output.latest() or {}
    newest = {*list(records)[-keep_runs:], *_once_published(records)[-keep_runs:]}
    kept = {*newest, attempt.run_id, latest.get("run_id"), earlier}
    attempt.lease.require()
    for run_id in records.keys() - kept:
        output.remove_run(run_id)
    named = [latest, *(record for run_id, record in records.items() if run_id in kept)]
    prune_models(output, {str(record.get("model_id")) for record in named})
    prune_caches(output, {name for record in named for name in record.get("caches", ())})


def _once_published(records: dict[str, dict[str, Any]]) -> list[str]:
    """The runs to roll back to, in the order in which they were last published."""
    times = {
        run_id: (record.get("accepted") or [record.get("finished", "")])[-1]
        for run_id, record in records.items()
        if record.get("accepted") or record.get("held_back") is None
    }
    return sorted(times, key=times.__getitem__)
