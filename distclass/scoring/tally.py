"""Counts of scored rows, and the warnings that follow from them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import quoted
from distclass.messages import warn
from distclass.store.predictions import own_columns

_NOVEL_PERCENTILE = 99
_NOVEL_SHARE, _NOVEL_ROWS = 0.2, 5
_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Tally:
    """Tallies of blocks add up to that of the whole."""

    rows: int = 0
    failed: int = 0
    labelled: int = 0  # scored, and with a known label
    right: int = 0
    novel: int = 0
    warned: int = 0
    predicted: Counter[str] = field(default_factory=Counter)  # by the class as text
    decided: Counter[str] = field(default_factory=Counter)  # by a rule's call
    seen: Counter[str] = field(default_factory=Counter)  # as `Seen.count` gives it
    empty: Counter[str] = field(default_factory=Counter)  # these two as in `Aligned`
    unseen: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, table: pa.Table) -> "Tally":
        """Count a table of predictions."""
        label, truth = table["label"], table["truth"]
        same = pc.equal(label if label.type == truth.type else _as_text(label), truth)
        novelty = table["novelty"] if "novelty" in table.column_names else pa.array([], pa.float64())
        return cls(
            rows=len(table),
            failed=len(table) - table["error"].null_count,
            labelled=len(same) - same.null_count,
            right=pc.sum(same, min_count=0).as_py(),
            novel=pc.sum(pc.greater(novelty, _NOVEL_PERCENTILE), min_count=0).as_py(),
            warned=pc.count(table["warning"]).as_py() if "warning" in own_columns(table.schema) else 0,
            **counted_answers(table),
        )

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def to_json(self, classes: Sequence[Any]) -> dict[str, Any]:
        judged = {"accuracy": self.right / self.labelled, "labelled": self.labelled} if self.labelled else {}
        predicted = {str(name): self.predicted[str(name)] for name in classes}
        decided = {"decided": dict(sorted(self.decided.items()))} if self.decided else {}
        return {"rows": self.rows, "failed": self.failed, "predicted": predicted, **decided, **judged}

    def warn(self) -> None:
        """Say what casts doubt on the predictions. Every verb that scores new data calls this."""
        scored = self.rows - self.failed
        if self.failed:
            warn(
                f"{self.failed:,} of the {self.rows:,} rows have no prediction. Their `error` column says why."
            )
        if self.warned:
            warn(
                f"{self.warned:,} of the {self.rows:,} rows lack a view or are in doubt. "
                "Their `warning` column says why."
            )
        if scored and (empty := [name for name, rows in self.empty.items() if rows == self.rows]):
            warn(f"Column {quoted(empty)} is empty in every row, so the predictions are made without it.")
        if self.unseen:
            warn(
                f"Column {quoted(self.unseen)} has categories that the model never saw, which count as missing."
            )
        if self.novel >= max(_NOVEL_ROWS, _NOVEL_SHARE * scored):
            warn(
                f"{self.novel / scored:.0%} of the rows lie outside what the model has seen (`novelty` over "
                f"{_NOVEL_PERCENTILE}), so their predictions may be wrong. Check the units and the source of the data."
            )
        self._warn_of_training_rows()

    def _warn_of_training_rows(self) -> None:
        rows, groups, by_chance = self.seen["rows"], self.seen["groups"], self.seen["by_chance"] / 1000
        spread = math.sqrt(max(0, by_chance * (1 - by_chance / max(1, self.labelled))))
        if rows <= by_chance + _STANDARD_ERRORS * spread:
            rows = 0
        if rows:
            warn(
                f"{rows:,} of the {self.labelled:,} labelled rows are rows that the model was trained on, so its "
                "accuracy and other figures here are flattered. `evaluate` gives honest ones."
            )
        if groups > rows:
            warn(
                f"{groups:,} of the {self.labelled:,} labelled rows are in groups that the model was trained on. "
                "If those are the same patients, its figures here are flattered."
            )


def counted_answers(table: pa.Table) -> dict[str, Any]:
    """Count the labels and the decisions of predictions, as the keywords of a `Tally`."""
    columns = {"predicted": "label", "decided": "decision"}
    return {
        key: Counter({str(each["values"]): each["counts"] for each in found.to_pylist()})
        for key, name in columns.items()
        if name in own_columns(table.schema) and (found := table[name].drop_null().value_counts())
    }


def _as_text(column: pa.ChunkedArray) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
