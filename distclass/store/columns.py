"""The ids, labels, groups and errors that lie beside a feature matrix."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.store.arrays import StoredArray
from distclass.store.location import Location

_CHUNK_ROWS = {True: 2**14, False: 2**18}  # by whether the values are text


@dataclass(frozen=True)
class RowNumbers:
    rows: int

    def read(self, rows: range | np.ndarray | None = None) -> pa.Array:
        rows = range(self.rows) if rows is None else rows
        return pa.array(np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows, pa.int64())


@dataclass(frozen=True)
class StoredColumn:
    """Values in their own type. Where some are unknown, `<name>_missing` says which."""

    values: StoredArray
    missing: StoredArray | None

    @classmethod
    def declare(
        cls, folder: Location, name: str, kind: pa.DataType, rows: int, chunk_rows: int, has_missing: bool
    ) -> "StoredColumn":
        dtype = str if _is_text(kind) else kind.to_pandas_dtype()
        return cls(
            StoredArray.create(folder / name, (rows,), dtype, chunk_rows),
            StoredArray.create(folder / f"{name}_missing", (rows,), bool, chunk_rows)
            if has_missing
            else None,
        )

    @classmethod
    def write(cls, folder: Location, name: str, column: pa.Array) -> "StoredColumn":
        chunk_rows = min(len(column), _CHUNK_ROWS[_is_text(column.type)])
        stored = cls.declare(folder, name, column.type, len(column), chunk_rows, column.null_count > 0)
        for chunk in stored.values.chunks:
            stored.put(chunk.start, column[chunk.start : chunk.stop])
        return stored

    def put(self, start: int, values: pa.Array) -> None:
        """Write whole chunks."""
        self.values.write(start, to_numpy(values))
        if self.missing is not None:
            self.missing.write(start, to_numpy(values.is_null()))

    @classmethod
    def open(cls, folder: Location, name: str, has_missing: bool) -> "StoredColumn":
        return cls(
            StoredArray.open(folder / name),
            StoredArray.open(folder / f"{name}_missing") if has_missing else None,
        )

    def read(self, rows: range | np.ndarray | None = None) -> pa.Array:
        return from_numpy(self.values.read(rows), None if self.missing is None else self.missing.read(rows))


Column = RowNumbers | StoredColumn  # a value for each row of a data set, read as Arrow


def to_numpy(column: pa.Array) -> np.ndarray:
    """The values, with "" or 0 for the unknown."""
    blank = pa.scalar("" if _is_text(column.type) else 0).cast(column.type)
    values = np.asarray(column.fill_null(blank).to_numpy(zero_copy_only=False))
    return values.astype(np.dtypes.StringDType()) if _is_text(column.type) else values


def from_numpy(values: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    if values.dtype.kind == "T":
        return pa.array(values.astype(object), pa.string(), mask=missing)
    return pa.array(values, mask=missing)


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def columns_of(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def with_columns(table: pa.Table, columns: dict[str, Any]) -> pa.Table:
    """Add these columns, or replace those of the same names."""
    return pa.table(columns_of(table) | columns)


def distinct_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """List the values but null, in the order of their first rows."""
    return list(column.unique().drop_null().to_pylist())


def codes_of(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Number values as they appear. A null is -1."""
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    return np.asarray(values.dictionary_encode().indices.fill_null(-1))


def value_counts(column: pa.Array | pa.ChunkedArray) -> dict[Any, int]:
    """Count the rows that have each value but null."""
    return {each["values"]: each["counts"] for each in column.drop_null().value_counts().to_pylist()}


def count_values(column: pa.Array | pa.ChunkedArray) -> Counter[str]:
    """Give the `value_counts` by each value as text."""
    return Counter({str(value): rows for value, rows in value_counts(column).items()})
