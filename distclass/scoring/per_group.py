"""Adds the verdict of each row's group to predictions: in memory, or on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.inputs.tables.keys import key_hashes
from distclass.messages import warn
from distclass.model.cases import group_codes
from distclass.model.decision import Decision
from distclass.model.group_rule import GroupRule, mixed_groups
from distclass.model.seen import KNOWN_PATIENT, Known, Marks
from distclass.scoring.tally import Tally, counted_answers
from distclass.store import predictions
from distclass.store.columns import to_numpy
from distclass.store.formats import read_footer
from distclass.store.location import Location
from distclass.store.predictions import Predictions
from distclass.store.schema import class_position
from distclass.store.spool import SECONDS_A_ROW

PATIENT = "linked_patient"  # the column of a stated identity, which takes the place of `group`
MARKS = "linked_marks"  # that of `Recogniser.marks`. The predictions of `predict` end up with neither
_MOST_UNFAMILIAR = 0.1  # of the rows of a group that gets a firm verdict
_BUCKET_COPIES = 8  # of its rows, which the task that judges a bucket holds at worst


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


def with_columns(table: pa.Table, columns: dict[str, Any]) -> pa.Table:
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns})


def with_verdicts(table: pa.Table, rule: GroupRule | None) -> pa.Table:
    if rule is None:
        return table
    groups = groups_of(table)
    posteriors, is_unfamiliar = _pooled(rule, groups, table)
    return with_columns(table, rule.decision.columns(posteriors[groups], "group_", is_unfamiliar[groups]))


def _pooled(rule: GroupRule, groups: np.ndarray, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Give each group's posteriors, and whether it is unfamiliar: many of its rows are, or the one that decides."""
    rows, marks = posteriors_of(table, rule.decision.classes), np.asarray(table["unfamiliar"].is_valid())
    posteriors = rule.posteriors(groups, rows)
    is_unfamiliar = np.bincount(groups, marks) > _MOST_UNFAMILIAR * np.bincount(groups)
    is_unfamiliar[groups[marks & (rows == posteriors[groups]).all(axis=1)]] = True
    return posteriors, is_unfamiliar


def warn_of_other_units(decision: Decision, per_group: str | None) -> None:
    """A rule keeps its rates only for what it was fitted on: rows, or groups that are scored in one way."""
    if decision.rule and (fitted := decision.rule.goal.per_group) != per_group:
        units = f"groups (--per-group {fitted})" if fitted else "single rows"
        used = f"--per-group {per_group}" if per_group else "single rows"
        warn(f"The model's decision rule was fitted for {units}, and reaches other rates for {used}.")


@dataclass(frozen=True)
class GroupTally:
    rule: GroupRule
    tally: Tally  # whose rows are groups
    mixed: int

    def to_json(self) -> dict[str, Any]:
        counts = self.tally.to_json(self.rule.decision.classes)
        del counts["rows"], counts["failed"]
        mixed = {"mixed": self.mixed} if self.tally.labelled else {}
        return {"rule": self.rule.name, "groups": self.tally.rows, **counts, **mixed}


def add_verdicts(
    workspace: Workspace, rule: GroupRule, scored: Location, tally: Tally, out: Location
) -> GroupTally:
    """Copy the parts in `scored` to `out` with their groups' verdicts, and count those."""
    stored = Predictions.open(scored)
    shuffle, parts = Shuffle.of(workspace, rule, tally.rows, stored.parts), range(stored.parts)
    list(workspace.map("per-group", partial(_deal_part, shuffle, scored), parts, "Gathering groups"))
    judged = shuffle.judge(workspace, tally)
    list(workspace.map("per-group", partial(_join_part, shuffle, stored, out), parts, "Adding the verdicts"))
    predictions.mark_complete(out, stored.parts)
    return judged


def _deal_part(shuffle: "Shuffle", scored: Location, part: int) -> None:
    shuffle.deal(part, predictions.read_part(scored, part, shuffle.parts, shuffle.columns))


def _join_part(shuffle: "Shuffle", scored: Predictions, out: Location, part: int) -> None:
    table = shuffle.join(part, predictions.read_part(scored.location, part, scored.parts))
    seen = read_footer(scored.location / predictions.part_name(part))["seen"]
    predictions.write_part(out, part, scored.parts, table, scored.model_id, seen=seen)


