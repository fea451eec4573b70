"""Whatever was given as DATA, as a data set that workers can read by path."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.base import is_dask_collection

from distclass.compute.graph import Graph, Node
from distclass.compute.matrix import Lazy, Mapped, Matrix, Stored
from distclass.compute.plan import Cost, Step
from distclass.errors import InputError
from distclass.inputs import foreign_zarr
from distclass.inputs.archives import extract, is_archive, list_archive
from distclass.inputs.tables import join_label_sheet, read_table, role_values
from distclass.inputs.tables.source import ReadOptions, read_options
from distclass.kernels.dense import unusable_cells
from distclass.messages import progress, warn
from distclass.pipeline.job import Job
from distclass.store import feature_store
from distclass.store.arrays import StoredArray, default_chunk_rows
from distclass.store.columns import RowNumbers
from distclass.store.feature_store import Dataset, MatrixWriter, finish_store
from distclass.store.location import Location
from distclass.store.schema import Schema

Columns = dict[str, pa.Array | None]
_COPY_SECONDS_A_BYTE = 2e-9


def open_data(
    job: Job,
    data: Any,
    like: Schema | None = None,
    into: Location | None = None,
    classes: Sequence[Any] | None = None,
) -> Dataset:
    """Read zarr in place and the rest into scratch; or, with `into`, anything into that empty folder as a store.

    `like` is a model's schema: its columns and roles are looked for, and infinite values are left for it to report.
    `classes` are that model's, by which folder names are known as labels. In a dry run no features are written.
    """
    source = _Source(job, (job.reading | {"model_schema": like}), into)
    location = Location.of(data) if isinstance(data, str | os.PathLike) else foreign_zarr.location_of(data)
    if location is None:
        is_frame = hasattr(data, "columns") or hasattr(data, "nnz")
        return source.from_table(data, "the table") if is_frame else source.from_array(data)
    if not location.exists():
        raise InputError(f"There is no such file or folder: {location!r}.")
    if location.is_dir() and feature_store.read_manifest(location) is not None:
        return source.from_store(feature_store.open_store(location))
    if location.is_dir() and foreign_zarr.is_zarr(location):
        return source.from_zarr(location)
    if is_archive(job, location, like):
        return extract(job, list_archive(job, location, like, classes), like, into or job.scratch())
    return source.from_table(location, str(location))


@dataclass(frozen=True)
class _Source:
    job: Job
    options: ReadOptions
    into: Location | None

    def from_table(self, table: Any, name: str) -> Dataset:
        store = self.into or self.job.scratch()
        writer, check = MatrixWriter(store, self.job.general.chunk_rows), FirstUnusable()
        with progress("Reading rows", None) as advance:

            def sink(block: np.ndarray) -> None:
                if self.options["model_schema"] is None:
                    check.see(block)
                writer.append(block[:0] if self.job.dry_run else block)
                advance(len(block))

            found = read_table(table, self.options, sink)
        check.refuse(name, found.schema)
        columns = {"id": found.ids, "label": found.labels, "group": found.groups} | self._given(found.rows)
        X = writer.close(len(found.schema.features))
        if self.job.dry_run:
            X = self._declare(store, found.rows, X.shape[1], X.dtype)
        schema = found.schema if self.job.options.get("groups") is None else replace(found.schema, group=None)
        return finish_store(store, name, X, schema, columns)

    def from_array(self, array: Any) -> Dataset:
        name = "the array"
        refuse_column_options(self.options, name)
        if not hasattr(array, "dtype") or not hasattr(array, "shape") or array.dtype == object:
            array = as_numbers(array)
        check_matrix(name, array.shape, array.dtype)
        if is_dask_collection(array):
            from dask.array.utils import meta_from_array

            if isinstance(meta_from_array(array), np.ma.MaskedArray):
                array = array.map_blocks(_unmasked, meta=_unmasked(meta_from_array(array)))
            if np.isnan(array.shape).any():
                with self.job.runner.as_scheduler():
                    array = array.copy().compute_chunk_sizes()
            return self._copied(
                name, Lazy(array), Schema.positional(array.shape[1]), self._given(array.shape[0])
            )
        store, (rows, width) = self.into or self.job.scratch(), array.shape
        schema, columns, check = Schema.positional(width), self._given(rows), FirstUnusable()
        X = self._declare(store, rows, width, _unmasked(array[:0]).dtype)
        for chunk in () if self.job.dry_run else X.chunks:
            block = _unmasked(array[chunk.start : chunk.stop])
            if self.options["model_schema"] is None:
                check.see(block)
                check.refuse(name, schema)
            X.write(chunk.start, block)
        return finish_store(store, name, X, schema, columns)

    def from_store(self, dataset: Dataset) -> Dataset:
        refuse_column_options(self.options, dataset.name, ("drop",), dataset)
        return self._in_place(dataset, self._given(dataset.rows))

    def from_zarr(self, location: Location) -> Dataset:
        refuse_column_options(self.options, str(location), ("label", "id", "group"))
        X, beside = foreign_zarr.open_foreign(
            location, read_options() if self.options["label_file"] else self.options
        )
        check_matrix(str(location), X.shape, X.dtype)
        roles: Any = {role: array.location.name for role, array in beside.items()}
        columns: Columns = {
            role: checked_role(array.read(), role, X.shape[0], repr(array.location))
            for role, array in beside.items()
        }
        dataset = Dataset(
            str(location), X, replace(Schema.positional(X.shape[1]), **roles), {"id": RowNumbers(X.shape[0])}
        )
        return self._in_place(dataset, columns | self._given(dataset.rows))

    def _in_place(self, dataset: Dataset, columns: Columns) -> Dataset:
        if self.options["label_file"]:
            ids = columns["id"] if "id" in columns else dataset.column("id")
            labels, groups = join_label_sheet(ids, self.options)
            columns = {**columns, "label": labels} | ({} if groups is None else {"group": groups})
            roles: Any = {
                "label": self.options["label"] or "label",
                "label_pattern": self.options["label_pattern"],
            }
            schema = replace(dataset.schema, group=self.options["group"] or dataset.schema.group, **roles)
            dataset = replace(dataset, schema=schema)
        if self.job.options.get("groups") is not None:
            dataset = replace(dataset, schema=replace(dataset.schema, group=None))
        kept = self._kept_columns(dataset)
        if self.into is None and len(kept) == len(dataset.schema.features):
            return dataset.with_columns(self.job.scratch(), columns) if columns else dataset
        self.job.runner.require_visible(dataset.X.location)
        matrix = Mapped(
            Stored(dataset.X), "drop", partial(np.take, indices=kept, axis=1), len(kept), dataset.X.dtype
        )
        schema = replace(dataset.schema, features=tuple(dataset.schema.features[column] for column in kept))
        return self._copied(
            dataset.name, matrix, schema, {name: dataset.column(name) for name in dataset.columns} | columns
        )

    def _kept_columns(self, dataset: Dataset) -> list[int]:
        names = [name.casefold() for name in dataset.schema.names]
        dropped: set[str] = set()
        for pattern in self.options["drop"]:
            matches = {
                name for name in names if name == pattern.casefold() or fnmatchcase(name, pattern.casefold())
            }
            if not matches:
                warn(f"--drop {pattern!r} matches no column of {dataset.name!r}.")
            dropped |= matches
        if dropped.issuperset(names):
            raise InputError(f"--drop leaves no feature of {dataset.name!r}.")
        return [column for column, name in enumerate(names) if name not in dropped]

    def _copied(self, name: str, matrix: Matrix, schema: Schema, columns: Columns) -> Dataset:
        """Workers write the store, each chunk by one task."""
        store = self.into or self.job.scratch()
        X = self._declare(store, matrix.rows, matrix.width, matrix.dtype)
        self.job.runner.require_writable(X.location)

        def write(graph: Graph, rows: range) -> Node:
            checked = (
                None
                if self.options["model_schema"]
                else graph.once(name, lambda: graph.constant("columns", (name, schema)))
            )
            return graph.add("ingest", _write_chunk, X, rows.start, matrix.take(graph, rows), checked)

        if self.job.dry_run:
            cost = Cost(
                _COPY_SECONDS_A_BYTE * matrix.rows * matrix.row_bytes, 4 * X.chunk_rows * matrix.row_bytes
            )
            self.job.planned.append(Step("ingest", 2 * len(X.chunks), cost))
        else:
            self.job.runner.map(write, X.chunks, "Writing the feature store")
        return finish_store(store, name, X, schema, columns)

    def _declare(self, store: Location, rows: int, width: int, dtype: np.dtype) -> StoredArray:
        chunk_rows = self.job.general.chunk_rows or default_chunk_rows(width * np.dtype(dtype).itemsize)
        return StoredArray.create(store / "X", (rows, width), dtype, min(rows, chunk_rows))

    def _given(self, rows: int) -> Columns:
        """The labels and groups that came as y= and groups=."""
        columns: Columns = {}
        for role, keyword in (("label", "y"), ("group", "groups")):
            values: Any = self.job.options.get(keyword)
            if is_dask_collection(values):
                with self.job.runner.as_scheduler():
                    values = values.compute()
            if values is not None:
                columns[role] = checked_role(values, role, rows, f"{keyword}=")
        return columns


def _write_chunk(X: StoredArray, start: int, block: np.ndarray, checked: tuple[str, Schema] | None) -> None:
    if checked:
        check = FirstUnusable(start)
        check.see(block)
        check.refuse(*checked)
    X.write(start, block)


def _unmasked(block: Any) -> np.ndarray:
    if isinstance(block, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(block.astype(np.result_type(block.dtype, np.float32)), np.nan))
    return np.asarray(block)


_OF_A_SHEET = ("label", "id", "group", "label_pattern", "sheet")


def refuse_column_options(
    options: ReadOptions, name: str, allowed: tuple[str, ...] = (), store: Dataset | None = None
) -> None:
    """Options that only a table's reader can honour, unless they repeat what a store says already."""
    if allowed:
        allowed += ("label_file", *(_OF_A_SHEET if options["label_file"] else ()))
    for option in (*_OF_A_SHEET, "drop", "columns", "categorical", "label_file"):
        value = options[option]
        if value and option not in allowed and not (store and _is_settled(store, option, str(value))):
            cure = "Give it to `ingest`, with the source" if store else "Pass y= and groups=, or a table"
            raise InputError(f"--{option.replace('_', '-')} {value!r} cannot be applied to {name!r}. {cure}.")


