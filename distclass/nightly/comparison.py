"""What changed between two sets of predictions, and why."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.store.predictions import Predictions

CAUSES = ("data", "model", "both", "retry", "unknown")
_COMPARED = ("label", "confidence", "source_version")
_EXAMPLES = 10


@dataclass(frozen=True)
class Side:
    """The columns of predictions that a comparison reads."""

    table: pa.Table
    model_id: str | None

    @classmethod
    def of(cls, predictions: Predictions) -> "Side":
        table = pa.concat_tables(predictions.tables(["id", *_COMPARED]))
        if "source_version" not in table.column_names:
            table = table.append_column("source_version", pa.nulls(len(table), pa.string()))
        return cls(table, predictions.model_id)

    @property
    def empty(self) -> "Side":
        return Side(self.table[:0], self.model_id)

    def repeated_ids(self) -> list[Any]:
        counted = pc.value_counts(_joinable(self.table["id"]))
        return list(counted.field("values").filter(pc.greater(counted.field("counts"), 1)).to_pylist())


@dataclass(frozen=True)
class Comparison:
    changes: pa.Table  # changed, then added, in the new order; then removed, in the old
    counts: dict[str, Any]

    @classmethod
    def between(cls, old: Side, new: Side) -> "Comparison":
        before, after = _in_common_types(old.table, new.table)
        in_old = pc.index_in(_joinable(after["id"]), value_set=_joinable(before["id"]))
        is_known = np.asarray(in_old.is_valid())
        is_gone = np.ones(len(before), bool)
        is_gone[np.asarray(in_old.drop_null())] = False
        was = before.select(_COMPARED).take(in_old)
        is_changed = is_known & _differs(was["label"], after["label"])
        same_model = None if None in (old.model_id, new.model_id) else old.model_id == new.model_id
        changed = _changed(was.filter(is_changed), after.filter(is_changed), same_model)
        added, removed = (
            _one_sided("added", after.filter(~is_known)),
            _one_sided("removed", before.filter(is_gone)),
        )
        is_replaced = pc.not_equal(was["source_version"], after["source_version"])
        counts = {
            "added": len(added),
            "removed": len(removed),
            "changed": len(changed),
            "unchanged": int(is_known.sum()) - len(changed),
            "replaced": pc.sum(is_replaced, min_count=0).as_py(),
            "causes": {
                cause: pc.sum(pc.equal(changed["cause"], cause), min_count=0).as_py() for cause in CAUSES
            },
            "transitions": _transitions(changed),
        }
        return cls(pa.concat_tables([changed, added, removed]), counts)

    @property
    def examples(self) -> list[dict[str, Any]]:
        return list(self.changes[: min(_EXAMPLES, self.counts["changed"])].to_pylist())


def _in_common_types(old: pa.Table, new: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Ids or labels that are numbers on one side and text on the other are compared as text."""
    for name in ("id", "label"):
        if old[name].type != new[name].type:
            old, new = (
                table.set_column(table.column_names.index(name), name, table[name].cast(pa.string()))
                for table in (old, new)
            )
    return old, new


def _joinable(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """All ids go into one hash table, which plain strings would limit to 2 GB."""
    return ids.cast(pa.large_string()) if pa.types.is_string(ids.type) else ids


def _differs(old: pa.ChunkedArray, new: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.coalesce(pc.not_equal(old, new), pc.xor(old.is_null(), new.is_null())), bool)


def _changed(old: pa.Table, new: pa.Table, same_model: bool | None) -> pa.Table:
    """A row that has no version on one side can be explained only by ruling out the model."""
    other_data = pc.not_equal(old["source_version"], new["source_version"])
    one_failed = pc.xor(old["label"].is_null(), new["label"].is_null())
    if same_model is None:  # an evaluation keeps no model
        causes = pa.repeat("unknown", len(new))
    elif same_model:
        causes = pc.if_else(other_data.fill_null(True), "data", pc.if_else(one_failed, "retry", "unknown"))
    else:
        causes = pc.if_else(other_data, "both", "model").fill_null("unknown")
    return _changes("changed", new["id"], causes, old, new)


def _one_sided(change: str, rows: pa.Table) -> pa.Table:
    absent = pa.table({name: pa.nulls(len(rows), rows[name].type) for name in _COMPARED})
    old, new = (absent, rows) if change == "added" else (rows, absent)
    return _changes(change, rows["id"], pa.nulls(len(rows), pa.string()), old, new)


def _changes(change: str, ids: pa.ChunkedArray, causes: Any, old: pa.Table, new: pa.Table) -> pa.Table:
    sides = {
        f"{side}_{name}": rows[name] for name in _COMPARED for side, rows in (("old", old), ("new", new))
    }
    return pa.table({"id": ids, "change": pa.repeat(change, len(ids)), "cause": causes, **sides})


def _transitions(changed: pa.Table) -> list[dict[str, Any]]:
    """Commonest first. None is a row without a prediction."""
    counted = changed.group_by(["old_label", "new_label"], use_threads=False).aggregate([([], "count_all")])
    return [
        {"from": entry["old_label"], "to": entry["new_label"], "rows": entry["count_all"]}
        for entry in counted.sort_by([("count_all", "descending")]).to_pylist()
    ]
