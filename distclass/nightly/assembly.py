"""The tasks that make a run's parts: they list a part's rows, score the new ones, and put it together."""

import hashlib
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import overlaps
from distclass.compute.pieces import Piece, as_bytes
from distclass.compute.shuffle import ROW, hashes_of
from distclass.images.failures import have_code
from distclass.inputs.archives.archive import KEPT
from distclass.inputs.reader import Block
from distclass.kernels.moments import Moments
from distclass.members.protocol import moments_of
from distclass.model.seen import Recogniser
from distclass.nightly.ledger import Part
from distclass.nightly.record import checksum_of
from distclass.nightly.rows import Unanswered
from distclass.scoring.loop import Scored
from distclass.scoring.per_group import MARKS, PATIENT, Verdicts
from distclass.scoring.table import PredictionTable
from distclass.scoring.tally import Tally
from distclass.store import predictions
from distclass.store.caches import Cache
from distclass.store.columns import columns_of, with_columns
from distclass.store.feature_store import ANY_COLUMN
from distclass.store.location import Location
from distclass.store.publish import publish_file
from distclass.store.schema import KEY_COLUMN, LABEL_COLUMN, PATIENT_COLUMN, key_column

HASH, _SEEN = "id_hash", "is_training_row"  # the latter is noted, since a label may come later
# What is noted of an answer beside its columns, and what of a row besides that
_OF_ANSWERS = pa.schema({"changed": pa.int64(), _SEEN: pa.bool_(), PATIENT_COLUMN: pa.int64()})
_NOTES = pa.schema([*_OF_ANSWERS, (HASH, pa.uint64()), (MARKS, pa.uint8())])
_LISTED = re.compile(f"id|source_version|group|{LABEL_COLUMN.pattern}|{KEY_COLUMN}")


@dataclass(frozen=True)
class Listed:
    """The rows of a part, before they have answers."""

    rows: range
    digest: str
    piece: Piece | None  # their keys, labels, groups and kept columns; None if a part has that digest
    gaps: Tally


def list_part(
    survey: Callable[[Block], tuple[Block, Tally]],
    salt: str,
    known: Collection[str | None],
    scratch: Location,
    rows: range,
    block: Block,
) -> Listed:
    block, gaps = survey(block)
    columns = {name: values for name, values in block.columns.items() if _LISTED.fullmatch(name)}
    # A copy, since a slice is written with some bytes of its neighbours
    table = pa.table(columns | {KEPT + name: values for name, values in block.kept.items()}).take(
        np.arange(len(rows))
    )
    digest = hashlib.sha256(salt.encode() + as_bytes(table)).hexdigest()
    piece = (
        None
        if digest in known
        else Piece.write(scratch, table.append_column("changed", block.columns["changed"]))
    )
    return Listed(rows, digest, piece, gaps)


def _are_final(answers: pa.Table) -> pa.ChunkedArray:
    """Mark the rows that have not failed, not even in one view."""
    is_final = answers["error"].is_null()
    return (
        pc.and_not(is_final, have_code(answers["warning"])) if "warning" in answers.column_names else is_final
    )


@dataclass(frozen=True, eq=False)
class Writer:
    """Writes parts, unless the published run has the same bytes."""

    notes: Cache
    work: Location
    model_id: str | None
    published: dict[str, Location]  # its parts, by their SHA-256

    def write(self, part: Part, table: pa.Table) -> Part:
        content = predictions.movable_part(table, self.model_id, not len(table), part.tally.all_seen)
        part = replace(part, checksum=checksum_of(content))
        with suppress(KeyError, FileNotFoundError):
            if (
                same := self.published[part.checksum["sha256"]]
            ).read_bytes() == content:  # and is not damaged
                return replace(part, file=same)
        publish_file(part.file, content, self.work)
        return part

    def with_verdicts(self, verdicts: Verdicts, folder: Location, numbered: tuple[int, Part]) -> Part:
        number, part = numbered
        table = verdicts.join(number, part.read(self.notes, None, [] if part.tally.rows else [PATIENT]))
        return self.write(replace(part, file=folder / predictions.part_name(number)), table)


