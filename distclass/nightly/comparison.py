"""Finds what changed between two sets of predictions and why."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import edges_of
from distclass.errors import InputError, quoted
from distclass.inputs.tables.role_types import unsigned_ids
from distclass.nightly.record import Changes
from distclass.store.columns import count_values, with_columns
from distclass.store.formats import Json
from distclass.store.predictions import Predictions, own_columns
from distclass.store.targets import column_of, of_target, split_column, targets_in

_CAUSES = ("data", "model", "both", "retry", "unknown")
COMPARED = ("label", "confidence", "source_version")
_EXAMPLES = 10
# Between the square roots of two rows of posteriors: as from 62% to 38%, or from 3% to 18%
_BORDERLINE = 0.25
_FEW = 0.05  # of the rows


def compared_columns(predictions: Predictions, with_posteriors: bool = False) -> list[str]:
    schema = predictions.schema()
    targets = targets_in(schema)
    own = [
        column
        for column in own_columns(schema)
        if (name := split_column(column, targets)[1]) in ("label", "confidence", "decision")
        or (with_posteriors and name.startswith("p_"))
    ]
    return [*own, "source_version"]


@dataclass(frozen=True)
class Side:
    """Holds the columns of predictions that a comparison reads."""

    table: pa.Table
    model_id: str | None
    codes: np.ndarray | None = None  # that number the ids of both sides alike

    @property
    def targets(self) -> list[str]:
        return targets_in(self.table.schema)

    def of_target(self, name: str, other: "Side") -> "Side":
        """Take one target's columns. If only the `other` side has it, no row here has a label."""
        if name in self.targets:
            return replace(self, table=of_target(self.table, name, self.targets))
        like = of_target(other.table, name, other.targets)
        absent = {key: pa.nulls(len(self.table), like[key].type) for key in ("label", "confidence")}
        return replace(self, table=with_columns(self.table.select(["id", "source_version"]), absent))

    @classmethod
    def with_unique_ids(cls, both: Sequence[Predictions], rows: Sequence[int | None]) -> list["Side"]:
        """Read two sets of predictions that no job has checked, or their first `rows`. Refuse a repeated id."""
        tables = []
        for predictions, count in zip(both, rows, strict=True):
            table = pa.concat_tables(predictions.tables(["id", *compared_columns(predictions)]))[:count]
            if "source_version" not in table.column_names:
                table = table.append_column("source_version", pa.nulls(len(table), pa.string()))
            tables.append(table.set_column(0, "id", unsigned_ids(table["id"])))
        sides, ids = [], [each["id"] for each in _in_common_types(*(each.select(["id"]) for each in tables))]
        for predictions, table, codes in zip(both, tables, _coded(*ids), strict=True):
            if len(twins := np.flatnonzero(np.bincount(codes)[codes] > 1)):
                raise InputError(
                    f"{predictions.location!r} has several rows for the ids "
                    f"{quoted(table['id'].take(twins).unique().to_pylist(), most=3)}, and rows are compared by id."
                )
            sides.append(cls(table, predictions.model_id, codes))
        return sides


@dataclass(frozen=True)
class Comparison:
    # Changed labels, changed decisions and added rows, each in the new order; then removed, in the old
    table: pa.Table
    counts: Changes
    rows: tuple[np.ndarray, ...]  # for each of those four, where they are on their side
    marked: Counter[str]  # the rows of each kind that a gate is about. A target's begin with its name
    reasons: Counter[str]  # the added and replaced rows that are unfamiliar, by that column
    scored_new: np.ndarray  # where the added and replaced rows are that have a prediction
    new: np.ndarray  # where all of those are
    redecided: np.ndarray  # and the rows with another decision

    @classmethod
    def between(cls, old: Side, new: Side, key: str = "id") -> "Comparison":
        """Compare the rows that have the same `id`, or else the same `source_version`, target by target."""
        if (names := list(dict.fromkeys([*new.targets, *old.targets]))) == [""]:
            return cls._of_one(old, new, key)
        found = {name: cls._of_one(old.of_target(name, new), new.of_target(name, old), key) for name in names}
        first, each = found[names[0]], found.values()
        rows = tuple(np.concatenate(places) for places in zip(*(own.rows for own in each), strict=True))
        table = _stacked(found)
        changed, firsts = np.unique(rows[0], return_index=True)
        redecided = [own.redecided for own in each if own.counts.changed_decisions is not None]
        counts = replace(
            first.counts,
            changed=len(changed),
            unchanged=first.counts.changed + first.counts.unchanged - len(changed),
            causes=_by_cause(table["cause"].take(firsts)),
            transitions=[],
            changed_decisions=len(np.unique(np.concatenate(redecided))) if redecided else None,
            decision_transitions=[],
            targets={name: own.counts for name, own in found.items()},
        )
        marked = Counter({kind: first.marked[kind] for kind in ("new and failed", "shifted")})
        for name, own in found.items():
            marked.update(
                {column_of(name, kind): own.marked[kind] for kind in ("changed", "changed and replaced")}
            )
        return replace(
            first, table=table, counts=counts, rows=rows, marked=marked, reasons=_reasons(new, first.new)
        )

    @classmethod
    def _of_one(cls, old: Side, new: Side, key: str) -> "Comparison":
        before, after = _in_common_types(old.table, new.table)
        if key != "id":
            keys = [_numbered(side[key]) for side in (after, before)]
        elif old.codes is None:
            keys = [_joinable(side[key]) for side in (after, before)]
        else:
            keys = [pa.array(side.codes) for side in (new, old)]
        in_old = pc.index_in(*keys)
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
            causes=_by_cause(changed["cause"]),
            transitions=_transitions(was, after, "label", is_changed),
            changed_decisions=int(is_redecided.sum()) if has_rule else None,
            decision_transitions=_transitions(was, after, "decision", is_redecided) if has_rule else [],
        )
        rows = tuple(map(np.flatnonzero, (is_changed, is_redecided & ~is_changed, ~is_known, is_gone)))
        is_new, is_failed = is_replaced | ~is_known, np.asarray(after["label"].is_null(), bool)
        # It is no alarm that a row is mended.
        is_moved = (is_changed | is_redecided) & np.asarray(was["label"].is_valid())
        is_moved[is_moved] = ~_are_borderline(
            old.table.take(in_old.filter(is_moved)), new.table.filter(is_moved)
        )
        marks = {
            "new and failed": is_new & is_failed,
            "changed": is_moved,
            "changed and replaced": is_moved & is_replaced,
        }
        if key != "id":
            marks["shifted"] = is_known & _differs(before["id"].take(in_old), after["id"])
        marked = Counter({kind: int(is_marked.sum()) for kind, is_marked in marks.items()})
        table = pa.concat_tables([changed, redecided, added, removed])
        places = map(np.flatnonzero, (is_new & ~is_failed, is_new, is_redecided))
        return cls(table, counts, rows, marked, _reasons(new, np.flatnonzero(is_new)), *places)

    def examples(self, target: str = "") -> list[Json]:
        """List the first changed labels: of all targets, or of one."""
        table = self.table[: len(self.rows[0])]
        return list(
            (table.filter(pc.equal(table["target"], target)) if target else table)[:_EXAMPLES].to_pylist()
        )


