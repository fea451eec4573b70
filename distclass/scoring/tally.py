"""Counts of scored rows, and the warnings that follow from them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import quoted
from distclass.messages import about, warn
from distclass.model.domain import count_causes, describe_causes
from distclass.model.seen import Known, Marks, add_counts
from distclass.store.columns import count_values
from distclass.store.formats import Json
from distclass.store.predictions import own_columns
from distclass.store.targets import of_target, targets_in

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
    targets: dict[str, "Tally"] = field(default_factory=dict)  # which then count the labels and the answers
    unknown: Counter[str] = field(default_factory=Counter)  # of a target: the labels that are no class

    @classmethod
    def of(cls, table: pa.Table) -> "Tally":
        """Count a table of predictions."""
        reasons, targets = reasons_of(table), {}
        for name, own in _by_target(table).items():
            labels = count_values(own["truth"]).items()
            unknown = {label: rows for label, rows in labels if f"p_{label}" not in own.column_names}
            targets[name] = replace(cls.of(own), unknown=Counter(unknown))
        same = pa.nulls(0, pa.bool_()) if targets else _is_right(table)
        return cls(
            rows=len(table),
            failed=len(table) - table["error"].null_count,
            labelled=len(same) - same.null_count,
            right=pc.sum(same, min_count=0).as_py(),
            targets=targets,
            unfamiliar=len(reasons) - reasons.null_count,
            causes=count_causes(reasons),
            warned=pc.count(table["warning"]).as_py() if "warning" in own_columns(table.schema) else 0,
            **counted_answers(table),
        )

    @classmethod
    def restored(cls, stored: Json) -> "Tally":
        """Undo `stored`."""
        counts: Any = {
            name: Counter(each) if isinstance(each, dict) else each for name, each in stored.items()
        }
        return cls(
            **counts
            | {"targets": {name: cls.restored(each) for name, each in stored.get("targets", {}).items()}}
        )

    def stored(self) -> Json:
        return vars(self) | {"targets": {name: each.stored() for name, each in self.targets.items()}}

    @property
    def has_labels(self) -> bool:
        return any(each.labelled for each in (self, *self.targets.values()))

    @property
    def all_seen(self) -> Json:
        """What a part's footer holds as `seen`: those counts, or those of each target."""
        return {name: each.seen for name, each in self.targets.items() if each.seen} or self.seen

    def with_seen(self, seen: Json | None) -> "Tally":
        """Take over what `all_seen` gave."""
        targets = {name: each.with_seen((seen or {}).get(name)) for name, each in self.targets.items()}
        return replace(self, targets=targets, seen=Counter(None if targets else seen))

    def marked(self, table: pa.Table, marks: Marks) -> "Tally":
        """Add what the model knows of the table's labelled rows."""
        if self.targets:
            tables = _by_target(table)
            return replace(
                self, targets={name: each.marked(tables[name], marks) for name, each in self.targets.items()}
            )
        same = _is_right(table)
        return replace(self, seen=marks.count(np.asarray(same.is_valid()), np.asarray(same.drop_null())))

    def of_target(self, name: str) -> "Tally":
        return self.targets.get(name, Tally()) if name else self

    def __add__(self, other: "Tally") -> "Tally":
        sums = {
            name: value + getattr(other, name)
            for name, value in vars(self).items()
            if name not in ("seen", "targets")
        }
        targets = {
            name: self.of_target(name) + other.of_target(name) for name in self.targets | other.targets
        }
        return Tally(**sums, seen=add_counts(self.seen, other.seen), targets=targets)

    def totals(self) -> Json:
        return {"rows": self.rows, "failed": self.failed, "unfamiliar": self.unfamiliar}

    def by_target(self, classes: Mapping[str, Sequence[Any]]) -> dict[str, Json]:
        return {name: self.of_target(name).to_json(own) for name, own in classes.items()}

    def to_json(self, classes: Sequence[Any]) -> Json:
        known, judged = Known(self.seen), dict[str, Any]()
        if self.labelled:
            labelled, right = self.labelled - known.total(), self.right - known.total("right")
            judged = {"accuracy": right / labelled if labelled else None, "labelled": labelled}
            judged["known"] = known.total() if known.labelled else None
        predicted = {str(name): self.predicted[str(name)] for name in classes}
        decided = {"decided": dict(sorted(self.decided.items()))} if self.decided else {}
        return {**self.totals(), "predicted": predicted, **decided, **judged}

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
        for name, own in (self.targets or {"": self}).items():
            with about(name):
                warn_of_unknown(list(own.unknown))
                Known(own.seen).warn()


def warn_of_unknown(labels: Sequence[Any]) -> None:
    if labels:
        warn(
            f"The data has labels that are not classes of the model, and they count as wrong: {quoted(labels)}."
        )


def _by_target(table: pa.Table) -> dict[str, pa.Table]:
    targets = targets_in(table.schema)
    return {name: of_target(table, name, targets) for name in targets if name}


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
