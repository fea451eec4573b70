"""Long tables in scratch, which pass from task to task while the client holds only where they lie."""

import uuid
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.store.location import Location

BATCH_ROWS = 2048
SECONDS_A_ROW = 5e-6  # to read, sort or join a row of a few columns
RANGE_ROWS = 2**18  # about how many rows a task merges

KeyRange = tuple[Any, Any]  # from one key up to another, which is left out; None is no bound


@dataclass(frozen=True, eq=False)
class Piece:
    """What one task wrote: a file of batches, each of which can be read alone."""

    file: Location
    rows: int
    offsets: list[int]  # of each batch, and of the end
    keys: list[Any]  # if it is sorted: the first of each batch, and the last of all

    @classmethod
    def write(cls, folder: Location, table: pa.Table, sort_by: str | None = None) -> "Piece":
        starts, keys = range(0, max(1, len(table)), BATCH_ROWS), []
        if sort_by is not None and len(table):
            table = table.sort_by(sort_by)
            keys = table[sort_by].take([*starts, len(table) - 1]).to_pylist()
        batches = [_serialised(table.slice(start, BATCH_ROWS)) for start in starts]
        file = folder / uuid.uuid4().hex  # a task that is run twice cannot spoil its first file
        file.write_bytes(b"".join(batches))
        return cls(file, len(table), [0, *accumulate(map(len, batches))], keys)

    def batches(self, first: int, stop: int) -> pa.Table:
        edges = self.offsets[first : stop + 1]
        content = pa.py_buffer(self.file.read_range(edges[0], edges[-1]))
        return pa.concat_tables(
            pa.ipc.open_stream(content[start - edges[0] : end - edges[0]]).read_all()
            for start, end in pairwise(edges)
        )

    def read(self, rows: range) -> pa.Table:
        first = min(rows.start // BATCH_ROWS, len(self.offsets) - 2)
        table = self.batches(first, max(first + 1, -(-rows.stop // BATCH_ROWS)))
        return table.slice(rows.start - first * BATCH_ROWS, len(rows))


def _serialised(table: pa.Table) -> pa.Buffer:
    content = pa.BufferOutputStream()
    with pa.ipc.new_stream(content, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return content.getvalue()


def overlaps(edges: np.ndarray, rows: range) -> Iterator[tuple[int, range]]:
    """For consecutive pieces with these edges: each that holds some of the rows, and which of its own those are."""
    for number in range(int(np.searchsorted(edges, rows.start, "right")) - 1, len(edges) - 1):
        start, stop = int(edges[number]), int(edges[number + 1])
        if start >= rows.stop:
            return
        if own := range(max(rows.start, start) - start, min(rows.stop, stop) - start):
            yield number, own


def edges_of(sizes: Any) -> np.ndarray:
    return np.append(0, np.cumsum(sizes, dtype=np.int64))


@dataclass(frozen=True, eq=False)
class Spool:
    """Pieces, at least one, that follow each other. Rows are found by their number."""

    pieces: Sequence[Piece]

    @cached_property
    def edges(self) -> np.ndarray:
        return edges_of([piece.rows for piece in self.pieces])

    def __len__(self) -> int:
        return int(self.edges[-1])

    def read(self, rows: range | None = None) -> pa.Table:
        wanted = overlaps(self.edges, range(len(self)) if rows is None else rows)
        tables = [self.pieces[number].read(own) for number, own in wanted]
        return pa.concat_tables(tables or [self.pieces[0].read(range(0))])


@dataclass(frozen=True, eq=False)
class Sorted:
    """Pieces, at least one, that are each sorted by `key`. A range costs two more batches a piece at worst."""

    key: str
    pieces: Sequence[Piece]

    def __len__(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def read(self, keys: KeyRange, numbered: str | None = None) -> pa.Table:
        """Read the rows whose keys are in a range, piece after piece. A column can say which piece each is from."""
        (low, high), tables = keys, {}
        for number, piece in enumerate(self.pieces):
            if not piece.rows or (low is not None and piece.keys[-1] < low):
                continue
            firsts = len(piece.keys) - 1
            first = 0 if low is None else max(0, bisect_left(piece.keys, low, hi=firsts) - 1)
            stop = firsts if high is None else bisect_left(piece.keys, high, hi=firsts)
            if first < stop:
                tables[number] = self._within(piece.batches(first, stop), keys)
        table = pa.concat_tables(list(tables.values()) or [self.pieces[0].read(range(0))])
        if numbered is None:
            return table
        numbers = np.repeat(
            np.array(list(tables), np.int64), np.array(list(map(len, tables.values())), np.int64)
        )
        return table.append_column(numbered, pa.array(numbers))

    def _within(self, table: pa.Table, keys: KeyRange) -> pa.Table:
        for bound, holds in zip(keys, (pc.greater_equal, pc.less), strict=True):
            if bound is not None:
                table = table.filter(holds(table[self.key], pa.scalar(bound, table[self.key].type)))
        return table


def key_ranges(*sides: Sorted) -> list[KeyRange]:
    """Cut all keys into ranges that hold about equally many of these sides' rows."""
    batches = sorted(
        (key, min(BATCH_ROWS, piece.rows - number * BATCH_ROWS))
        for side in sides
        for piece in side.pieces
        for number, key in enumerate(piece.keys[:-1])
    )
    before = edges_of([rows for _, rows in batches])[:-1]
    cuts = dict.fromkeys(batches[at + 1][0] for at in np.flatnonzero(np.diff(before // RANGE_ROWS)))
    return list(pairwise([None, *cuts, None]))
