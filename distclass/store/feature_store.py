"""The feature store: a zarr group whose manifest, in the group's attributes, is written last."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError
from distclass.store.arrays import ARRAY_FILE, StoredArray, create_group, default_chunk_rows
from distclass.store.columns import Column, RowNumbers, StoredColumn
from distclass.store.formats import Format, read_json
from distclass.store.location import Location
from distclass.store.publish import Output
from distclass.store.schema import Schema

FORMAT = Format("feature store", 1)
COLUMNS = ("id", "label", "group", "error", "source_version")
OWN_FILES = rf"zarr\.json|(X|{'|'.join(COLUMNS)})(_missing)?/{ARRAY_FILE}"
_SLICE_ROWS = 2**20
_OPEN_ENDED = 2**48  # rows declared while their number is not yet known


@dataclass(frozen=True)
class Dataset:
    """Rows that workers can read by path."""

    name: str  # for messages: what the user gave
    X: StoredArray
    schema: Schema
    columns: dict[str, Column]  # by the names in COLUMNS; "id" is always there

    @property
    def rows(self) -> int:
        return self.X.shape[0]

    @property
    def grouped_by(self) -> str | None:
        return (self.schema.group or "groups") if "group" in self.columns else None

    def column(self, name: str, rows: range | None = None) -> pa.Array | None:
        return self.columns[name].read(rows) if name in self.columns else None

    def value_counts(self, name: str) -> Counter[Any]:
        """How often each known value of a column occurs."""
        counts: Counter[Any] = Counter()
        for start in range(0, self.rows, _SLICE_ROWS) if name in self.columns else ():
            values = self.columns[name].read(range(start, min(self.rows, start + _SLICE_ROWS))).drop_null()
            counts.update({entry["values"]: entry["counts"] for entry in values.value_counts().to_pylist()})
        return counts

    def summary(self) -> dict[str, Any]:
        """Describe the rows as `ingest` and `inspect` report them."""
        classes, errors = self.value_counts("label"), self.value_counts("error")
        return {
            "rows": self.rows,
            "features": len(self.schema.features),
            "failed": sum(errors.values()),
            "classes": {str(name): classes[name] for name in sorted(classes)},
            "unlabelled": self.rows - sum(classes.values()),
            "grouped_by": self.grouped_by,
            "columns": self.schema.names,
            "set_aside": self.schema.set_aside,
        }

    def with_columns(self, folder: Location, columns: dict[str, pa.Array | None]) -> "Dataset":
        """The same rows with these columns, which are written to `folder`."""
        given = {
            name: StoredColumn.write(folder, name, values)
            for name, values in columns.items()
            if values is not None
        }
        return replace(self, columns={**self.columns, **given})


class MatrixWriter:
    """Takes blocks of any size, in order, and writes each chunk of `X` once."""

    def __init__(self, store: Location, chunk_rows: int | None) -> None:
        self._location, self._chunk_rows = store / "X", chunk_rows
        self._array: StoredArray | None = None
        self._waiting: list[np.ndarray] = []
        self._written = 0

    def append(self, block: np.ndarray) -> None:
        self._waiting.append(block)
        self._chunk_rows = self._chunk_rows or default_chunk_rows(block.shape[1] * block.itemsize)
        ready = sum(map(len, self._waiting)) // self._chunk_rows * self._chunk_rows
        if ready:
            rows = block if len(self._waiting) == 1 else np.concatenate(self._waiting)
            if self._array is None:
                self._array = StoredArray.create(
                    self._location, (_OPEN_ENDED, rows.shape[1]), rows.dtype, self._chunk_rows
                )
            self._array.write(self._written, rows[:ready])
            self._written += ready
            self._waiting = [rows[ready:].copy()] if ready < len(rows) else []

    def close(self, width: int) -> StoredArray:
        empty = np.empty((0, width), np.float64 if self._array is None else self._array.dtype)
        rest = np.concatenate(self._waiting) if self._waiting else empty
        chunk_rows = len(rest) if self._array is None else self._array.chunk_rows
        array = StoredArray.create(self._location, (self._written + len(rest), width), rest.dtype, chunk_rows)
        array.write(self._written, rest)
        return array


def finish_store(
    store: Location, name: str, X: StoredArray, schema: Schema, columns: dict[str, pa.Array | None]
) -> Dataset:
    """Write the columns beside a finished `X`, then the manifest."""
    given = {"id": RowNumbers(X.shape[0])} | {
        key: values for key, values in columns.items() if values is not None
    }
    stored = {key: StoredColumn.write(store, key, values) for key, values in given.items()}
    manifest = {
        **FORMAT.stamped(),
        "rows": X.shape[0],
        "schema": schema.to_json(),
        "columns": {key: {"has_missing": column.missing is not None} for key, column in stored.items()},
    }
    create_group(store, {"distclass": manifest})
    return Dataset(name, X, schema, dict(stored))


def read_manifest(location: Location) -> dict[str, Any] | None:
    group = read_json(location / "zarr.json")
    attributes = group.get("attributes") if isinstance(group, dict) else None
    manifest = attributes.get("distclass") if isinstance(attributes, dict) else None
    return manifest if FORMAT.is_on(manifest) else None


def _is_only_a_store(location: Location) -> bool:
    return read_manifest(location) is not None and location.holds_only(OWN_FILES)


OUTPUT = Output("a feature store", _is_only_a_store, "zarr.json")


def open_store(location: Location) -> Dataset:
    manifest = FORMAT.accept(read_manifest(location), location)
    if manifest is None:
        raise InputError(f"{location!r} is not a feature store: it has no manifest.")
    try:
        schema, rows = Schema.from_json(manifest["schema"]), manifest["rows"]
        listed = manifest["columns"]
        missing = {name: listed[name]["has_missing"] for name in COLUMNS if name in listed or name == "id"}
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"The manifest of {location!r} is damaged ({error!r}). Ingest the data again."
        ) from error
    X = StoredArray.open(location / "X")
    columns = {name: StoredColumn.open(location, name, has_missing) for name, has_missing in missing.items()}
    shapes = {X.shape[:1], *(column.values.shape for column in columns.values())}
    if shapes != {(rows,)} or X.shape[1:] != (len(schema.features),):
        raise InputError(
            f"The arrays of {location!r} do not have the shape that its manifest gives. Ingest the data again."
        )
    return Dataset(str(location), X, schema, dict(columns))


def stored_arrays(dataset: Dataset) -> list[StoredArray]:
    columns = [column for column in dataset.columns.values() if isinstance(column, StoredColumn)]
    return [
        dataset.X,
        *(part for column in columns for part in (column.values, column.missing) if part is not None),
    ]
