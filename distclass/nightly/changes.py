"""Has the workers compare a run with the last, a range of keys at a time, and write its changes.parquet."""

import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.tables.role_types import unsigned_ids
from distclass.messages import warn
from distclass.nightly.comparison import Comparison, Side, compared_columns, suit_row_numbers
from distclass.nightly.output import JobOutput, Latest
from distclass.nightly.record import CHANGES, PREDICTIONS, Changes, Record
from distclass.nightly.shares import Sample, sample_size
from distclass.nightly.snapshot import Earlier, Part
from distclass.scoring.per_group import with_columns
from distclass.store.faults import retried
from distclass.store.formats import Json
from distclass.store.location import Location
from distclass.store.predictions import CHANGES_FORMAT, Predictions, own_columns, part_name, read_part
from distclass.store.spool import SECONDS_A_ROW, KeyRange, Piece, Sorted, key_ranges

_PART_BITS, _KIND_BITS = 32, 60  # a change's place in the file: by its kind, then its part, then its row


@dataclass(frozen=True)
class Previous:
    """Holds the run that latest.json named at the start."""

    record: Record
    predictions: Predictions

    @classmethod
    def read(cls, output: JobOutput, latest: Latest) -> "Previous | None":
        folder = output.run(latest.run_id)
        record = Record.read(folder) or Record(latest.run_id, latest.model_id)
        with _unless_damaged():
            return cls(record, Predictions.open(folder / PREDICTIONS))
        return None

    def parts(self) -> Earlier:
        names = enumerate(map(part_name, range(self.predictions.parts)))
        recorded = ((number, name, self.record.files.get(f"{PREDICTIONS}/{name}")) for number, name in names)
        folder = self.predictions.location
        return {file["sha256"]: (number, folder / name) for number, name, file in recorded if file}


@contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        warn(f"The last run cannot be read, so this one is compared with nothing. {error}")


@dataclass(frozen=True)
class Compared:
    previous: Previous | None  # None too if it proved damaged
    changes: Changes
    marked: Counter[str]  # these two as in `Comparison`
    reasons: Counter[str]
    files: dict[str, Json]  # the checksums of the run's tables
    # Of the added and replaced rows that have a prediction: one from each range of keys
    new_rows: list[Sample]


@dataclass(frozen=True)
class _SortedSide:
    """The compared columns of predictions, by the key that matches their rows."""

    rows: Sorted
    model_id: str | None


def compare(
    workspace: Workspace,
    previous: Previous | None,
    run: Location,
    parts: Sequence[Part],
    work: Location,
    by_content: bool,
    is_retrained: bool,
) -> Compared:
    """Compare the parts as they read back, so that nothing unreadable is ever published.

    One that is the last run's own file has no change, and is left out on both sides. If the model `is_retrained`,
    the posteriors are read too, to tell the borderline rows.
    """
    stored, scratch = Predictions.open(run / PREDICTIONS), workspace.scratch()
    rows = [part.tally.rows for part in parts]
    same = {number: part.was for number, part in enumerate(parts) if part.was is not None}
    counted = previous.record.counts if previous else None
    differing = max(sum(rows), counted.rows if counted else 0) - sum(rows[number] for number in same)
    each = partial(workspace.map, seconds=2 * differing * SECONDS_A_ROW, writes=[scratch, work])
    key = "source_version" if by_content else "id"

    def side(predictions: Predictions, without: Collection[int | None], as_text: bool) -> _SortedSide:
        numbers = [number for number in range(predictions.parts) if number not in without]
        names = ["id", *compared_columns(predictions)]
        names += [
            name for name in own_columns(predictions.schema()) if is_retrained and name.startswith("p_")
        ]
        names += ["unfamiliar"] * (predictions is stored)
        read = partial(_sorted_part, predictions, names, key, scratch, as_text)
        pieces = list(each("sort-part", read, numbers))
        none = Piece.write(scratch, _compared(predictions.schema().empty_table().select(names), 0, as_text))
        return _SortedSide(Sorted(key, [none, *pieces]), predictions.model_id)

    old, as_text = None, False
    if previous:
        with _unless_damaged():
            as_text = previous.predictions.schema().field("id").type != stored.schema().field("id").type
            old = side(previous.predictions, set(same.values()), as_text)
    if old is None:
        previous, same, as_text = None, {}, False
    new = side(stored, same, as_text)
    old = old or replace(new, rows=Sorted(key, new.rows.pieces[:1]))
    ranges = key_ranges(old.rows, new.rows)
    function = partial(_compare, old, new, scratch, sample_size(stored, len(ranges)))
    pieces, counts, marked, reasons, samples = zip(
        *each("compare", function, ranges, "Comparing"), strict=True
    )
    changes = _total(counts, unchanged=sum(rows[number] for number in same))
    marks = sum(marked, Counter[str]())
    if by_content and suit_row_numbers(changes, marks["shifted"], old.model_id, new.model_id):
        return compare(workspace, previous, run, parts, work, False, is_retrained)
    write = partial(_write, run / CHANGES, work)
    [checksum] = each("write-changes", write, [Sorted("place", pieces)])
    files = {f"{PREDICTIONS}/{part_name(number)}": part.checksum for number, part in enumerate(parts)}
    return Compared(
        previous, changes, marks, sum(reasons, Counter()), files | {CHANGES: checksum}, list(samples)
    )


