"""Checks of the matrices and vectors that no table reader has seen."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.inputs.tables import role_values
from distclass.kernels.dense import unusable_cells
from distclass.store.schema import Schema


def first_unusable(block: np.ndarray, first_row: int) -> tuple[int, int, float] | None:
    """Find the row, column and value of the first cell that is too large to compute with."""
    if block.dtype.kind != "f" or not (unusable := unusable_cells(block)).any():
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


def unmasked(block: Any) -> np.ndarray:
    if isinstance(block, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(block.astype(np.result_type(block.dtype, np.float32)), np.nan))
    return np.asarray(block)
