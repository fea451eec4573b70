"""Read tables in memory: those of pandas, Dask and Arrow."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables.columnar import Piece, open_batches
from distclass.inputs.tables.columns import (
    UNNAMED,
    Batch,
    Columns,
    Request,
    header_names,
    rows_after,
)
from distclass.inputs.tables.role_types import arrow_column

_INDEX = "__index_level_0__"  # as Arrow names an index that has no name


def open_arrow(table: pa.Table) -> Columns:
    def pieces(wanted: list[str], _: Request) -> Iterator[Piece]:
        done = 0
        for batch in table.select(wanted).to_batches():
            yield batch, partial(int, done)
            done += batch.num_rows

    return open_batches("The Arrow table", "memory", table.schema, pieces)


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
        done, step = 0, request.step
        for partition in partitions():
            if header_names(partition.columns) != columns:
                raise InputError(f"{name}: the partition after row {done} has other columns than the first.")
            for start in range(0, max(1, len(partition)), step):
                part = partition.iloc[start : start + step]
                yield Batch(columns_of(part, request.columns), len(part), rows_after(name, done))
                done += len(part)

    row_names = next(iter(levels)) if len(levels) == 1 else None
    types = {
        column: getattr(dtype, "pyarrow_dtype", pa.null())
        for column, dtype in zip(columns, frame.dtypes, strict=True)
        if str(dtype) == "object" or hasattr(dtype, "pyarrow_dtype")
    }
    types |= {
        column: arrow_column(frame.head(0).iloc[:, positions[column]]).type
        for column, dtype in zip(columns, frame.dtypes, strict=True)
        if getattr(dtype, "ordered", False)
    }
    return Columns(name, [*columns, *levels], batches, "memory", row_names=row_names, types=types)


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
