"""The rows that a run must answer for; and those of a table, whose versions are hashes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.inputs.reader import Block, Reader
from distclass.inputs.rows import Rows
from distclass.model.alignment import Aligned, Alignment
from distclass.model.domain import Domain
from distclass.model.fused import Model
from distclass.nightly.caches import Segments
from distclass.nightly.index import Index, Places
from distclass.scoring.tally import Tally
from distclass.store.formats import Json
from distclass.store.hashes import row_hashes
from distclass.store.schema import Schema

_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_PART_ROWS, _PART_CELLS = 2**17, 2**23


@dataclass(eq=False)
class Tonight(ABC):
    listed: Reader  # gives the ids, labels, groups and kept columns
    index: Index
    made_by: Json  # what decides a row's features, besides its id and version
    caches: list[str] = field(default_factory=list)  # of features, by name
    extracted: int = 0

    @abstractmethod
    def missing(self, scores: Places) -> Reader:
        """Read the rows that have no cached score, with their `source_version` but no labels."""

    def review(self, cache: Segments) -> None:  # noqa: B027
        """Make sure that a cache does not answer with what an earlier release got wrong."""

    def discard_damaged(self) -> None:  # noqa: B027
        """Check the cached features that are in use, and remove the damaged ones."""

    def compact(self) -> None:  # noqa: B027
        """Drop the cached features of rows that are no longer listed."""


def part_rows(model: Model, source: Rows, most: int) -> int:
    columns = len(model.classes) * (1 + len(model.members)) + len(source.options["keep"])
    return source.settings[""].chunk_rows or max(1, min(most, _PART_CELLS // columns))


class TableRows(Tonight):
    """Reads a table, an array or a feature store. All features are at hand, so only scores are cached."""

    def __init__(self, source: Rows, model: Model, cuts: Sequence[Any]) -> None:
        reader = source.reader
        alignment = Alignment.between(reader.schema, model.schema, model.dtype, reader.name)
        survey = partial(_survey, reader.schema, alignment, model.domain)
        self._to_score = partial(_to_score, reader.schema, alignment)
        index = Index(source.workspace, reader, survey, part_rows(model, source, _PART_ROWS), cuts)
        # Where columns are matched by position, their order matters, and a row's hash does not show it.
        super().__init__(reader, index, {"columns": reader.schema.names})

    def missing(self, scores: Places) -> Reader:
        reader, parts = self.listed, self.index.parts
        if scores.missing.sum() < reader.rows:
            counts = dict(zip(parts, scores.missing.tolist(), strict=True))
            runs = list(reader.runs(parts, 0, self.index.workspace.runner.budget.threads))
            sections = [range(run[0].start, run[-1].stop) for run in runs]
            reader = reader.chosen(
                sections, [sum(map(counts.__getitem__, run)) for run in runs], partial(_unscored, scores)
            )
        return reader.mapped(self._to_score, labels=[])


def _survey(schema: Schema, alignment: Alignment, domain: Domain, block: Block) -> tuple[Block, Tally]:
    """Hash a block's rows and count its gaps, which must be known of cached rows too."""
    aligned = alignment(block.X)
    columns = block.columns | {"source_version": _versions(schema, block, aligned)}
    tally = Tally(empty=aligned.empty, unseen=aligned.unseen, shifts=domain.judge(aligned)[1])
    return Block(block.X, columns, block.kept), tally


def _versions(schema: Schema, block: Block, aligned: Aligned) -> pa.Array:
    versions = row_versions(block.X, schema)
    if len(aligned.blank):  # a job of format 1 has cached a class under its hash
        versions = pc.if_else(np.isin(np.arange(len(block)), aligned.blank), "empty", versions)
    return versions


def _unscored(scores: Places, start: int, block: Block) -> np.ndarray:
    return scores.missing_among(range(start, start + len(block)))


def _to_score(schema: Schema, alignment: Alignment, block: Block) -> Block:
    columns = {name: column for name, column in block.columns.items() if name in ("id", "error", "warning")}
    return Block(block.X, columns | {"source_version": _versions(schema, block, alignment(block.X))})


def row_versions(block: np.ndarray, schema: Schema) -> pa.Array:
    nibbles = row_hashes(block, schema)[:, None] >> np.arange(60, -4, -4, dtype=np.uint64)
    return pa.array(_HEX[nibbles & np.uint64(15)].view("S16").ravel(), pa.binary()).cast(pa.string())
