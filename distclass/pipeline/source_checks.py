"""What is refused of DATA that no table reader has checked."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.preprocess import unusable_cells
from distclass.storage.feature_store import Dataset
from distclass.storage.schema import ReadOptions, Schema
from distclass.storage.tables import role_values

_OF_A_SHEET = ("label", "id", "group", "label_pattern", "sheet")


def refuse_column_options(
    options: ReadOptions, name: str, allowed: tuple[str, ...] = (), store: Dataset | None = None
) -> None:
    """Options that only a table's reader can honour, unless they repeat what a store says already."""
    if allowed:
        allowed += ("label_file", *(_OF_A_SHEET if options.label_file else ()))
    for option in (*_OF_A_SHEET, "drop", "columns", "categorical", "label_file"):
        value = getattr(options, option)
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
