"""From the caller's columns to a table of numbers, in which a category is its code and missing is NaN."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from distclass.compute.in_memory import computed
from distclass.errors import InputError
from distclass.estimators.inputs import as_numbers
from distclass.inputs.tables import Table, read_table
from distclass.inputs.tables.limits import MAX_CATEGORIES
from distclass.inputs.tables.source import header_names, read_options
from distclass.model.alignment import Alignment
from distclass.store.schema import Schema


@dataclass(frozen=True, eq=False)
class ByPosition:
    """Every column is a feature. Categories are matched by value, and an unseen one counts as missing."""

    width: int
    categories: dict[int, pd.Index]

    @classmethod
    def learn(cls, X: Any, categorical_features: Any) -> "ByPosition":
        columns = _categorical_columns(X, categorical_features)
        if not columns:
            return cls(X.shape[1], {})
        values = X.iloc[:, columns] if isinstance(X, pd.DataFrame) else pd.DataFrame(computed(X[:, columns]))
        found = {column: _categories(values.iloc[:, at], column) for at, column in enumerate(columns)}
        return cls(X.shape[1], found)

    @property
    def levels(self) -> np.ndarray:
        levels = np.zeros(self.width, np.int64)
        levels[list(self.categories)] = [max(1, len(known)) for known in self.categories.values()]
        return levels

    def __call__(self, X: Any) -> np.ndarray:
        if not self.categories:
            return as_numbers(X)
        frame = pd.DataFrame(X).copy(deep=False)
        for column, known in self.categories.items():
            codes = known.get_indexer(frame.iloc[:, column].to_numpy(object))
            frame.isetitem(column, np.where(codes < 0, np.nan, codes))
        return as_numbers(frame)


@dataclass(frozen=True, eq=False)
class BySchema:
    """The columns that `train`'s reader took from a DataFrame, read as `predict` reads them."""

    schema: Schema
    positions: list[int]  # of the features among the DataFrame's columns

    @classmethod
    def of(cls, frame: pd.DataFrame, schema: Schema) -> "BySchema":
        position_of = {name: position for position, name in enumerate(header_names(frame.columns))}
        return cls(schema, [position_of[name] for name in schema.names])

    def __call__(self, X: Any) -> np.ndarray:
        frame = pd.DataFrame(X).iloc[:, self.positions].infer_objects()
        if not len(frame):
            return np.empty(frame.shape)
        named = frame.set_axis(self.schema.names, axis=1).reset_index(drop=True)
        values, table = read_frame(named, like=self.schema)
        if table.schema.features == self.schema.features:
            return values
        aligned = Alignment.between(table.schema, self.schema, values.dtype, "X")(values)
        for error in aligned.errors.values():
            raise InputError(error)
        return aligned.table


def read_frame(frame: pd.DataFrame, like: Schema | None = None) -> tuple[np.ndarray, Table]:
    if frame.index.nlevels > 1:  # the reader would take its levels for features
        frame = frame.reset_index(drop=True)
    blocks: list[np.ndarray] = []
    table = read_table(frame, read_options(model_schema=like), blocks.append)
    return np.concatenate(blocks), table


def _categorical_columns(X: Any, given: Any) -> list[int]:
    if given is None:
        kinds = X.dtypes if isinstance(X, pd.DataFrame) else ()
        return [column for column, kind in enumerate(kinds) if _holds_categories(kind)]
    asked, width = np.asarray(given), X.shape[1]
    if asked.ndim == 1 and asked.dtype.kind == "b" and len(asked) == width:
        return np.flatnonzero(asked).tolist()
    if asked.ndim == 1 and asked.dtype.kind in "UO" and not isinstance(X, np.ndarray | da.Array):
        asked = X.columns.get_indexer_for(asked)
    if asked.ndim == 1 and (
        not len(asked) or (asked.dtype.kind in "iu" and 0 <= min(asked) <= max(asked) < width)
    ):
        return sorted(set(asked.tolist()))
    raise InputError(
        f"categorical_features cannot be {given!r}: it should list positions from 0 to {width - 1} "
        f"or names of the DataFrame's columns, or be {width} booleans."
    )


def _holds_categories(kind: Any) -> bool:
    return isinstance(kind, pd.CategoricalDtype) or bool(pd.api.types.is_string_dtype(kind))


def _categories(values: pd.Series, column: int) -> pd.Index:
    """Sorted, so that neither the order of the rows nor that of a dtype's categories matters."""
    found = pd.Categorical(values.to_numpy(object)).categories.astype(object)
    if len(found) > MAX_CATEGORIES:
        raise InputError(
            f"Column {column} has {len(found):,} categories, and the limit is {MAX_CATEGORIES:,}."
        )
    return found
