"""Whatever was given as DATA, as a data set that workers can read by path."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.base import is_dask_collection

from distclass.errors import InputError
from distclass.graph import Graph, Node
from distclass.matrix import Lazy, Mapped, Matrix, Stored
from distclass.messages import progress, warn
from distclass.pipeline.archive import extract, is_archive, list_archive
from distclass.pipeline.job import Job
from distclass.pipeline.source_checks import (
    FirstUnusable,
    as_numbers,
    check_matrix,
    checked_role,
    refuse_column_options,
)
from distclass.plan import Cost, Step
from distclass.storage import feature_store, foreign_zarr
from distclass.storage.arrays import StoredArray, default_chunk_rows
from distclass.storage.columns import RowNumbers
from distclass.storage.feature_store import Dataset, MatrixWriter, finish_store
from distclass.storage.location import Location
from distclass.storage.schema import ReadOptions, Schema
from distclass.storage.tables import join_label_sheet, read_table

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
    source = _Source(job, replace(job.reading, like=like), into)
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
                if self.options.like is None:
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
            if self.options.like is None:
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
            location, ReadOptions() if self.options.label_file else self.options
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
        if self.options.label_file:
            ids = columns["id"] if "id" in columns else dataset.column("id")
            labels, groups = join_label_sheet(ids, self.options)
            columns = {**columns, "label": labels} | ({} if groups is None else {"group": groups})
            roles: Any = {"label": self.options.label or "label", "label_pattern": self.options.label_pattern}
            schema = replace(dataset.schema, group=self.options.group or dataset.schema.group, **roles)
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
        for pattern in self.options.drop:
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
                if self.options.like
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
