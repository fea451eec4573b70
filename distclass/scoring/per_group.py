"""Adds the verdict of each row's group to predictions: in memory, or on the workers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.pieces import Piece
from distclass.compute.shuffle import PART, ROW, by_key
from distclass.compute.workspace import Workspace
from distclass.inputs.tables.keys import key_hashes
from distclass.messages import warn
from distclass.model.cases import group_codes
from distclass.model.fused import Model
from distclass.model.group_rule import GroupRule, mixed_groups
from distclass.model.seen import KNOWN_PATIENT, Known, Marks
from distclass.scoring.tally import Tally, counted_answers
from distclass.store import predictions
from distclass.store.columns import columns_of, with_columns
from distclass.store.formats import Json, read_footer
from distclass.store.location import Location
from distclass.store.predictions import Predictions
from distclass.store.schema import class_position
from distclass.store.targets import column_of, of_target

PATIENT = "linked_patient"  # the column of a stated identity, which takes the place of `group`
MARKS = "linked_marks"  # that of `Recogniser.marks`. The predictions of `predict` end up with neither
_MOST_UNFAMILIAR = 0.1  # of the rows of a group that gets a firm verdict
Rules = Mapping[str, GroupRule]  # by target. There are none without --per-group


def rules_of(model: Model, per_group: str | None) -> Rules:
    return {name: GroupRule(per_group, own.decision) for name, own in model.by_target().items() if per_group}


def groups_of(table: pa.Table) -> np.ndarray:
    """The code of each row's group. A row without a group is a group of its own."""
    return group_codes(_group_column(table)).astype(np.int64)


def _group_column(table: pa.Table) -> pa.Array:
    return table[PATIENT if PATIENT in table.column_names else "group"].combine_chunks()


def without_working_columns(table: pa.Table) -> pa.Table:
    return table.drop_columns([name for name in (PATIENT, MARKS) if name in table.column_names])


def posteriors_of(table: pa.Table, classes: Sequence[Any], prefix: str = "") -> np.ndarray:
    return np.column_stack([table[f"{prefix}p_{name}"].to_numpy() for name in classes])


def positions_of(column: pa.ChunkedArray, classes: Sequence[Any]) -> tuple[np.ndarray, list[Any]]:
    """Each label's position, or -1 for null; and the labels that are no class, which follow the classes."""
    encoded = column.combine_chunks().dictionary_encode()
    places = {label: class_position(label, classes) for label in encoded.dictionary.to_pylist()}
    unknown = sorted(label for label, place in places.items() if place < 0)
    places |= {label: len(classes) + place for place, label in enumerate(unknown)}
    return np.array([*places.values(), -1])[encoded.indices.fill_null(-1).to_numpy()], unknown


def with_verdicts(table: pa.Table, rules: Rules) -> pa.Table:
    for target, rule in rules.items():
        groups, prefix = groups_of(table), column_of(target, "group_")
        posteriors, is_unfamiliar = _pooled(rule, groups, of_target(table, target, rules))
        table = with_columns(table, rule.decision.columns(posteriors[groups], prefix, is_unfamiliar[groups]))
    return table


