"""Counts of scored rows, and the warnings that follow from them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import quoted
from distclass.messages import warn

_NOVEL_PERCENTILE = 99
_NOVEL_SHARE, _NOVEL_ROWS = 0.2, 5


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
            warned=pc.count(table["warning"]).as_py() if _has_warnings(table) else 0,
            predicted=Counter(
                {str(each["values"]): each["counts"] for each in label.drop_null().value_counts().to_pylist()}
            ),
        )

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def to_json(self, classes: Sequence[Any]) -> dict[str, Any]:
        judged = {"accuracy": self.right / self.labelled, "labelled": self.labelled} if self.labelled else {}
        predicted = {str(name): self.predicted[str(name)] for name in classes}
        return {"rows": self.rows, "failed": self.failed, "predicted": predicted, **judged}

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


def _has_warnings(table: pa.Table) -> bool:
    """A column of that name after `model_id` is the user's own, from --keep."""
    return "warning" in takewhile("model_id".__ne__, table.column_names)


def _as_text(column: pa.ChunkedArray) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
