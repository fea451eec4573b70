"""The rows that a run must answer for: their versions, and the features of those that have no answer yet."""

from binascii import hexlify
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.pieces import Piece, Pieces
from distclass.compute.shuffle import ROW
from distclass.inputs.archives.archive import Archive, keys_of
from distclass.inputs.archives.extraction import no_images
from distclass.inputs.archives.features import (
    cached_reader,
    made_by,
    view_caches,
    with_features,
)
from distclass.inputs.reader import Block, Reader
from distclass.inputs.rows import Rows
from distclass.model.alignment import Aligned, Alignment
from distclass.model.domain import Domain, shift_of
from distclass.model.fused import Model
from distclass.scoring.tally import Tally
from distclass.store.caches import Caches
from distclass.store.formats import Json
from distclass.store.hashes import row_hashes
from distclass.store.schema import PATIENT_COLUMN, Schema

_IMAGES_A_PART, _ROWS_A_PART, _CELLS_A_PART = 2**15, 2**17, 2**23


@dataclass(frozen=True)
class Unanswered:
    """The rows of some parts that no earlier run has an answer for."""

    parts: Sequence[range]
    answered: dict[int, Piece]  # by the place of their part, as `look_up` gives them

    @cached_property
    def counts(self) -> list[int]:
        return [len(rows) - getattr(self.answered.get(at), "rows", 0) for at, rows in enumerate(self.parts)]

    def within(self, at: int) -> np.ndarray:
        """Give their positions within one part."""
        is_left = np.ones(len(self.parts[at]), bool)
        is_left[self.answered[at]()[ROW].to_numpy() if at in self.answered else []] = False
        return np.flatnonzero(is_left)

    def in_block(self, start: int, block: Block) -> np.ndarray:
        """Give their positions within a block that begins at this row."""
        near = [
            at for at, rows in enumerate(self.parts) if rows.start < start + len(block) and start < rows.stop
        ]
        found = np.concatenate(
            [np.arange(0), *(self.within(at) + self.parts[at].start - start for at in near)]
        )
        return found[(found >= 0) & (found < len(block))]


@dataclass(frozen=True)
class Tonight:
    listed: Reader  # gives the ids, labels, groups and kept columns
    survey: Callable[[Block], tuple[Block, Tally]]  # gives such a block its versions, and counts its gaps
    features: Callable[[Unanswered], Reader]  # reads those rows, with their versions and no labels
    made_by: Json  # what decides a row's features, besides its id and version
    part_rows: int