def _pooled(rule: GroupRule, groups: np.ndarray, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Give each group's posteriors, and whether it is unfamiliar: many of its rows are, or the one that decides."""
    rows, marks = posteriors_of(table, rule.decision.classes), np.asarray(table["unfamiliar"].is_valid())
    posteriors = rule.posteriors(groups, rows)
    is_unfamiliar = np.bincount(groups, marks) > _MOST_UNFAMILIAR * np.bincount(groups)
    is_unfamiliar[groups[marks & (rows == posteriors[groups]).all(axis=1)]] = True
    return posteriors, is_unfamiliar


def warn_of_other_units(model: Model, per_group: str | None) -> None:
    """A rule keeps its rates only for what it was fitted on: rows, or groups that are scored in one way."""
    if any(own.rule for own in model.by_target().values()) and (fitted := model.per_group) != per_group:
        units = f"groups (--per-group {fitted})" if fitted else "single rows"
        used = f"--per-group {per_group}" if per_group else "single rows"
        warn(f"The model's decision rule was fitted for {units}, and reaches other rates for {used}.")


def add_verdicts(
    workspace: Workspace, rules: Rules, scored: Location, tally: Tally, out: Location
) -> dict[str, Json]:
    """Copy the parts in `scored` to `out` with their groups' verdicts, and count those."""
    stored = Predictions.open(scored)
    parts = [partial(stored.part, part) for part in range(stored.parts)]
    verdicts, judged = judge_groups(workspace, rules, parts, tally)
    write = partial(_write_part, stored, verdicts, out)
    list(workspace.map("per-group", write, range(stored.parts), "Adding the verdicts"))
    predictions.mark_complete(out, stored.parts)
    return judged


def _write_part(scored: Predictions, verdicts: "Verdicts", out: Location, part: int) -> None:
    table = verdicts.join(part, scored.part(part))
    seen = read_footer(scored.location / predictions.part_name(part))["seen"]
    predictions.write_part(out, part, scored.parts, table, scored.model_id, seen=seen)


@dataclass(frozen=True)
class Verdicts:
    """The verdict of each row's group, by part."""

    rules: Rules
    parts: dict[int, Piece]

    def join(self, part: int, table: pa.Table) -> pa.Table:
        if part not in self.parts:  # it has no rows
            return without_working_columns(with_verdicts(table, self.rules))
        own = self.parts[part]().sort_by(ROW).drop_columns([PART, ROW])
        return with_columns(without_working_columns(table), columns_of(own))


def judge_groups(
    workspace: Workspace, rules: Rules, parts: Sequence[Callable[[list[str]], pa.Table]], of_rows: Tally
) -> tuple[Verdicts, dict[str, Json]]:
    """Judge groups whose rows may lie in any parts. Each part reads those of some columns that it has."""
    own = [
        column_of(target, name)
        for target, rule in rules.items()
        for name in ("truth", "unfamiliar", *(f"p_{each}" for each in rule.decision.classes))
    ]
    sources = [partial(_keyed, read, ["group", PATIENT, MARKS, *own]) for read in parts]
    judge = partial(_judge_all, rules, {target: Known(of_rows.of_target(target).seen) for target in rules})
    found = by_key(workspace, "per-group", [sources], "key", judge, of_rows.rows * (16 * len(own) + 32))
    judged = {}
    for target, rule in rules.items():
        tallies, mixed = zip(*(each[target] for each in found.results), strict=True)
        tally = sum(tallies, Tally())  # whose rows are groups
        counts = tally.to_json(rule.decision.classes)
        del counts["rows"], counts["failed"]
        judged[target] = {"rule": rule.name, "groups": tally.rows, **counts}
        if tally.labelled:
            judged[target]["mixed"] = sum(mixed)
    return Verdicts(rules, found.parts), judged


def _keyed(read: Callable[[list[str]], pa.Table], names: list[str]) -> pa.Table:
    """Add the hash of each row's group. Rows without one are spread evenly."""
    table = read(names)
    return table.append_column("key", pc.coalesce(key_hashes(_group_column(table)), np.arange(len(table))))


def _judge_all(
    rules: Rules, known: Mapping[str, Known], table: pa.Table
) -> tuple[pa.Table, dict[str, tuple[Tally, int]]]:
    columns, counts = dict[str, Any](), {}
    for target, rule in rules.items():
        verdicts, counts[target] = _judge(rule, known[target], of_target(table, target, rules))
        columns |= {column_of(target, f"group_{name}"): verdicts[name] for name in verdicts.column_names}
    return pa.table(columns | {PART: table[PART], ROW: table[ROW]}), counts


def _judge(rule: GroupRule, known: Known, table: pa.Table) -> tuple[pa.Table, tuple[Tally, int]]:
    groups, (labels, _) = groups_of(table), positions_of(table["truth"], rule.decision.classes)
    posteriors, is_unfamiliar = _pooled(rule, groups, table)
    of_groups = pa.table(rule.decision.columns(posteriors, "", is_unfamiliar))
    scored = ~np.isnan(posteriors[:, 0])
    answers, truth = rule.decision.decide(posteriors[scored]), rule.truth(groups, labels)[scored]
    labelled, right = int((truth >= 0).sum()), int((truth == answers).sum())
    tally = Tally(len(posteriors), 0, labelled, right, int(is_unfamiliar.sum()), **counted_answers(of_groups))
    # A group is known if any of its rows is.
    is_known = (np.bincount(groups, table[MARKS].to_numpy() & known.bits, len(scored)) > 0)[scored]
    if known.labelled:
        seen = Marks(KNOWN_PATIENT * is_known).count(truth >= 0, (truth == answers)[truth >= 0])
        tally = replace(tally, seen=seen)
    return of_groups.take(groups), (tally, mixed_groups(groups, labels))
