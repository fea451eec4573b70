"""Check X, y and class weights, with scikit-learn's messages where it has them, and encode X as numbers.

In an encoded table a category is its code, and a missing value is NaN.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils import check_array, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from distclass.compute.in_memory import computed
from distclass.errors import InputError
from distclass.inputs.reader import Block
from distclass.inputs.tables.columns import MAX_CATEGORIES, header_names, read_options
from distclass.inputs.tables.opening import named, open_table
from distclass.inputs.tables.reading import read_table
from distclass.inputs.tables.role_types import role_values
from distclass.model.alignment import Alignment
from distclass.store.schema import Schema


def as_rows(X: Any) -> Any:
    """X as a Dask array, a pandas DataFrame or a NumPy array, of two dimensions."""
    if isinstance(X, da.Array):
        if X.ndim != 2 or np.isnan(X.shape[1]):
            raise InputError(
                f"X has the shape {X.shape}, and should be rows × a known number of features. Reshape your data."
            )
        return X
    X = computed(X)
    if hasattr(X, "columns") and hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame) and X.shape[1]:
        return X
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    return check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0, input_name="X")


def with_known_chunks(X: da.Array) -> da.Array:
    if not np.isnan(X.shape[0]):
        return X
    counts = X.blocks[:, 0].map_blocks(_row_count, chunks=(1, 1), meta=np.empty((0, 0), np.int64))
    chunks = (tuple(computed(counts).ravel().tolist()), X.chunks[1])
    return da.Array(X.dask, X.name, chunks, dtype=X.dtype)


def as_numbers(X: Any) -> np.ndarray:
    """An array of real numbers, in whatever type they have. `BlockCheck` looks at their values."""
    textual = isinstance(X, pd.DataFrame) and not all(map(pd.api.types.is_numeric_dtype, X.dtypes))
    dtype = np.float64 if textual else "numeric"
    return np.asarray(
        check_array(X, dtype=dtype, ensure_all_finite=False, ensure_min_samples=0, input_name="X")
    )


@dataclass(frozen=True)
class BlockCheck:
    """Brings a block to the type that kernels take and refuses bad values. It runs in tasks, on every core."""

    dtype: np.dtype
    largest: float
    allow_nan: bool

    def __call__(self, block: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            table = np.ascontiguousarray(block, self.dtype)
            if float(np.vdot(table, table)) <= self.largest**2:  # one quick pass clears nearly every block
                return table
        if not self.allow_nan and np.isnan(table).any():
            raise InputError("Input X contains NaN. Impute it first, for example with SimpleImputer.")
        too_large = np.abs(table) > min(self.largest, float(np.finfo(self.dtype).max))
        if too_large.any():
            row, column = np.argwhere(too_large)[0]
            raise InputError(
                f"Input X contains infinity or a value too large to compute with: {block[row, column]:g} "
                f"in column {column}."
            )
        return table


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's position among them."""
    if y.dtype == object:
        if pd.isna(y).any():
            raise InputError("Input y contains a missing label. Leave such rows out.")
        y = pd.Series(y).infer_objects().to_numpy()
        if y.dtype == object and pd.api.types.infer_dtype(y) != "string":
            raise InputError("Unknown label type: y should hold only whole numbers, or only text.")
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise InputError(f"y has only one class, {classes.tolist()[0]!r}. Training needs at least two.")
    return classes, labels.astype(np.int32)


def read_groups(groups: Any) -> pa.Array | None:
    return None if groups is None else role_values(computed(groups), "group", "groups")


def weights_of_classes(class_weight: Any, classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if not (class_weight is None or isinstance(class_weight, Mapping) or str(class_weight) == "balanced"):
        raise InputError(f"class_weight cannot be {class_weight!r}: it should be None, 'balanced' or a dict.")
    if class_weight is None:
        return np.ones(len(classes))
    rule = dict(class_weight) if isinstance(class_weight, Mapping) else class_weight
    weights = np.asarray(compute_class_weight(rule, classes=classes, y=classes[labels]), np.float64)
    if not (np.isfinite(weights) & (weights > 0)).all():
        raise InputError(f"class_weight cannot be {class_weight!r}: every weight should be greater than 0.")
    return weights


def _row_count(chunk: Any) -> np.ndarray:
    return np.array([[chunk.shape[0]]])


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
        rows, schema = read_frame(
            frame.set_axis(self.schema.names, axis=1).reset_index(drop=True), self.schema
        )
        if schema.features == self.schema.features:
            return rows.X
        aligned = Alignment.between(schema, self.schema, rows.X.dtype, "X")(rows.X)
        for error in aligned.errors.values():
            raise InputError(error)
        return aligned.table


def read_frame(frame: pd.DataFrame, model_schema: Schema | None = None) -> tuple[Block, Schema]:
    if frame.index.nlevels > 1:  # the reader would take its levels for features
        frame = frame.reset_index(drop=True)
    options = read_options(model_schema)
    reader = read_table(named(open_table(frame, options)), options, "X")
    return reader.whole(), reader.schema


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
