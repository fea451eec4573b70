"""A run's pages: report.html says what is new since the last run, and cases.html what may name a patient."""

from collections.abc import Collection, Mapping
from typing import Any

from distclass.evaluation.folder import CASES, PAGE
from distclass.model.domain import describe_causes
from distclass.report.page import render
from distclass.report.redaction import redacted

_TRANSITIONS_LISTED = 30


def nightly_pages(
    record: dict[str, Any], earlier: Mapping[str, dict[str, int] | None] | None, columns: Collection[str]
) -> dict[str, bytes]:
    """Render a run's run.json as its pages, by file name.

    `earlier` has, for each target, the rows by class of the run that it is compared with. A warning in report.html
    may name the model's `columns`.
    """
    counts, warnings = record["counts"], record["warnings"]
    causes = record["new_unfamiliar"]["causes"]
    targets = {
        name: own
        | {
            "shares": _class_shares(own["counts"]["predicted"], (earlier or {}).get(name)),
            "transitions": own["counts"]["transitions"][:_TRANSITIONS_LISTED],
        }
        for name, own in record.get("targets", {"": record}).items()
    }
    classes = [name for own in targets.values() for name in own["counts"]["predicted"]]
    return {
        PAGE: render(
            "nightly.html",
            run=record,
            counts=counts,
            warnings=redacted(warnings, columns, classes),
            causes=redacted([describe_causes(causes)] if causes else [], columns, ()),
            targets=targets,
        ),
        CASES: render(
            "nightly_cases.html",
            run=record,
            warnings=warnings,
            failures=record["failures"],
            failed=counts["failed"],
        ),
    }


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
