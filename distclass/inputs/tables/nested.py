"""Spread nested columns: a struct gives the columns name.field, and equally long lists name[0], name[1], …"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import (
    ROLES,
    CellError,
    ReadOptions,
    asked_or_trained,
    check_width,
    element_of,
    folded,
    target_names,
)
from distclass.inputs.tables.table import Batch, Table

_SPARK_FIELDS = {"type", "size", "indices", "values"}
_SPARSE = 0  # Spark's code in the field "type"
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType


def spread(table: Table, options: ReadOptions) -> Table:
    """Spread the nested columns that may give features. The others are left whole, and so are not read."""
    if not any(pa.types.is_nested(_storage(kind)) or kind == pa.null() for kind in table.types.values()):
        return table
    unwanted = {table.columns.first([options[role]]) for role in ROLES} | table.columns.dropped(
        options["drop"], False
    )
    model = options["model_schema"]
    named = [asked_or_trained(options, role) or "" for role in ROLES]
    named += target_names(options)
    used = list(
        map(
            folded,
            [*named, *options["keep"], *options["where"], *options["with_"], *(model.names if model else ())],
        )
    )
    types, derived, names = dict(table.types), dict(table.derived), []
    for column in table.names:
        is_used = (
            any(name.startswith(f"{folded(column)}.") for name in used)
            if pa.types.is_struct(types[column])
            else False
        )
        for path, kind in (
            _leaves(types[column])
            if is_used or not (column in unwanted or (model and model.named))
            else [((), types[column])]
        ):
            names.append(name := ".".join([column, *path]))
            if path:
                types[name], derived[name] = kind, ([column], partial(_field, column, path))
    table = replace(table, types=types, derived=derived, names=names)
    elements, matrices = {}, {}
    for name, (length, origin) in _lengths(table, options, unwanted).items():
        check_width(table.name, len(derived) + length)
        elements[name], sources = [f"{name}[{at}]" for at in range(length)], table.sources([name])
        derived |= {each: (sources, partial(_element, name, at)) for at, each in enumerate(elements[name])}
        matrices[name] = partial(_matrix, name, length, origin)
    return replace(
        table, matrices=matrices, names=[each for name in names for each in elements.get(name, [name])]
    )


def _leaves(kind: pa.DataType) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    if not pa.types.is_struct(kind) or _is_spark(kind):
        yield (), kind
        return
    for field in kind:
        yield from (((field.name, *path), leaf) for path, leaf in _leaves(field.type))


def _field(column: str, path: tuple[str, ...], batch: Batch) -> pa.Array:
    """A part whose structs lack the field has it missing."""
    values = batch.stored(column)
    for name in path:
        is_there = pa.types.is_struct(values.type) and values.type.get_field_index(name) >= 0
        values = pc.struct_field(values, [name]) if is_there else pa.nulls(len(values))
    return values


def _element(column: str, at: int, batch: Batch) -> pa.Array:
    return pa.array(batch.matrix(column)[:, at], from_pandas=True)


def _lengths(table: Table, options: ReadOptions, unwanted: set[str | None]) -> dict[str, tuple[int, str]]:
    """Find how long each column's lists must be, and what says so: the model, or else the first list."""
    found, model = {}, options["model_schema"]
    if model and model.named:
        used = {
            each[0] for name in model.names if (each := element_of(name)) and not table.columns.find(name)
        }
        for stem, last in sorted(filter(None, map(element_of, [*model.names, *model.set_aside]))):
            if stem in used and (name := table.columns.find(stem)):
                found[name] = last + 1, "the model was trained on"
        return found
    for name in (name for name in table.names if name not in unwanted and _holds_vectors(table.types[name])):
        for batch in table.scan([name], width=4096):
            with batch.placing(name):
                lengths = _list_lengths(_values(batch, name))
            if (row := cells.first_true(pc.greater(lengths, 0))) is not None:
                found[name] = lengths[row].as_py(), f"{batch.place(row)} has"
                break
    return found


def _storage(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def _is_spark(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} == _SPARK_FIELDS


def _holds_vectors(kind: pa.DataType) -> bool:
    kind = _storage(kind)
    return _is_spark(kind) or (isinstance(kind, _LISTS) and cells.is_number(kind.value_type))


def _values(batch: Batch, name: str) -> pa.Array:
    values = batch.get(name)
    values = getattr(values, "storage", values)
    if values.null_count == len(values) or getattr(values.type, "value_type", None) == pa.null():
        return cells.converted(values, pa.list_(pa.float64()))
    if not _holds_vectors(values.type):
        raise CellError(f"it holds {values.type}, and not lists of numbers.")
    return values


def _list_lengths(values: pa.Array) -> pa.Array:
    if not _is_spark(values.type):
        return pc.list_value_length(values)
    kind, size, numbers = (pc.struct_field(values, name) for name in ("type", "size", "values"))
    return pc.if_else(pc.equal(kind, _SPARSE), size.cast(pa.int64()), pc.list_value_length(numbers))


def _matrix(name: str, width: int, origin: str, batch: Batch) -> np.ndarray:
    """Give the lists as rows of floats. A null list is a row of NaN."""
    lengths = _list_lengths(values := _values(batch, name))
    if (row := cells.first_true(pc.not_equal(lengths, width))) is not None:
        raise CellError(
            f"the list has {lengths[row].as_py():,} numbers, but {origin} {width:,}. As features, lists must be "
            f"equally long, or null. Correct it, or train with --drop {name!r}.",
            row,
        )
    is_dense, lists = np.asarray(lengths.is_valid()), values
    if _is_spark(values.type):
        is_sparse = np.asarray(pc.equal(pc.struct_field(values, "type"), _SPARSE).fill_null(False))
        is_dense = is_dense & ~is_sparse
        lists = pc.struct_field(values, "values").filter(is_dense)
    dense = cells.as_floats(lists.flatten()).reshape(-1, width)
    if is_dense.all():
        return dense
    matrix = np.full((len(values), width), np.nan, dense.dtype)
    matrix[is_dense] = dense
    if _is_spark(values.type):
        _fill_sparse(matrix, values, np.flatnonzero(is_sparse))
    return matrix


def _fill_sparse(matrix: np.ndarray, vectors: pa.Array, sparse: np.ndarray) -> None:
    indices, numbers = (pc.struct_field(vectors, field).take(sparse) for field in ("indices", "values"))
    counts, filled = (np.asarray(pc.list_value_length(each).fill_null(0)) for each in (indices, numbers))
    rows, at = np.repeat(sparse, counts), np.asarray(indices.flatten().cast(pa.int64()).fill_null(-1))
    for row in np.union1d(sparse[counts != filled], rows[(at < 0) | (at >= matrix.shape[1])])[:1]:
        raise CellError("the sparse vector's indices do not fit its size or its values.", row)
    matrix[sparse] = 0
    matrix[rows, at] = cells.as_floats(numbers.flatten())
