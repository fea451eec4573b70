"""Results as text for people."""

from collections.abc import Iterator, Sequence
from typing import Any

Result = dict[str, Any]
_MOST_LISTED = 12


def store(result: Result) -> Iterator[str]:
    failed = f", {result['failed']:,} failed" if result["failed"] else ""
    yield f"Feature store {result.get('store', result.get('path'))}: {result['rows']:,} rows{failed}"
    if result.get("skipped"):
        yield f"Skipped {result['skipped']:,} files that are not images."
    if "preview" in result:
        yield f"Preview: {result['preview']}"
    yield from _data(result)


def model(result: Result) -> Iterator[str]:
    yield f"Model {result['model_id']} in {result.get('model', result.get('path'))}: {result['rows']:,} rows"
    yield from _data(result)
    yield ""
    rows = [
        (name, _params(member["params"]), f"{member['cv_accuracy']:.1%}", f"{member['weight']:.2f}")
        for name, member in result["members"].items()
    ]
    fused = ("fused", result["fusion"], f"{result['cv_accuracy']:.1%}", "")
    yield f"These scores chose the settings ({result['folds']} folds), so they run high: use `evaluate`."
    score = "cv balanced accuracy" if result["class_weight"] == "balanced" else "cv accuracy"
    yield from table([("member", "settings", score, "weight"), *rows, fused], text_columns=2)


def predictions(result: Result) -> Iterator[str]:
    where = result.get("predictions", result.get("path"))
    yield f"Predictions in {where}: {result['rows']:,} rows, {result['failed']:,} failed, by model {result['model_id']}"
    yield f"Predicted: {_counts(result['predicted'])}"
    if "accuracy" in result:
        yield f"Accuracy: {result['accuracy']:.2%} of {result['labelled']:,} labelled rows"
    if groups := result.get("per_group"):
        accuracy = f"; accuracy {groups['accuracy']:.2%}" if "accuracy" in groups else ""
        yield f"Per group ({groups['rule']}), {groups['groups']:,} groups: {_counts(groups['predicted'])}{accuracy}"


def demo(result: Result) -> Iterator[str]:
    yield from model(result["train"])
    yield ""
    yield from predictions(result["predict"])
    yield ""
    yield f"Open the report: {result['report']}"


def plan(result: Result) -> Iterator[str]:
    threads = f"{result['threads']} worker thread{'s' * (result['threads'] != 1)}"
    yield f"Plan for {result['rows']:,} rows of {result['features']:,} features on {threads}. Nothing was written."
    lines = [
        (
            step["name"],
            f"{step['tasks']:,}",
            f"{step['memory_per_task'] / 2**20:,.0f} MB",
            _duration(step["seconds"]),
        )
        for step in [*result["steps"], {**result, "name": "all"}]
    ]
    yield from table([("step", "tasks", "memory a task", "rough time"), *lines])


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> Iterator[str]:
    """Aligned columns: text to the left, then figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if place < text_columns else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells).rstrip()


def _data(result: Result) -> Iterator[str]:
    yield f"Features ({result['features']:,}): {_some(result['columns'])}"
    if result["set_aside"]:
        yield f"Set aside: {_some([f'{name} ({why})' for name, why in result['set_aside'].items()])}"
    yield f"Classes: {_counts(result['classes']) or 'none'}"
    yield f"Grouped by {result['grouped_by']}" if result["grouped_by"] else "Not grouped"


def _params(params: dict[str, Any]) -> str:
    return " ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in params.items()
    )


def _counts(counts: dict[str, int]) -> str:
    return _some([f"{name} ({count:,})" for name, count in counts.items()])


def _some(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
