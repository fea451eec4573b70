"""Has the workers write a feature store from any reader, and count what a store holds."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.compute.matrix import spans
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.pool import is_refusal
from distclass.inputs.fetching import UNREADABLE
from distclass.inputs.reader import Block, Reader, stored_block
from distclass.kernels.dense import unusable_cells
from distclass.store.arrays import StoredArray
from distclass.store.columns import StoredColumn
from distclass.store.feature_store import CENSUS_ROWS, Census, Dataset, open_store, write_manifest
from distclass.store.kept import KeptColumns
from distclass.store.location import Location
from distclass.store.schema import Schema

_CENSUS_SECONDS_A_ROW = 2e-7


def write_store(
    workspace: Workspace,
    reader: Reader,
    store: Location,
    chunk_rows: int,
    key: Any,
    checked: bool,
) -> tuple[Dataset, int]:
    """Fill an empty folder. Also count the rows taken over from an attempt with the same `key`."""
    earlier, chunk_rows = workspace.resume(store, key, chunk_rows)
    dataset = _declare(store, reader, chunk_rows)
    writer, chunks, with_gaps = _Writer(dataset, checked), reader.every(chunk_rows), set[str]()
    if earlier is not None and reader.rows:
        take_over = partial(writer.take_over, _as_left(dataset, earlier))
        found = list(
            workspace.map("resume", take_over, chunks, "Resuming", reads=reader.places, writes=[store])
        )
        with_gaps.update(*filter(None, found))
        chunks = [rows for rows, gaps in zip(chunks, found, strict=True) if gaps is None]
    doing = reader.doing or "Writing the feature store"
    for gaps in reader.each(workspace, "ingest", writer.write, chunks, doing, [store]):
        with_gaps |= gaps
    stored = {name: column for name, column in dataset.columns.items() if isinstance(column, StoredColumn)}
    whole = {name: replace(column, missing=None) for name, column in stored.items() if name not in with_gaps}
    dataset = write_manifest(store, replace(dataset, columns={**stored, **whole}))
    for unused in filter(None, (stored[name].missing for name in whole)):
        unused.location.remove()
    return dataset, reader.rows - sum(map(len, chunks))


def _as_left(dataset: Dataset, earlier: Location) -> Dataset:
    """An attempt that got as far as its manifest has dropped the arrays that it did not need."""
    try:
        return open_store(earlier)
    except InputError:
        return dataset.moved_to(earlier)


def _declare(store: Location, reader: Reader, chunk_rows: int) -> Dataset:
    """All arrays have the same chunks, so that one task writes all there is of some rows."""
    empty, rows = reader.empty, reader.rows
    X = StoredArray.create(store / "X", (rows, empty.X.shape[1]), empty.X.dtype, chunk_rows)
    columns = {
        name: StoredColumn.declare(store, name, column.type, rows, chunk_rows, has_missing=name != "id")
        for name, column in empty.columns.items()
    }
    kept = KeptColumns.create(store, list(empty.kept), chunk_rows) if empty.kept else None
    return Dataset(reader.name, X, reader.schema, dict(columns), kept, reader.images)


@dataclass(frozen=True)
class _Writer:
    dataset: Dataset
    checked: bool  # a cell that is too large is refused; at prediction it only fails its row

    def write(self, rows: range, block: Block) -> set[str]:
        """Write a chunk of every array, and name the columns that have unknown values in it."""
        dataset = self.dataset
        if self.checked:
            refuse_unusable(first_unusable(block.X, rows.start), dataset.name, dataset.schema)
        dataset.X.write(rows.start, block.X)
        for name, column in dataset.columns.items():
            assert isinstance(column, StoredColumn)
            column.put(rows.start, block.columns[name])
        if dataset.kept:
            dataset.kept.write(rows.start, block.kept)
        return {name for name, values in block.columns.items() if values.null_count}

    def take_over(self, earlier: Dataset, rows: range) -> set[str] | None:
        """Copy a chunk from an earlier attempt, if that has it whole, which its checksums tell."""
        try:
            block = stored_block(earlier, rows)
        except InputError:
            return None
        return None if may_be_cured(block.columns.get("error")) else self.write(rows, block)


def may_be_cured(errors: pa.Array | None) -> bool:
    """Tell whether an image failed for a cause outside it: it could not be fetched, or its worker was too small."""
    texts = [] if errors is None else errors.drop_null().unique().to_pylist()
    return any(is_refusal(text) or text.startswith(UNREADABLE) for text in texts)


def take_census(workspace: Workspace, dataset: Dataset) -> Census:
    slices, seconds = spans(dataset.rows, CENSUS_ROWS), dataset.rows * _CENSUS_SECONDS_A_ROW
    return sum(
        workspace.map("count", dataset.census, slices, seconds=seconds, reads=[dataset.X.location]), Census()
    )


def first_unusable(block: np.ndarray, first_row: int) -> tuple[int, int, float] | None:
    """Find the row, column and value of the first cell that is too large to compute with."""
    if block.dtype.kind != "f" or (unusable := unusable_cells(block)) is None:
        return None
    row, column = np.argwhere(unusable)[0]
    return first_row + int(row), int(column), float(block[row, column])


def refuse_unusable(cell: tuple[int, int, float] | None, name: str, schema: Schema) -> None:
    if cell:
        row, column, value = cell
        raise InputError(
            f"Column {schema.names[column]!r} of {name!r} holds {value:g} in data row {row + 1:,}, which is too "
            "large to compute with. Leave such cells empty, or leave the column out with --drop."
        )
