"""Counts of scored rows, and the warnings that follow from them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import quoted
from distclass.messages import warn
from distclass.model.domain import count_causes, describe_causes
from distclass.model.seen import Known, Marks, add_counts
from distclass.store.columns import count_values
from distclass.store.predictions import own_columns

FEWEST_OFFENDING = 10  # rows, on which a gate trips at its default limit
_USUAL_UNFAMILIAR = 0.05  # of rows that are like the training rows


@dataclass(frozen=True)
class Tally:
    """Tallies of blocks add up to that of the whole."""

    rows: int = 0
    failed: int = 0
    labelled: int = 0  # scored, and with a known label
    right: int = 0
    unfamiliar: int = 0
    warned: int = 0
    predicted: Counter[str] = field(default_factory=Counter)  # by the class as text
    decided: Counter[str] = field(default_factory=Counter)  # by a rule's call
    causes: Counter[str] = field(default_factory=Counter)  # of the unfamiliar rows
    shifts: Counter[str] = field(default_factory=Counter)  # as `Domain.judge` gives them
    seen: Counter[str] = field(default_factory=Counter)  # as `Marks.count` gives it
    empty: Counter[str] = field(default_factory=Counter)  # these two as in `Aligned`
    unseen: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, table: pa.Table) -> "Tally":
        """Count a table of predictions."""
        same = _is_right(table)
        reasons = reasons_of(table)
        return cls(
            rows=len(table),
            failed=len(table) - table["error"].null_count,
            labelled=len(same) - same.null_count,
            right=pc.sum(same, min_count=0).as_py(),
            unfamiliar=len(reasons) - reasons.null_count,
            causes=count_causes(reasons),
            warned=pc.count(table["warning"]).as_py() if "warning" in own_columns(table.schema) else 0,
            **counted_answers(table),
        )

    def marked(self, table: pa.Table, marks: Marks) -> "Tally":
        """Add what the model knows of the table's labelled rows."""
        same = _is_right(table)
        return replace(self, seen=marks.count(np.asarray(same.is_valid()), np.asarray(same.drop_null())))

    def __add__(self, other: "Tally") -> "Tally":
        sums = {name: value + getattr(other, name) for name, value in vars(self).items() if name != "seen"}
        return Tally(**sums, seen=add_counts(self.seen, other.seen))

    def to_json(self, classes: Sequence[Any]) -> dict[str, Any]:
        known, judged = Known(self.seen), dict[str, Any]()
        if self.labelled:
            labelled, right = self.labelled - known.total(), self.right - known.total("right")
            judged = {"accuracy": right / labelled if labelled else None, "labelled": labelled}
            judged["known"] = known.total() if known.labelled else None
        predicted = {str(name): self.predicted[str(name)] for name in classes}
        decided = {"decided": dict(sorted(self.decided.items()))} if self.decided else {}
        counts = {"rows": self.rows, "failed": self.failed, "unfamiliar": self.unfamiliar}
        return {**counts, "predicted": predicted, **decided, **judged}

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
        # In a lone row, that is merely a missing value.
        if (
            scored
            and self.rows > 1
            and (empty := [name for name, rows in self.empty.items() if rows == self.rows])
        ):
            warn(f"Column {quoted(empty)} is empty in every row, so the predictions are made without it.")
        if self.unseen:
            warn(
                f"Column {quoted(self.unseen)} has categories that the model never saw, which count as missing."
            )
        if self.unfamiliar > _USUAL_UNFAMILIAR * scored:
            warn(
                f"{self.unfamiliar:,} of the {self.rows:,} rows are unlike the training rows, so their answers may "
                f"be wrong: {describe_causes(self.causes)}. The column `unfamiliar` marks them."
            )
        Known(self.seen).warn()


def reasons_of(table: pa.Table) -> pa.ChunkedArray:
    """Give the column `unfamiliar`. Predictions of an earlier release lack it, and have no such row."""
    has_column = "unfamiliar" in own_columns(table.schema)
    return table["unfamiliar"] if has_column else pa.chunked_array([pa.nulls(len(table), pa.string())])


def _is_right(table: pa.Table) -> pa.ChunkedArray:
    """Compare the labels with the truth. A row that lacks either is null."""
    label, truth = table["label"], table["truth"]
    return pc.equal(label if label.type == truth.type else _as_text(label), truth)


def counted_answers(table: pa.Table) -> dict[str, Any]:
    """Count the labels and the decisions of predictions, as the keywords of a `Tally`."""
    columns = {"predicted": "label", "decided": "decision"}
    return {
        key: count_values(table[name]) for key, name in columns.items() if name in own_columns(table.schema)
    }


def _as_text(column: pa.ChunkedArray) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
