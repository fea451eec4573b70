"""Has the workers write a feature store from any reader, and count what a store holds."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import spans
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.failures import PASSING, have_code
from distclass.inputs.reader import Block, Reader, stored_block
from distclass.kernels.dense import unusable_cells
from distclass.store.feature_store import (
    CENSUS_ROWS,
    Census,
    Dataset,
    declare_store,
    finish_store,
    open_store,
)
from distclass.store.location import Location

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
    dataset = declare_store(
        store, reader.name, reader.schema, reader.rows, chunk_rows, reader.empty, reader.images
    )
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
    return finish_store(store, dataset, with_gaps), reader.rows - sum(map(len, chunks))


def _as_left(dataset: Dataset, earlier: Location) -> Dataset:
    """An attempt that got as far as its manifest has dropped the arrays that it did not need."""
    try:
        return open_store(earlier)
    except InputError:
        return dataset.moved_to(earlier)


@dataclass(frozen=True)
class _Writer:
    dataset: Dataset
    checked: bool  # a cell that is too large is refused; at prediction it only fails its row

    def write(self, rows: range, block: Block) -> set[str]:
        """Write a chunk of every array, and name the columns that have unknown values in it."""
        if self.checked and block.X.dtype.kind == "f" and (unusable := unusable_cells(block.X)) is not None:
            row, column = np.argwhere(unusable)[0]
            raise InputError(
                f"Column {self.dataset.schema.names[column]!r} of {self.dataset.name!r} holds {block.X[row, column]:g} "
                f"in data row {rows.start + row + 1:,}, which is too large to compute with. Leave such cells empty, "
                "or leave the column out with --drop."
            )
        return self.dataset.write(rows.start, block)

    def take_over(self, earlier: Dataset, rows: range) -> set[str] | None:
        """Copy a chunk from an earlier attempt, if that has it whole, which its checksums tell."""
        try:
            block = stored_block(earlier, rows)
        except InputError:
            return None
        return None if may_be_cured(block.columns.get("error")) else self.write(rows, block)


def may_be_cured(errors: pa.Array | None) -> bool:
    """Tell whether an image failed for a cause outside it."""
    return errors is not None and bool(pc.any(have_code(errors, PASSING)).as_py())


def take_census(workspace: Workspace, dataset: Dataset) -> Census:
    slices, seconds = spans(dataset.rows, CENSUS_ROWS), dataset.rows * _CENSUS_SECONDS_A_ROW
    return sum(
        workspace.map("count", dataset.census, slices, seconds=seconds, reads=[dataset.X.location]), Census()
    )
