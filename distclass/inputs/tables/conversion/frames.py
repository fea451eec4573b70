"""Convert what Python holds: the tables of pandas, Dask and Arrow, and vectors of labels."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import UNNAMED, block_rows, header_names, refuse_twin_names
from distclass.inputs.tables.conversion.blocks import Blocks
from distclass.store.arrays import in_chunks

_INDEX = "__index_level_0__"  # as Arrow names an index that has no name


def convert_object(data: Any) -> Blocks:
    import pandas as pd

    if hasattr(data, "npartitions"):
        # An index without a name usually starts again in each partition.
        parts = (data.get_partition(number).compute() for number in range(data.npartitions))
        return convert_frames("The Dask DataFrame", parts, with_index=data.index.name is not None)
    if hasattr(data, "iloc"):
        counts_rows = data.index.name is None and data.index.equals(pd.RangeIndex(len(data)))
        return convert_frames("The DataFrame", [data], with_index=not counts_rows)
    if not hasattr(data, "__arrow_c_stream__"):
        raise InputError(f"A {type(data).__name__} is not a table. Give a path, a DataFrame or a 2-D array.")
    table = pa.table(data)
    refuse_twin_names("The Arrow table", names := header_names(table.column_names))
    table = table.rename_columns(names).replace_schema_metadata(table.schema.metadata)
    return Blocks("The Arrow table", in_chunks(table, block_rows(len(names))) or [table])


def convert_frames(name: str, frames: Iterable[Any], with_index: bool = False) -> Blocks:
    def tables() -> Iterator[pa.Table]:
        for frame in frames:
            refuse_twin_names(name, names := header_names(frame.columns))
            levels, step = _index_names(frame, names) if with_index else {}, block_rows(len(names))
            metadata = {"pandas": json.dumps({"index_columns": list(levels)})}
            for start in range(0, max(1, len(frame)), step):
                part = frame.iloc[start : start + step] if len(frame) > step else frame
                vectors = [column.array for _, column in part.items()]
                vectors += [part.index.get_level_values(level).array for level in levels.values()]
                yield pa.table(list(map(arrow_column, vectors)), [*names, *levels], metadata=metadata)

    return Blocks(name, tables())


def _index_names(frame: Any, columns: list[str]) -> dict[str, int]:
    """Find the levels of the index that can serve as columns."""
    names = list(frame.index.names)
    if names == [None]:
        return {} if _INDEX in columns or f"{UNNAMED}0" in columns else {_INDEX: 0}
    return {
        str(name): level for level, name in enumerate(names) if name is not None and str(name) not in columns
    }


def python_vector(values: Any, name: str) -> pa.Array:
    """Convert one value for each row, from any kind of sequence."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return cells.combined(values)
    if hasattr(values, "iloc") and values.shape[1:] in ((), (1,)):
        values = (values if values.ndim == 1 else values.iloc[:, 0]).array
    if hasattr(values, "isna") and values.ndim == 1:  # an array of pandas
        return arrow_column(values)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    # NumPy would turn a list's NaN into the text "nan".
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else np.asarray(values)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} has shape {array.shape}. It must hold one value for each row.")
    if array.dtype.kind in "ST":
        array = np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array.astype(object)
    return arrow_column(array.reshape(-1))


def arrow_column(values: Any) -> pa.Array:
    """Convert a vector of NumPy or pandas. One that mixes types becomes text."""
    import pandas as pd

    if isinstance(getattr(values.dtype, "categories", values).dtype, pd.IntervalDtype | pd.PeriodDtype):
        values = pd.Categorical(values).rename_categories(str)  # the bins of pd.cut, by their names
    if isinstance(values, np.ndarray | pd.arrays.NumpyExtensionArray | pd.arrays.SparseArray):
        values = np.asarray(values)
        values = values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        items = np.asarray(values, dtype=object)
        texts = [str(item).encode(errors="backslashreplace") for item in items]
        return pa.array(texts, pa.string(), mask=np.asarray(pd.isna(items)))
    return cells.combined(column)
