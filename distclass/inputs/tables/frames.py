"""Read columns that have types: Parquet and Feather files, and pandas, Dask and Arrow tables."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables.columns import (
    UNNAMED,
    Batch,
    Columns,
    ReadOptions,
    Request,
    block_rows,
    header_names,
    rows_after,
)
from distclass.inputs.tables.roles import arrow_column
from distclass.inputs.tables.streams import open_bytes, refusing_damage
from distclass.store.location import Location

_INDEX = "__index_level_0__"  # as Arrow names an index that has no name


def open_parquet(location: Location, _: ReadOptions) -> Columns:
    from pyarrow import parquet

    def pieces(wanted: list[str]) -> Iterator[pa.RecordBatch]:
        with open_bytes(location) as stream:
            # Without a buffer size a whole row group is held, however large.
            file = parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            yield from file.iter_batches(block_rows(len(wanted)), columns=wanted, use_threads=False)

    with open_bytes(location) as stream, refusing_damage(location, ValueError):
        return _open_batches(str(location), "parquet", parquet.ParquetFile(stream).schema_arrow, pieces)


def open_feather(location: Location, _: ReadOptions) -> Columns:
    def pieces(_: list[str]) -> Iterator[pa.RecordBatch]:
        with open_bytes(location) as stream:
            file = pa.ipc.open_file(stream)
            yield from map(file.get_batch, range(file.num_record_batches))

    with open_bytes(location) as stream, refusing_damage(location, ValueError):
        return _open_batches(str(location), "feather", pa.ipc.open_file(stream).schema, pieces)


def open_arrow(table: pa.Table) -> Columns:
    return _open_batches("The Arrow table", "memory", table.schema, lambda _: table.to_batches())


def _open_batches(
    name: str, format: str, schema: pa.Schema, pieces: Callable[[list[str]], Iterable[pa.RecordBatch]]
) -> Columns:
    names = header_names(schema.names)
    stored = dict(zip(names, schema.names, strict=True))

    def batches(request: Request) -> Iterator[Batch]:
        wanted = [stored[column] for column in request.columns]
        done, step = 0, block_rows(len(wanted))
        with refusing_damage(name, ValueError):
            for piece in (piece.select(wanted) for piece in pieces(wanted)):
                piece.validate(full=True)  # a damaged file can hold offsets and codes that point anywhere
                for start in range(0, max(1, piece.num_rows), step):
                    part = piece.slice(start, step)
                    columns = dict(zip(request.columns, part.columns, strict=True))
                    yield Batch(columns, part.num_rows, rows_after(name, done))
                    done += part.num_rows

    written = schema.pandas_metadata or {}
    index = [column for column in written.get("index_columns", []) if column in names]
    # Parquet keeps a pandas categorical of numbers as plain numbers.
    categorical = {
        c.get("field_name") for c in written.get("columns", []) if c.get("pandas_type") == "categorical"
    }
    categorical |= {n for n, kind in zip(names, schema.types, strict=True) if pa.types.is_dictionary(kind)}
    row_names = index[0] if len(index) == 1 else None
    return Columns(name, names, batches, format, categorical=frozenset(categorical), row_names=row_names)


def open_pandas(frame: Any) -> Columns:
    import pandas as pd

    counts_rows = frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame)))
    return _open_partitions("The DataFrame", frame, lambda: [frame], with_index=not counts_rows)


def open_dask(frame: Any) -> Columns:
    def partitions() -> Iterator[Any]:
        return (frame.get_partition(number).compute() for number in range(frame.npartitions))

    # An index without a name usually starts again in each partition.
    return _open_partitions("The Dask DataFrame", frame, partitions, with_index=frame.index.name is not None)


def _open_partitions(name: str, frame: Any, partitions: Any, with_index: bool) -> Columns:
    columns = header_names(frame.columns)
    levels = _index_names(frame, columns) if with_index else {}
    positions = {column: position for position, column in enumerate(columns)}

    def columns_of(part: Any, wanted: Sequence[str]) -> dict[str, pa.Array]:
        index = {
            c: arrow_column(part.index.get_level_values(levels[c]).to_series()) for c in wanted if c in levels
        }
        return index | _arrow_columns(part, {c: positions[c] for c in wanted if c in positions})

    def batches(request: Request) -> Iterator[Batch]:
        done, step = 0, block_rows(len(request.columns))
        for partition in partitions():
            if header_names(partition.columns) != columns:
                raise InputError(f"{name}: the partition after row {done} has other columns than the first.")
            for start in range(0, max(1, len(partition)), step):
                part = partition.iloc[start : start + step]
                yield Batch(columns_of(part, request.columns), len(part), rows_after(name, done))
                done += len(part)

    row_names = next(iter(levels)) if len(levels) == 1 else None
    return Columns(name, [*columns, *levels], batches, "memory", row_names=row_names)


def _arrow_columns(part: Any, positions: dict[str, int]) -> dict[str, pa.Array]:
    """Plain numbers are taken a type at a time, because pandas is slow to hand out single columns."""
    dtypes, columns = list(part.dtypes), {}
    by_dtype = defaultdict(list)
    for name, position in positions.items():
        dtype = dtypes[position]
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.isnative:
            by_dtype[dtype].append(name)
        else:
            columns[name] = arrow_column(part.iloc[:, position])
    for names in by_dtype.values():
        numbers = np.ascontiguousarray(part.iloc[:, [positions[name] for name in names]].to_numpy().T)
        columns.update(zip(names, map(pa.array, numbers), strict=True))
    return columns


def _index_names(frame: Any, columns: list[str]) -> dict[str, int]:
    """Find the levels of the index that can serve as columns."""
    names = list(getattr(frame.index, "names", None) or [frame.index.name])
    if names == [None]:
        return {} if _INDEX in columns or f"{UNNAMED}0" in columns else {_INDEX: 0}
    return {
        str(name): level for level, name in enumerate(names) if name is not None and str(name) not in columns
    }
