"""Has the workers compare a run with the last, and write its changes.parquet."""

import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distclass.compute.pieces import Piece
from distclass.compute.shuffle import PART, PARTITION_BYTES, ROW, Source, by_key
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.tables.role_types import unsigned_ids
from distclass.messages import warn
from distclass.nightly.comparison import Comparison, Side, compared_columns, suit_row_numbers
from distclass.nightly.ledger import Part
from distclass.nightly.output import JobOutput, Latest
from distclass.nightly.record import CHANGES, PREDICTIONS, Changes, Record
from distclass.nightly.shares import Sample, sample_size
from distclass.store.columns import with_columns
from distclass.store.faults import retried
from distclass.store.formats import Json
from distclass.store.location import Location
from distclass.store.predictions import CHANGES_FORMAT, Predictions, part_name

_BYTES_A_ROW = 120


@dataclass(frozen=True)
class Previous:
    """Holds the run that latest.json named at the start."""

    record: Record
    predictions: Predictions

    @classmethod
    def read(cls, output: JobOutput, latest: Latest) -> "Previous | None":
        folder = output.run(latest.run_id)
        record = Record.read(folder) or Record(latest.run_id, latest.model_id)
        try:
            return cls(record, Predictions.open(folder / PREDICTIONS))
        except InputError as error:
            _warn_of_damage(error)
            return None

    def parts(self) -> dict[str, Location]:
        """Give the files of its parts, by their SHA-256."""
        names = map(part_name, range(self.predictions.parts))
        recorded = ((name, self.record.files.get(f"{PREDICTIONS}/{name}")) for name in names)
        return {file["sha256"]: self.predictions.location / name for name, file in recorded if file}


class _Unreadable(InputError):
    """A part of the last run is damaged."""


def _warn_of_damage(error: InputError) -> None:
    warn(f"The last run cannot be read, so this one is compared with nothing. {error}")