def _by_cause(causes: pa.ChunkedArray) -> dict[str, int]:
    return dict.fromkeys(_CAUSES, 0) | count_values(causes)


def _reasons(side: Side, rows: np.ndarray) -> Counter[str]:
    has_column = "unfamiliar" in side.table.column_names
    return count_values(side.table["unfamiliar"].take(rows)) if has_column else Counter()


def _stacked(found: dict[str, Comparison]) -> pa.Table:
    """Put the targets' changes in one table, kind by kind. Labels become text, unless all have one type."""
    are_alike, pieces = len({own.table["new_label"].type for own in found.values()}) == 1, []
    for name, own in found.items():
        table = own.table.add_column(
            1, "target", pa.repeat(pa.scalar(name or None, pa.string()), len(own.table))
        )
        texts = {key: table[key].cast(pa.string()) for key in ("old_label", "new_label") if not are_alike}
        edges = edges_of(list(map(len, own.rows))).tolist()
        pieces.append([with_columns(table, texts)[start:stop] for start, stop in pairwise(edges)])
    return pa.concat_tables(chain.from_iterable(zip(*pieces, strict=True)), promote_options="default")


def suit_row_numbers(by_content: Changes, shifted: int, old: str | None, new: str | None) -> bool:
    """Tell whether two runs without ids are better compared by row number than they were by content.

    They are if rows were edited in place, so that hardly any other row has `shifted`; or if next to no row matched,
    because the two models read other columns.
    """
    in_both, edited = by_content.changed + by_content.unchanged, min(by_content.added, by_content.removed)
    if in_both < _FEW * edited:
        return old != new
    return edited > 0 and shifted <= _FEW * min(in_both, edited)


def _numbered(versions: pa.ChunkedArray) -> pa.Array:
    """Make versions unique, by counting those that recur: the second of a kind then matches the other side's second."""
    encoded = versions.combine_chunks().dictionary_encode(null_encoding="encode")
    codes = encoded.indices.to_numpy()
    order, turns = np.argsort(codes, kind="stable"), np.empty(len(codes), np.int64)
    turns[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    texts = (each.cast(pa.large_string()) for each in (versions, pa.array(turns), pa.scalar(" ")))
    return pc.binary_join_element_wise(*texts)


def _are_borderline(old: pa.Table, new: pa.Table) -> np.ndarray:
    """Mark the rows whose posteriors hardly moved, if the tables have any. The measure is Hellinger's distance."""
    names = [name for name in new.column_names if name.startswith("p_")]
    if not names or not set(names) <= set(old.column_names):
        return np.zeros(len(new), bool)
    squares = sum((np.sqrt(old[name].to_numpy()) - np.sqrt(new[name].to_numpy())) ** 2 for name in names)
    return np.asarray(squares < _BORDERLINE**2)


def _in_common_types(old: pa.Table, new: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Keep the columns that both have. Make text of ids or labels that are numbers on one side only."""
    shared = [
        name
        for name in ("id", *COMPARED, "decision")
        if name in old.column_names and name in new.column_names
    ]
    old, new = old.select(shared), new.select(shared)
    for name in ("id", "label"):
        if name in shared and old[name].type != new[name].type:
            old, new = (with_columns(table, {name: table[name].cast(pa.string())}) for table in (old, new))
    return old, new


def _joinable(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Widen text ids: all go into one hash table, which plain strings would limit to 2 GB."""
    return ids.cast(pa.large_string()) if pa.types.is_string(ids.type) else ids


def _coded(old: pa.ChunkedArray, new: pa.ChunkedArray) -> list[np.ndarray]:
    """Number the ids of both sides with one hash table. Sides with the same ids in the same order are hashed once."""
    ids = pa.chunked_array(old.chunks + ([] if old.equals(new) else new.chunks), old.type)
    chunks = _joinable(ids).dictionary_encode(null_encoding="encode").chunks
    codes = pa.chunked_array([chunk.indices for chunk in chunks], pa.int32()).to_numpy()
    return [codes[: len(old)], codes[len(codes) - len(new) :]]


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
