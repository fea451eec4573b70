"""Brings the rows that share a key into one task: by dask.dataframe's shuffle, or at once if they fit in one.

Every join and grouping of long tables goes through `by_key`.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from distclass.compute.pieces import Piece, as_bytes, as_table
from distclass.compute.workspace import Workspace
from distclass.store.location import Location

R = TypeVar("R")
Source = Callable[[], pa.Table]  # reads one part of a long table, in a task
Numbered = tuple[int, int, Source]  # with the numbers of its side and of its part
PART, ROW = "_part", "_row"  # the columns that say where a row came from
PARTITION_BYTES = 48 * 2**20  # a task holds a few copies of so much
_SECONDS_A_BYTE = 2e-8


@dataclass(frozen=True)
class Regrouped(Generic[R]):
    parts: dict[int, Piece]  # the rows that came back, by their `PART`
    results: list[R]


def by_key(
    workspace: Workspace,
    name: str,
    sides: Sequence[Sequence[Source]],
    key: str | None,
    function: Callable[..., tuple[pa.Table | None, R]],
    size: float,
) -> Regrouped[R]:
    """Call a function on a table from each side, so that each value of `key` is in one call alone.

    The tables keep their order, and gain the columns `PART` and `ROW`. The function returns rows, which are regrouped
    by their `PART`, and a small result. Each side has at least one part, and all have about `size` bytes. With no key,
    each part of the last side is a call, beside the first part of the others.
    """
    scratch = workspace.scratch()
    is_final = key in (None, PART) or size <= PARTITION_BYTES  # no two calls then return rows of one part
    numbered = [[(side, *each) for each in enumerate(parts)] for side, parts in enumerate(sides)]
    work, sources = partial(_work, function, scratch, is_final), [each for own in numbered for each in own]
    if key and size > PARTITION_BYTES:
        found = _shuffled(workspace, name, sources, key, work, -int(-size // PARTITION_BYTES), scratch)
    else:
        calls = [sources] if key else [[*(own[0] for own in numbered[:-1]), each] for each in numbered[-1]]
        task, seconds = partial(_unshuffled, work), size * _SECONDS_A_BYTE
        found = list(workspace.map(name, task, calls, seconds=seconds, writes=[scratch]))
    written, sizes, results = zip(*found, strict=True)
    parts = {part: piece for own in written for part, piece in own.items()}
    if parts and not is_final:
        pieces = [piece for own in written for piece in own.values()]
        parts = by_key(workspace, name, [pieces], PART, _as_it_is, sum(sizes)).parts
    return Regrouped(parts, list(results))


def _as_it_is(table: pa.Table) -> tuple[pa.Table, None]:
    return table, None


def _read(part: int, source: Source) -> pa.Table:
    if PART in (table := source()).column_names:
        return table
    table = table.append_column(PART, pa.array(np.full(len(table), part, np.int32)))
    return table.append_column(ROW, pa.array(np.arange(len(table), dtype=np.int32)))


def _unshuffled(work: Callable[..., Any], sources: list[Numbered]) -> Any:
    return work([(side, _read(part, source)) for side, part, source in sources])


def _work(
    function: Callable[..., Any], scratch: Location, is_final: bool, tables: list[tuple[int, pa.Table]]
) -> tuple[dict[int, Piece], int, Any]:
    sides = [[table for own, table in tables if own == side] for side in range(tables[-1][0] + 1)]
    rows, result = function(*map(pa.concat_tables, sides))
    if not rows:
        return {}, 0, result
    parts = _split(rows, rows[PART].to_numpy()) if is_final else [(0, rows)]
    return {part: Piece.write(scratch, own) for part, own in parts}, rows.nbytes, result


def _split(table: pa.Table, codes: np.ndarray) -> Iterator[tuple[int, pa.Table]]:
    order = np.argsort(codes, kind="stable")
    table, (values, starts) = table.take(order), np.unique(codes[order], return_index=True)
    for value, (start, stop) in zip(values.tolist(), pairwise([*starts, len(table)]), strict=True):
        yield value, table[start:stop]


def hashes_of(keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Hash each value, none of which is null, to 64 bits."""
    from pandas.util import hash_array

    return np.asarray(hash_array(keys.to_numpy(zero_copy_only=False), categorize=False))


def _shuffled(
    workspace: Workspace,
    name: str,
    sources: list[Numbered],
    key: str,
    work: Callable[..., Any],
    count: int,
    scratch: Location,
) -> list[Any]:
    """Have Dask move the rows. They travel as Arrow batches in a frame's cells, so pandas changes no type."""
    import dask.dataframe as dd

    runner = workspace.cluster(writes=[scratch])
    deal, gather = runner.preflight.guarding(_deal), runner.preflight.guarding(_gather)
    dealt = dd.from_map(partial(deal, key, count), sources, meta=_frame([]), label=name)
    buckets = dealt.set_index("bucket", divisions=[*range(count), count - 1], shuffle_method="p2p")
    found = runner.collect(buckets.map_partitions(partial(gather, work), meta=_frame([])), name)
    return [pickle.loads(each) for each in found["content"]]


def _frame(cells: Sequence[tuple[int, int, int, bytes]]) -> Any:
    import pandas as pd

    frame = pd.DataFrame([each[:3] for each in cells], columns=["bucket", "side", "part"], dtype=np.int64)
    return frame.assign(content=pd.array([each[3] for each in cells], pd.ArrowDtype(pa.large_binary())))


def _deal(key: str, count: int, numbered: Numbered) -> Any:
    side, part, source = numbered
    table = _read(part, source)
    codes = (table[key].to_numpy() if key == PART else hashes_of(table[key])) % count
    # Each bucket must learn the columns of each side.
    batches = dict.fromkeys(range(count if part == 0 else 0), table[:0]) | dict(_split(table, codes))
    return _frame([(bucket, side, part, as_bytes(rows)) for bucket, rows in batches.items()])


def _gather(work: Callable[..., Any], frame: Any) -> Any:
    frame = frame.sort_values(["side", "part"])
    tables = [(side, as_table(cell)) for side, cell in zip(frame["side"], frame["content"], strict=True)]
    return _frame([(0, 0, 0, pickle.dumps(work(tables)))])