@dataclass(frozen=True)
class Compared:
    previous: Previous | None  # None too if it proved damaged
    changes: Changes
    marked: Counter[str]  # these two as in `Comparison`
    reasons: Counter[str]
    files: dict[str, Json]  # the checksums of the run's tables
    # Of the added and replaced rows that have a prediction: one from each task
    new_rows: list[Sample]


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
    stored = Predictions.open(run / PREDICTIONS)
    before = previous.predictions if previous else stored
    files = {part.file.path for part in parts}
    old = [
        at for at in range(before.parts) if previous and (before.location / part_name(at)).path not in files
    ]
    new = [
        at
        for at, part in enumerate(parts)
        if not (previous and part.file.parent.path == before.location.path)
    ]
    same = sum(part.tally.rows for part in parts) - (rows := sum(parts[at].tally.rows for at in new))
    rows += previous.record.counts.rows - same if previous and previous.record.counts else rows * bool(old)
    as_text = before.schema().field("id").type != stored.schema().field("id").type

    def side(
        predictions: Predictions, numbers: list[int], more: list[str], fault: type[InputError]
    ) -> list[Source]:
        names = ["id", *compared_columns(predictions, is_retrained), *more]
        return [
            partial(_read, predictions, names, as_text, fault, at) for at in numbers or [predictions.parts]
        ]

    sides = [side(before, old, [], _Unreadable), side(stored, new, ["unfamiliar"], InputError)]
    # With no old row to meet, each new part is compared alone.
    key, size = ("source_version" if by_content else "id") if old else None, rows * _BYTES_A_ROW
    sampled = sample_size(stored, -(-size // PARTITION_BYTES) if old else len(new))
    function = partial(
        _compare, before.model_id, stored.model_id, key or "id", max(before.parts, stored.parts), sampled
    )
    try:
        found = by_key(workspace, "compare", sides, key, function, size)
    except _Unreadable as error:
        _warn_of_damage(error)
        return compare(workspace, None, run, parts, work, by_content, is_retrained)
    schemas, counts, marked, reasons, samples = zip(*found.results, strict=True)
    changes, marks = _total(counts, unchanged=same), sum(marked, Counter[str]())
    if by_content and suit_row_numbers(changes, marks["shifted"], before.model_id, stored.model_id):
        return compare(workspace, previous, run, parts, work, False, is_retrained)
    write = partial(_write, run / CHANGES, work, schemas[0])
    pieces = [found.parts[at] for at in sorted(found.parts)]
    [checksum] = workspace.map("write-changes", write, [pieces], writes=[work])
    checksums = {f"{PREDICTIONS}/{part_name(at)}": part.checksum for at, part in enumerate(parts)}
    return Compared(
        previous, changes, marks, sum(reasons, Counter()), checksums | {CHANGES: checksum}, list(samples)
    )


def _read(
    stored: Predictions, names: list[str], as_text: bool, fault: type[InputError], number: int
) -> pa.Table:
    """Read a part's rows with their places. There are none after the last part."""
    try:
        is_part = number < stored.parts
        table = stored.part(number, names) if is_part else stored.schema().empty_table().select(names)
    except InputError as error:
        raise fault(str(error)) from None
    # An earlier release kept signed URLs as ids.
    ids = unsigned_ids(table["id"].cast(pa.string()) if as_text else table["id"])
    return with_columns(table, {"id": ids, PART: np.full(len(table), number), ROW: np.arange(len(table))})


def _compare(
    old_model: str | None,
    new_model: str | None,
    key: str,
    parts: int,
    sampled: int,
    old: pa.Table,
    new: pa.Table,
) -> tuple[pa.Table, tuple[pa.Schema, Changes, Counter[str], Counter[str], Sample]]:
    """Give the changes, placed by their kind, then their part, then their row; and their counts."""
    found = Comparison.between(Side(old, old_model), Side(new, new_model), key)
    places = [
        side.select([PART, ROW]).take(rows)
        for side, rows in zip((new, new, new, old), found.rows, strict=True)
    ]
    own = {
        PART: np.concatenate([kind * parts + each[PART].to_numpy() for kind, each in enumerate(places)]),
        ROW: pa.concat_tables(places)[ROW],
    }
    sample = Sample.of_rows(
        new[PART].to_numpy()[found.scored_new], new[ROW].to_numpy()[found.scored_new], sampled
    )
    return with_columns(found.table, own), (
        found.table.schema,
        found.counts,
        found.marked,
        found.reasons,
        sample,
    )


def _total(counts: Sequence[Changes], unchanged: int) -> Changes:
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
        targets={
            name: _total([each.targets[name] for each in counts], unchanged) for name in counts[0].targets
        },
    )


def _merged(transitions: Iterable[list[Json]]) -> list[Json]:
    moves = Counter[tuple[object, object]]()
    for move in chain.from_iterable(transitions):
        moves[move["from"], move["to"]] += move["rows"]
    return [{"from": old, "to": new, "rows": rows} for (old, new), rows in moves.most_common()]


def _write(target: Location, work: Location, schema: pa.Schema, changes: Sequence[Piece]) -> Json:
    """One file may outgrow memory, so it is built on a disk: that of `work`, or else the worker's own."""
    unique = [name for name in schema.names if name.endswith(("id", "version", "confidence"))]
    options = {"compression": "zstd", "use_dictionary": [name for name in schema.names if name not in unique]}
    with tempfile.TemporaryDirectory(dir=work.path if target.is_local else None) as folder:
        path = os.path.join(folder, target.name)
        with pq.ParquetWriter(
            path, CHANGES_FORMAT.on_schema(schema, {}), write_page_checksum=True, **options
        ) as writer:
            for piece in changes:
                writer.write_table(piece().sort_by(ROW).drop_columns([PART, ROW]))
        with open(path, "rb") as file:
            checksum = {
                "bytes": os.path.getsize(path),
                "sha256": hashlib.file_digest(file, "sha256").hexdigest(),
            }
        put = os.replace if target.is_local else target.fs.put_file
        retried(target, lambda: put(path, target.path), "write")
    return checksum