def _is_settled(store: Dataset, option: str, value: str) -> bool:
    recorded = getattr(store.schema, option, None)
    return value.casefold() in {recorded and recorded.casefold(), option if option in store.columns else None}


class FirstUnusable:
    """Remembers the first infinite value among the blocks that pass."""

    def __init__(self, first_row: int = 0) -> None:
        self._rows = first_row
        self._found: tuple[int, int, float] | None = None

    def see(self, block: np.ndarray) -> None:
        if self._found is None and block.dtype.kind == "f" and (unusable := unusable_cells(block)).any():
            row, column = np.argwhere(unusable)[0]
            self._found = self._rows + int(row), int(column), float(block[row, column])
        self._rows += len(block)

    def refuse(self, name: str, schema: Schema) -> None:
        if self._found:
            row, column, value = self._found
            raise InputError(
                f"Column {schema.names[column]!r} of {name!r} holds {value:g} in data row {row + 1:,}, which is too "
                "large to compute with. Leave such cells empty, or leave the column out with --drop."
            )


def checked_role(values: Any, role: Any, rows: int, origin: str) -> pa.Array:
    column = role_values(values, role)
    if len(column) != rows:
        raise InputError(f"{origin} has {len(column):,} values, and the data has {rows:,} rows.")
    if role == "id" and pc.count_distinct(column).as_py() < rows:
        repeated = next(
            entry["values"]
            for entry in pc.value_counts(column).to_pylist()
            if entry["counts"] > 1 or entry["values"] is None
        )
        raise InputError(f"{origin} holds {repeated!r} as an id. Every row needs an id of its own.")
    return column


def as_numbers(values: Any) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"A {type(values).__name__} is not rows of numbers ({error}). For text columns, pass a DataFrame."
        ) from error


def check_matrix(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if len(shape) != 2 or shape[1] == 0:
        raise InputError(f"{name!r} has the shape {tuple(shape)}, and should be rows × features. Reshape it.")
    if np.dtype(dtype).kind not in "biuf" or np.dtype(dtype).itemsize > 8:
        raise InputError(
            f"{name!r} holds {dtype}, and should hold real numbers. For text columns, pass a table."
        )
