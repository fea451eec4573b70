"""A run's report.html: what is new since the last run, for someone who has a minute."""

from typing import Any

from distclass.report.page import render

_TRANSITIONS_LISTED = 30


def nightly_page(record: dict[str, Any], earlier: dict[str, int] | None) -> bytes:
    """Render a run's run.json. `earlier` has the rows by class of the run that it is compared with."""
    counts = record["counts"]
    return render(
        "nightly.html",
        run=record,
        counts=counts,
        shares=_class_shares(counts["predicted"], earlier),
        new_shares=record["new_shares"],
        transitions=counts["transitions"][:_TRANSITIONS_LISTED],
    )


def _class_shares(now: dict[str, int], before: dict[str, int] | None) -> list[dict[str, Any]]:
    """List each class's share of the predicted rows, also a class that only the last run's model had."""
    classes = []
    for name in {**now, **(before or {})}:
        share, earlier = _share(now, name), None if before is None else _share(before, name)
        points = None if earlier is None else 100 * (share - earlier)
        classes.append(
            {"name": name, "rows": now.get(name, 0), "share": share, "earlier": earlier, "points": points}
        )
    return classes


def _share(rows: dict[str, int], name: str) -> float:
    return rows.get(name, 0) / max(1, sum(rows.values()))
