"""An evaluation's tables, as CSV files for a paper or a spreadsheet. Rates are fractions."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from distclass.evaluation.curves import Curve
from distclass.report import wording
from distclass.report.wording import Result

Rows = Iterable[Sequence[Any]]  # the first is the header
_ESTIMATE = ("metric", "class", "value", "low", "high")
_FORMULA = re.compile(r"(?!-?\d+(\.\d+)?\Z)(\s*[=+\-@＝＋－＠]|[\t\r\n])")


def as_csv(rows: Rows) -> bytes:
    """Quote all text, and put an apostrophe before any that a spreadsheet would run as a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return None
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    content = io.StringIO()
    csv.writer(content, quoting=csv.QUOTE_NONNUMERIC).writerows(map(cell, row) for row in rows)
    text = content.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")  # Excel needs the mark


def of_result(result: Result, cohort: list[Result]) -> Iterator[tuple[str, Rows]]:
    """Yield each table that the result has, with its name."""
    names = list(result["classes"])
    yield (
        "cohort",
        [
            ("column", "row", "all", *names),
            *((each["column"], each["row"], *each["values"]) for each in cohort),
        ],
    )
    yield "metrics", _of_classifiers(result)
    counts = zip(names, result["fused"]["confusion"], strict=True)
    yield "confusion", [("true class", *names), *((name, *row) for name, row in counts)]
    if "per_group" in result:
        yield "per_group", _of_classifiers(result["per_group"])
    if "decision" in result:
        yield "decision", _long((), {(): result["decision"]})
    if "by" in result:
        entries: dict[Any, Result] = {}
        for column, level, entry in wording.subgroups(result):
            entries[column, level, entry["rows"], "label"] = entry
            if "decision" in entry:
                entries[column, level, entry["rows"], "decision"] = entry["decision"]
        yield "subgroups", _long(("column", "level", "rows", "of"), entries)
    if views := result.get("views"):
        alone = {(name, "alone"): view["alone"] for name, view in views.items()}
        added = {(name, "adds"): view["without"]["fused_minus"] for name, view in views.items()}
        yield "views", _long(("view", "of"), alone | added)
    if found := result.get("prevalence"):
        entries = {
            (found["prevalence"], of): own
            for of, own in (("label", found), ("decision", found.get("decision")))
            if own
        }
        yield "predictive_values", _long(("prevalence", "of"), entries)
        keys = "threshold", "net_benefit", "treat_all"
        yield "decision_curve", [keys, *([point[key] for key in keys] for point in found["decision_curve"])]
    if "importance" in result:
        parts = {
            (kind, name, each["features"], each.get("meaning")): each
            for kind, name, each in wording.important_parts(result)
        }
        yield "importance", _long(("kind", "name", "features", "meaning"), parts)


def of_targets(result: Result) -> Rows:
    entries: dict[Any, Result] = {}
    for name, own in result["targets"].items():
        entries[name, own["rows"], "label"] = wording.leading_result(own)["fused"]
        if "decision" in own:
            entries[name, own["rows"], "decision"] = own["decision"]
    return _long(("target", "rows", "of"), entries | {(None, result["rows"], "mean"): result["mean"]})


def of_curves(header: Sequence[str], curves: Mapping[str, Curve]) -> Rows:
    yield header
    for name, curve in curves.items():
        bands = [()] * len(curve.x) if curve.band is None else curve.band.tolist()
        yield from (
            (name, x, y, *band) for x, y, band in zip(curve.x.tolist(), curve.y.tolist(), bands, strict=True)
        )


def of_table(table: pa.Table) -> Rows:
    yield table.column_names
    for row in table.to_pylist():
        yield ["; ".join(map(str, value)) if isinstance(value, list) else value for value in row.values()]


def _of_classifiers(scores: Result) -> Rows:
    entries = {"fused": scores["fused"], **scores["members"], "majority": scores["baseline"]}
    entries |= {f"fused minus {name}": entry["fused_minus"] for name, entry in list(entries.items())[1:]}
    return _long(("classifier",), {(name,): entry for name, entry in entries.items()})


def _long(header: Sequence[str], entries: Mapping[Any, Result]) -> Rows:
    """Give a line to each estimate of each entry, after that entry's key."""
    yield (*header, *_ESTIMATE)
    for key, entry in entries.items():
        for metric, interval in entry["intervals"].items():
            by_class = interval if isinstance(interval, dict) else {None: interval}
            for name, own in by_class.items():
                yield (
                    *key,
                    metric,
                    name,
                    entry[metric] if name is None else entry[metric][name],
                    *(own or (None, None)),
                )
