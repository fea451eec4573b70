"""Finds what changed between two sets of predictions and why, and whether a run's gates allow that."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import DistclassError, InputError, quoted
from distclass.nightly.record import Changes, Counts, Gate
from distclass.options.declared import Gates
from distclass.store.formats import Json
from distclass.store.predictions import Predictions, own_columns

_CAUSES = ("data", "model", "both", "retry", "unknown")
COMPARED = ("label", "confidence", "source_version")
_EXAMPLES = 10
_LOST_RUN = "last_run_unreadable"
_WORDING = {
    "max_failed": "rows failed",
    "max_failed_new": "new and replaced rows failed",
    "max_removed": "rows of the last run are gone",
    "max_changed": "rows changed their label or decision",
}


def compared_columns(predictions: Predictions) -> list[str]:
    return [*COMPARED, *["decision"] * ("decision" in own_columns(predictions.schema()))]


@dataclass(frozen=True)
class Side:
    """Holds the columns of predictions that a comparison reads."""

    table: pa.Table
    model_id: str | None

    @classmethod
    def of(cls, predictions: Predictions) -> "Side":
        table = pa.concat_tables(predictions.tables(["id", *compared_columns(predictions)]))
        if "source_version" not in table.column_names:
            table = table.append_column("source_version", pa.nulls(len(table), pa.string()))
        return cls(table, predictions.model_id)

    @classmethod
    def with_unique_ids(cls, predictions: Predictions, rows: int | None = None) -> "Side":
        """Read predictions that no job has checked, or their first `rows`, and refuse them if an id is repeated."""
        side = cls(cls.of(predictions).table[:rows], predictions.model_id)
        counted = pc.value_counts(_joinable(side.table["id"]))
        if repeated := counted.field("values").filter(pc.greater(counted.field("counts"), 1)).to_pylist():
            raise InputError(
                f"{predictions.location!r} has several rows for the ids {quoted(repeated, most=3)}, and rows are "
                "compared by id."
            )
        return side


@dataclass(frozen=True)
class Comparison:
    table: (
        pa.Table
    )  # changed labels, changed decisions and added rows, each in the new order; then removed, in the old
    counts: Changes
    rows: tuple[np.ndarray, ...]  # for each of those four, where they are on their side
    failed_new: int  # of the added and replaced rows
    scored_new: np.ndarray  # where the others of those are

    @classmethod
    def between(cls, old: Side, new: Side) -> "Comparison":
        before, after = _in_common_types(old.table, new.table)
        in_old = pc.index_in(_joinable(after["id"]), value_set=_joinable(before["id"]))
        is_known = np.asarray(in_old.is_valid())
        is_gone = np.ones(len(before), bool)
        is_gone[np.asarray(in_old.drop_null())] = False
        was = before.drop_columns("id").take(in_old)
        is_changed = is_known & _differs(was["label"], after["label"])
        same_model = None if None in (old.model_id, new.model_id) else old.model_id == new.model_id
        has_rule = "decision" in after.column_names
        is_redecided = is_known & (has_rule and _differs(was["decision"], after["decision"]))
        changed, redecided = (
            _changed(kind, was.filter(rows), after.filter(rows), same_model)
            for kind, rows in (("changed", is_changed), ("decision", is_redecided & ~is_changed))
        )
        added = _one_sided("added", after.filter(~is_known))
        removed = _one_sided("removed", before.filter(is_gone))
        is_replaced = np.asarray(
            pc.not_equal(was["source_version"], after["source_version"]).fill_null(False)
        )
        counts = Changes(
            added=len(added),
            removed=len(removed),
            changed=len(changed),
            unchanged=int(is_known.sum()) - len(changed),
            replaced=int(is_replaced.sum()),
            causes={cause: _count(pc.equal(changed["cause"], cause)) for cause in _CAUSES},
            transitions=_transitions(was, after, "label", is_changed),
            changed_decisions=int(is_redecided.sum()) if has_rule else None,
            decision_transitions=_transitions(was, after, "decision", is_redecided) if has_rule else [],
        )
        rows = tuple(map(np.flatnonzero, (is_changed, is_redecided & ~is_changed, ~is_known, is_gone)))
        is_new, is_failed = is_replaced | ~is_known, np.asarray(after["label"].is_null(), bool)
        table = pa.concat_tables([changed, redecided, added, removed])
        return cls(table, counts, rows, int((is_new & is_failed).sum()), np.flatnonzero(is_new & ~is_failed))

    @property
    def examples(self) -> list[Json]:
        return list(self.table[: min(_EXAMPLES, self.counts.changed)].to_pylist())


def _in_common_types(old: pa.Table, new: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Keep the columns that both have. Make text of ids or labels that are numbers on one side only."""
    shared = [
        name
        for name in ("id", *COMPARED, "decision")
        if name in old.column_names and name in new.column_names
    ]
    old, new = old.select(shared), new.select(shared)
    for name in ("id", "label"):
        if old[name].type != new[name].type:
            old, new = (
                table.set_column(table.column_names.index(name), name, table[name].cast(pa.string()))
                for table in (old, new)
            )
    return old, new