def tonight(source: Rows, model: Model, caches: Caches, first_row: int = 0) -> Tonight:
    """Open the rows. If they have no ids, their numbers start at `first_row`."""
    columns = len(model.classes) * (1 + len(model.members)) + len(source.options["keep"])
    most = max(1, min(_IMAGES_A_PART if source.listing else _ROWS_A_PART, _CELLS_A_PART // columns))
    most = source.settings[""].chunk_rows or most
    if (archive := source.archive) is not None:
        view_caches(caches, archive)  # they are in use, even if no image is new
        listed, survey = replace(archive.reader(), empty=no_images(archive)), partial(_of_images, archive)
        features = partial(_image_features, source, archive, caches)
        return Tonight(listed, survey, features, made_by(archive.schema, source.extractor or {}), most)
    reader = source.reader
    if first_row:
        reader = reader.mapped(partial(_renumbered, first_row))
    alignment = Alignment.between(reader.schema, model.schema, model.dtype, reader.name)
    survey = partial(_of_table, reader.schema, alignment, model.domain)
    features = partial(_table_features, reader, alignment, source.workspace.runner.budget.threads)
    # Where columns are matched by position, their order matters, and a row's hash does not show it.
    return Tonight(reader, survey, features, {"columns": reader.schema.names}, most)


def _renumbered(first_row: int, block: Block) -> Block:
    return replace(block, columns=block.columns | {"id": pc.add(block.columns["id"], first_row)})


def _of_table(schema: Schema, alignment: Alignment, domain: Domain, block: Block) -> tuple[Block, Tally]:
    aligned = alignment(block.X)
    columns = {
        "source_version": _versions(schema, block, aligned),
        "changed": pa.nulls(len(block), pa.int64()),
    }
    tally = Tally(empty=aligned.empty, unseen=aligned.unseen, shifts=domain.judge(aligned)[1])
    return replace(block, columns=block.columns | columns), tally


def _versions(schema: Schema, block: Block, aligned: Aligned) -> pa.Array:
    versions = _row_versions(block.X, schema)
    if len(aligned.blank):
        versions = pc.if_else(np.isin(np.arange(len(block)), aligned.blank), "empty", versions)
    return versions


def _row_versions(block: np.ndarray, schema: Schema) -> pa.Array:
    """Give each row's hash as 16 hexadecimal digits."""
    digits = hexlify(row_hashes(block, schema).astype(">u8").tobytes())
    return pa.array(np.frombuffer(digits, "S16"), pa.string())


def _table_features(reader: Reader, alignment: Alignment, threads: int, left: Unanswered) -> Reader:
    if sum(left.counts) < reader.rows:
        counts = {rows: count for rows, count in zip(left.parts, left.counts, strict=True) if count}
        runs = list(reader.runs(list(counts), 0, threads))
        sections = [range(run[0].start, run[-1].stop) for run in runs]
        reader = reader.chosen(sections, [sum(map(counts.__getitem__, run)) for run in runs], left.in_block)
    return reader.mapped(partial(_row_to_score, reader.schema, alignment), labels=[])


def _row_to_score(schema: Schema, alignment: Alignment, block: Block) -> Block:
    columns = {name: column for name, column in block.columns.items() if name in ("id", "error", "warning")}
    return Block(block.X, columns | {"source_version": _versions(schema, block, alignment(block.X))})


def _of_images(archive: Archive, block: Block) -> tuple[Block, Tally]:
    versions = keys_of(pa.table(block.columns), archive.has_paths)["source_version"].combine_chunks()
    return _with_cells(archive.schema, replace(block, columns=block.columns | {"source_version": versions}))


def _with_cells(schema: Schema, block: Block) -> tuple[Block, Tally]:
    """Add to each file's version the hash of its cells of --with, which are a block's last features."""
    if not (own := Schema(schema.with_features)).features:
        return block, Tally()
    cells = block.X[:, -len(own.features) :]
    versions = pc.binary_join_element_wise(block.columns["source_version"], _row_versions(cells, own), " ")
    gaps = +Counter(dict(zip(own.names, np.isnan(cells).sum(axis=0).tolist(), strict=True)))
    empty = Counter({name: count for name, count in gaps.items() if count == len(cells)})
    tally = Tally(empty=empty, shifts=Counter({shift_of(name): count for name, count in gaps.items()}))
    return replace(block, columns=block.columns | {"source_version": versions}), tally


def _image_features(source: Rows, archive: Archive, caches: Caches, left: Unanswered) -> Reader:
    if sum(left.counts) < len(archive):
        files, scratch = archive.files, archive.scratch
        due = [at for at, count in enumerate(left.counts) if count]
        pieces = source.workspace.map(
            "find-new", lambda at: Piece.write(scratch, files.read(left.parts[at]).take(left.within(at))), due
        )
        share = archive.pictures and max(1, archive.pictures * sum(left.counts) // len(archive))
        archive = replace(archive, files=Pieces(list(pieces)), pictures=share)
    # With the versions as cached, so that a file that only gained or lost a twin does not count as replaced
    reader = cached_reader(with_features(source.workspace, archive, source.settings, caches), as_cached=True)
    return reader.mapped(partial(_image_to_score, archive.schema), labels=[])


def _image_to_score(schema: Schema, block: Block) -> Block:
    names = {
        "id",
        "source_version",
        "error",
        "warning",
        PATIENT_COLUMN,
        "group" if schema.group_tag else None,
    }
    columns = _with_cells(schema, block)[0].columns
    return Block(block.X, {name: column for name, column in columns.items() if name in names})