def _sorted_part(
    stored: Predictions, names: list[str], key: str, scratch: Location, as_text: bool, number: int
) -> Piece:
    table = read_part(stored.location, number, stored.parts, names)
    return Piece.write(scratch, _compared(table, number, as_text), key)


def _compared(table: pa.Table, number: int, as_text: bool) -> pa.Table:
    # An earlier release kept signed URLs as ids.
    ids = unsigned_ids(table["id"].cast(pa.string()) if as_text else table["id"])
    places = (number << _PART_BITS) + np.arange(len(table))
    return with_columns(table, {"id": ids, "place": places})


def _compare(
    old: _SortedSide, new: _SortedSide, scratch: Location, sampled: int, keys: KeyRange
) -> tuple[Piece, Changes, Counter[str], Counter[str], Sample]:
    before, after = (Side(side.rows.read(keys).sort_by("place"), side.model_id) for side in (old, new))
    found = Comparison.between(before, after, new.rows.key)
    places = [
        (kind << _KIND_BITS) + side.table["place"].to_numpy()[rows]
        for kind, (side, rows) in enumerate(zip((after, after, after, before), found.rows, strict=True))
    ]
    table = found.table.append_column("place", pa.array(np.concatenate(places)))
    parts, rows = np.divmod(after.table["place"].to_numpy()[found.scored_new], 1 << _PART_BITS)
    sample = Sample.of_rows(parts, rows, sampled)
    return Piece.write(scratch, table, "place"), found.counts, found.marked, found.reasons, sample


def _total(counts: Collection[Changes], unchanged: int) -> Changes:
    causes, redecided = Counter[str](), [each.changed_decisions for each in counts]
    for each in counts:
        causes.update(each.causes)
    return Changes(
        added=sum(each.added for each in counts),
        removed=sum(each.removed for each in counts),
        changed=sum(each.changed for each in counts),
        unchanged=unchanged + sum(each.unchanged for each in counts),
        replaced=sum(each.replaced for each in counts),
        causes=dict(causes),
        transitions=_merged(each.transitions for each in counts),
        changed_decisions=None if None in redecided else sum(filter(None, redecided)),
        decision_transitions=_merged(each.decision_transitions for each in counts),
    )


def _merged(transitions: Iterable[list[Json]]) -> list[Json]:
    moves = Counter[tuple[object, object]]()
    for move in chain.from_iterable(transitions):
        moves[move["from"], move["to"]] += move["rows"]
    return [{"from": old, "to": new, "rows": rows} for (old, new), rows in moves.most_common()]


def _write(target: Location, work: Location, changes: Sorted) -> Json:
    """One file may outgrow memory, so it is built on a disk: that of `work`, or else the worker's own."""
    schema = CHANGES_FORMAT.on_schema(changes.pieces[0].read(range(0)).drop_columns("place").schema, {})
    with tempfile.TemporaryDirectory(dir=work.path if target.is_local else None) as folder:
        path = os.path.join(folder, target.name)
        with pq.ParquetWriter(path, schema, write_page_checksum=True) as writer:
            for keys in key_ranges(changes):
                writer.write_table(changes.read(keys).sort_by("place").drop_columns("place"))
        with open(path, "rb") as file:
            checksum = {
                "bytes": os.path.getsize(path),
                "sha256": hashlib.file_digest(file, "sha256").hexdigest(),
            }
        put = os.replace if target.is_local else target.fs.put_file
        retried(target, lambda: put(path, target.path), "write")
    return checksum