def _joinable(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Widen text ids: all go into one hash table, which plain strings would limit to 2 GB."""
    return ids.cast(pa.large_string()) if pa.types.is_string(ids.type) else ids


def _count(is_true: pa.ChunkedArray) -> int:
    return int(pc.sum(is_true, min_count=0).as_py())


def _differs(old: pa.ChunkedArray, new: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.coalesce(pc.not_equal(old, new), pc.xor(old.is_null(), new.is_null())), bool)


def _changed(change: str, old: pa.Table, new: pa.Table, same_model: bool | None) -> pa.Table:
    """Give each changed row its cause. One with no version on a side is explained only by ruling out the model."""
    other_data = pc.not_equal(old["source_version"], new["source_version"])
    one_failed = pc.xor(old["label"].is_null(), new["label"].is_null())
    if same_model is None:  # an evaluation keeps no model
        causes = pa.repeat("unknown", len(new))
    elif same_model:
        causes = pc.if_else(other_data.fill_null(True), "data", pc.if_else(one_failed, "retry", "unknown"))
    else:
        causes = pc.if_else(other_data, "both", "model").fill_null("unknown")
    return _changes(change, new["id"], causes, old, new)


def _one_sided(change: str, rows: pa.Table) -> pa.Table:
    absent = pa.table({name: pa.nulls(len(rows), rows[name].type) for name in rows.column_names})
    old, new = (absent, rows) if change == "added" else (rows, absent)
    return _changes(change, rows["id"], pa.nulls(len(rows), pa.string()), old, new)


def _changes(change: str, ids: pa.ChunkedArray, causes: Any, old: pa.Table, new: pa.Table) -> pa.Table:
    names = [name for name in new.column_names if name != "id"]
    sides = {f"{side}_{name}": rows[name] for name in names for side, rows in (("old", old), ("new", new))}
    return pa.table({"id": ids, "change": pa.repeat(change, len(ids)), "cause": causes, **sides})


def _transitions(old: pa.Table, new: pa.Table, column: str, is_moved: np.ndarray) -> list[Json]:
    """Count the moves between a column's values, commonest first. None is a row without a prediction."""
    moves = pa.table({"from": old[column], "to": new[column]}).filter(is_moved)
    counted = moves.group_by(["from", "to"], use_threads=False).aggregate([([], "count_all")])
    return list(counted.rename_columns({"count_all": "rows"}).sort_by([("rows", "descending")]).to_pylist())


def judge(limits: Gates, counts: Counts, failed_new: int, is_last_run_lost: bool = False) -> dict[str, Gate]:
    """Hold a run's counts to its limits. A gate that needs the last run cannot be passed without it."""
    changes = counts.changes
    in_both = changes.changed + changes.unchanged
    gates = {
        "max_failed": _gate(limits["max_failed"], counts.failed, counts.rows),
        "max_failed_new": _gate(limits["max_failed_new"], failed_new, changes.added + changes.replaced),
        "max_removed": _gate(limits["max_removed"], changes.removed, changes.removed + in_both),
        "max_changed": _gate(
            limits["max_changed"], max(changes.changed, changes.changed_decisions or 0), in_both
        ),
    }
    if is_last_run_lost and (limits["max_removed"] is not None or limits["max_changed"] is not None):
        gates[_LOST_RUN] = Gate(None, 0, 0, 0.0, tripped=True)
    return gates


def _gate(limit: float | None, rows: int, of: int) -> Gate:
    share = rows / of if of else 0.0
    return Gate(limit, rows, of, share, tripped=limit is not None and share > limit)


class GateTripped(DistclassError):
    """A run finished, and was kept but not published. `result` is what `run` would have returned."""

    exit_status = 3

    def __init__(self, result: Json) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        gates = {name: Gate(**gate) for name, gate in self.result["gates"].items()}
        reasons = "; ".join(_reason(name, gate) for name, gate in gates.items() if gate.tripped)
        return (
            f"Nothing was published: {reasons}.\n"
            f"See {self.result['report']}; `distclass run JOB --accept {self.result['run_id']}` publishes the run."
        )


def _reason(name: str, gate: Gate) -> str:
    if name == _LOST_RUN:
        return "the last run cannot be read, so what was removed or changed is unknown"
    return f"{gate.rows:,} of {gate.of:,} {_WORDING[name]} ({gate.share:.1%}, and {name} is {gate.limit:g})"