@dataclass(frozen=True)
class Shuffle:
    """Gives verdicts to groups whose rows may lie in any parts.

    Tasks `deal` each part's rows into buckets by group, `judge` each bucket, and `join` each part with its
    verdicts. All of it passes through scratch; the client sees only counts.
    """

    rule: GroupRule
    parts: int
    scratch: Location
    buckets: int

    @classmethod
    def of(cls, workspace: Workspace, rule: GroupRule, rows: int, parts: int) -> "Shuffle":
        runner = workspace.runner_for(rows * SECONDS_A_ROW, writes=[scratch := workspace.scratch()])
        size = rows * _BUCKET_COPIES * (8 * len(rule.decision.classes) + 64)
        buckets = max(1, -(-size // runner.budget.task_memory))
        return cls(rule, parts, scratch, buckets)

    @property
    def columns(self) -> list[str]:
        return [
            "group",
            PATIENT,
            MARKS,
            "truth",
            "unfamiliar",
            *(f"p_{name}" for name in self.rule.decision.classes),
        ]

    def deal(self, part: int, table: pa.Table) -> None:
        table = table.select([name for name in self.columns if name in table.column_names])
        rows, group = np.arange(len(table)), _group_column(table)
        hashes = to_numpy(key_hashes(group)) % self.buckets
        buckets = np.where(to_numpy(group.is_valid()), hashes, (part + rows) % self.buckets)
        table = with_columns(table, {"row": rows}).take(np.argsort(buckets, kind="stable"))
        _write_pieces(self.scratch / f"rows-{part}", table, np.bincount(buckets, minlength=self.buckets))

    def judge(self, workspace: Workspace, of_rows: Tally) -> GroupTally:
        judge, buckets = partial(self._judge, Known(of_rows.seen)), range(self.buckets)
        tallies, mixed = zip(*workspace.map("per-group", judge, buckets, "Judging groups"), strict=True)
        return GroupTally(self.rule, sum(tallies, Tally()), sum(mixed))

    def _judge(self, known: Known, bucket: int) -> tuple[Tally, int]:
        pieces = [_read_piece(self.scratch / f"rows-{part}", bucket) for part in range(self.parts)]
        table, rule = pa.Table.from_batches(pieces), self.rule
        groups, (labels, _) = groups_of(table), positions_of(table["truth"], rule.decision.classes)
        posteriors, is_unfamiliar = _pooled(rule, groups, table)
        of_groups = pa.table(rule.decision.columns(posteriors, "", is_unfamiliar))
        verdicts = of_groups.rename_columns([f"group_{name}" for name in of_groups.column_names]).take(groups)
        sizes = np.array(list(map(len, pieces)))
        _write_pieces(self.scratch / f"verdicts-{bucket}", verdicts.append_column("row", table["row"]), sizes)
        scored = ~np.isnan(posteriors[:, 0])
        answers, truth = rule.decision.decide(posteriors[scored]), rule.truth(groups, labels)[scored]
        labelled, right = int((truth >= 0).sum()), int((truth == answers).sum())
        tally = Tally(
            len(posteriors), 0, labelled, right, int(is_unfamiliar.sum()), **counted_answers(of_groups)
        )
        # A group is known if any of its rows is.
        is_known = (np.bincount(groups, table[MARKS].to_numpy() & known.bits, len(scored)) > 0)[scored]
        if known.labelled:
            tally = replace(
                tally, seen=Marks(KNOWN_PATIENT * is_known).count(truth >= 0, (truth == answers)[truth >= 0])
            )
        return tally, mixed_groups(groups, labels)

    def join(self, part: int, table: pa.Table) -> pa.Table:
        pieces = [_read_piece(self.scratch / f"verdicts-{bucket}", part) for bucket in range(self.buckets)]
        verdicts = pa.Table.from_batches(pieces).sort_by("row").drop_columns("row")
        return with_columns(
            without_working_columns(table), {name: verdicts[name] for name in verdicts.column_names}
        )


def _write_pieces(file: Location, table: pa.Table, sizes: np.ndarray) -> None:
    """An Arrow file of consecutive pieces, each of which can be read alone."""
    whole = pa.record_batch([column.combine_chunks() for column in table.columns], table.column_names)
    content = pa.BufferOutputStream()
    with pa.ipc.new_file(content, whole.schema) as writer:
        for start, stop in pairwise([0, *np.cumsum(sizes)]):
            writer.write_batch(whole.slice(start, stop - start))
    file.write_bytes(content.getvalue().to_pybytes())


def _read_piece(file: Location, number: int) -> pa.RecordBatch:
    with file.open() as content:
        return pa.ipc.open_file(content).get_batch(number)
