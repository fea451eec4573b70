"""Tables in scratch, which pass from task to task while the client holds only where they lie."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from distclass.compute.matrix import edges_of, overlaps
from distclass.store.location import Location


@dataclass(frozen=True, eq=False)
class Piece:
    """A table that one task wrote. It is an Arrow file, which keeps every type and needs no decoding."""

    file: Location
    rows: int

    @classmethod
    def write(cls, folder: Location, table: pa.Table) -> "Piece":
        file = folder / uuid.uuid4().hex  # a task that is run twice cannot spoil its first file
        file.write_bytes(as_bytes(table))
        return cls(file, len(table))

    def __call__(self) -> pa.Table:
        return as_table(self.file.read_bytes())


@dataclass(frozen=True, eq=False)
class Pieces:
    """Pieces that follow each other, at least one. Rows are found by their number."""

    pieces: Sequence[Piece]

    @cached_property
    def edges(self) -> np.ndarray:
        return edges_of([piece.rows for piece in self.pieces])

    def __len__(self) -> int:
        return int(self.edges[-1])

    def read(self, rows: range | None = None) -> pa.Table:
        wanted = overlaps(self.edges, range(len(self)) if rows is None else rows)
        tables = [self.pieces[number]()[own.start : own.stop] for number, own in wanted]
        return pa.concat_tables(tables or [self.pieces[0]()[:0]])


def as_bytes(table: pa.Table) -> bytes:
    content = pa.BufferOutputStream()
    with pa.ipc.new_stream(content, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return bytes(content.getvalue())


def as_table(content: bytes | pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()