@dataclass(frozen=True, eq=False)
class Assembly:
    """Says how answers become parts. Labels, groups and kept columns are no answers: they follow their source."""

    writer: Writer
    unfinished: Cache  # of the blocks that are scored, until a run holds them
    table: PredictionTable
    schema: pa.Schema  # of a part
    answers: list[str]  # its columns that follow from a row's features
    recogniser: Recogniser | None
    patient_key: str | None  # which takes the place of groups
    retries: bool  # whether a row that failed may succeed as it is

    def known(self, source: Part | str) -> pa.Table:
        """Read the answers that stand, of an earlier part or of a block that a killed run scored."""
        if isinstance(source, Part):
            table = source.read(self.writer.notes, self.answers, _OF_ANSWERS.names)
        else:
            table = self.unfinished.read(source)
        return table.filter(_are_final(table)).replace_schema_metadata()

    def keep_block(self, _rows: range, block: Scored) -> tuple[str, int, Moments]:
        """Cache a block's answers. Also count the rows that were scored, and give the moments of their features."""
        nulls = pa.nulls(len(block.table), pa.int64())
        seen = self.recogniser.has_rows(block.features) if self.recogniser else np.zeros(len(nulls), bool)
        table = with_columns(block.table, {"source_version": block.columns["source_version"]}).select(
            self.answers
        )
        notes = {"changed": nulls, _SEEN: seen, PATIENT_COLUMN: block.columns.get(PATIENT_COLUMN, nulls)}
        scored = block.features[np.asarray(block.table["error"].is_null())]
        return self.unfinished.add(with_columns(table, notes)), len(scored), moments_of(scored)

    def closing(self, file: Location) -> Part:
        """Write the part without rows that ends every run, so that no other need say that it is the last."""
        notes = _NOTES.append(pa.field(PATIENT, pa.int64())) if self.patient_key else _NOTES
        part = Part(file, {}, self.writer.notes.add(notes.empty_table()), Tally())
        return self.writer.write(part, self.schema.empty_table())

    def part(
        self,
        left: Unanswered,
        blocks: Sequence[str],
        edges: np.ndarray,
        task: tuple[int, Listed, range, Location],
    ) -> Part:
        """Put a part together from its earlier answers, and from some rows of the `blocks` that were just scored."""
        at, listed, scored, file = task
        tables = [
            self.unfinished.read(blocks[number])[own.start : own.stop]
            for number, own in overlaps(edges, scored)
        ]
        if at in left.answered:
            earlier = left.answered[at]()
            order = np.argsort(np.concatenate([earlier[ROW].to_numpy(), left.within(at)]))
            tables = [
                pa.concat_tables([earlier.select([*self.answers, *_OF_ANSWERS.names]), *tables]).take(order)
            ]
        assert listed.piece
        answers, own = pa.concat_tables(tables), listed.piece()
        columns: dict[str, Any] = {"group": pa.nulls(len(own), pa.string())} | columns_of(answers)
        labels = {
            name: own[name].combine_chunks() for name in filter(LABEL_COLUMN.fullmatch, own.column_names)
        }
        columns |= {name: own[name] for name in own.column_names if name not in (*labels, "source_version")}
        columns |= self.table.truth_columns(labels, len(own))
        table = pa.table(
            [columns.get(KEPT + name, columns.get(name)) for name in self.schema.names], schema=self.schema
        )
        notes = {name: columns[name] for name in _OF_ANSWERS.names}
        notes |= {HASH: hashes_of(own["id"]), MARKS: np.zeros(len(own), np.uint8)}
        notes |= {PATIENT: columns[key_column(self.patient_key)]} if self.patient_key else {}
        if (tally := Tally.of(table)).has_labels and self.recogniser:
            names = [
                name
                for name in (*answers.column_names, *own.column_names)
                if ANY_COLUMN.fullmatch(name) and name not in labels
            ]
            keys = {name: columns[name].combine_chunks() for name in names}
            marks = self.recogniser.marks(keys, answers[_SEEN].to_numpy())
            notes[MARKS], tally = marks.rows, tally.marked(table, marks)
        digest = listed.digest if not self.retries or pc.all(_are_final(answers)).as_py() else None
        part = Part(
            file,
            {},
            self.writer.notes.add(pa.table(notes)),
            tally + listed.gaps,
            own["id"][0].as_py(),
            digest,
        )
        return self.writer.write(part, table)
