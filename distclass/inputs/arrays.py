"""Read a matrix that has no header: an array in memory, a Dask array, or an array file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.base import is_dask_collection

from distclass.compute.matrix import Lazy
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.given_roles import one_a_row
from distclass.inputs.reader import Block, Reader, blank_reader
from distclass.inputs.repeats import check_ids
from distclass.inputs.tables.columns import ROLES, ReadOptions, Role, folded, header_names
from distclass.inputs.tables.conversion.matrices import Numbers, plain_array
from distclass.inputs.tables.missing import Codes
from distclass.inputs.tables.opening import open_blocks
from distclass.inputs.tables.reading import read_table
from distclass.inputs.tables.role_types import labels_of_matches, pattern_matches
from distclass.options.parsing import given_as, warn_unused
from distclass.store.schema import Feature, Schema

_SECONDS_A_CELL = 1e-8  # in a file that may be compressed, and so is read from its start


def open_array(workspace: Workspace, array: Any) -> Numbers:
    """Open a NumPy or Dask array, or whatever NumPy can make one of."""
    if not hasattr(array, "dtype") or not hasattr(array, "shape") or array.dtype == object:
        try:
            array = np.asarray(array, np.float64)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"A {type(array).__name__} is not rows of numbers ({error}). For text columns, pass a DataFrame."
            ) from error
    if is_dask_collection(array) and np.isnan(array.shape).any():
        with workspace.runner.as_scheduler():
            array = array.copy().compute_chunk_sizes()
    return Numbers("the array", array)


def read_numbers(workspace: Workspace, numbers: Numbers, options: ReadOptions, name: str) -> Reader:
    """Read the matrix as it is, or as a table where its columns need names. Its vectors give the roles."""
    vectors, model = numbers.vectors, options["model_schema"]
    trained = None if options["label"] else model
    pattern = (
        options["label_pattern"] or (trained and trained.label_pattern)
        if numbers.format != "libsvm"
        else None
    )
    unmet = {
        role: own
        for role in ROLES
        if (own := options[role]) and folded(own) != folded(vectors.get(role, [""])[0])
    }
    if (names := _names_for(numbers, options)) is None:
        asked: Any = {**unmet, "keep": options["keep"], "targets": options["targets"]}
        asked |= {} if model else {"drop": options["drop"], "categorical": options["categorical"]}
        for option in filter(asked.get, asked):
            given = given_as(option, asked[option]).replace("--keep", options["keep_flag"])
            raise InputError(
                f"{numbers.name} has no header, so {given} names nothing. "
                "Name its columns with --columns, or give labels with --label-file."
            )
        reader = _unnamed(numbers, options, name)
    else:
        warn_unused(
            [given_as(role, own) for role, own in unmet.items() if role in vectors], f"on {numbers.name}"
        )
        settled: Any = dict.fromkeys([*vectors, *["label_pattern"] * ("label" in vectors)])
        table = open_blocks(numbers.named(names), numbers.format, options | settled, workspace)
        reader = read_table(table, options | settled, name, workspace)
    if (
        options["label_pattern"]
        and not (pattern and "label" in vectors)
        and (names is None or "label" in vectors)
    ):
        warn_unused([given_as("label_pattern", options["label_pattern"])], f"on {numbers.name}")
    return with_vectors(reader, vectors, options, pattern or None)


def with_vectors(
    reader: Reader, vectors: Mapping[Role, tuple[str, Any]], options: ReadOptions, pattern: str | None = None
) -> Reader:
    """Give the rows the roles that lie beside them as vectors, each with its name."""
    columns: dict[str, pa.Array] = {}
    for role, (name, values) in vectors.items():
        where = f"{reader.name}, array {name!r}"
        values = Codes(options["missing"]).from_column(values) if role == "label" else values
        if role == "label" and pattern:
            example = options["label_pattern"] and values.drop_null()[:1]
            values = labels_of_matches(pattern_matches(pattern, values), pattern, where, example)
        columns[role] = one_a_row(values, role, reader.rows, where)
        if role == "id":
            check_ids(columns[role], where, options["unique_ids"])
    names: Any = {role: name for role, (name, _) in vectors.items()} | (
        {"label_pattern": pattern} if pattern else {}
    )
    return reader.beside(Block(np.empty((reader.rows, 0)), columns), replace(reader.schema, **names))


def _names_for(numbers: Numbers, options: ReadOptions) -> list[str] | None:
    """Return the names to read the numbers under, or None if they can be passed on as they are."""
    model, given, width = options["model_schema"], options["columns"], numbers.array.shape[1]
    if given and len(given) != width:
        raise InputError(f"--columns gives {len(given)} names, but {numbers.name} has {width} columns.")
    if given:
        return header_names(given)
    if model is None:
        return (
            numbers.names
            if any((options["keep"], options["drop"], options["categorical"], options["targets"]))
            else None
        )
    if numbers.names and (
        options["keep"] or (model.named and (any(model.levels) or numbers.names != model.names))
    ):
        return numbers.names
    # Its numbers are values of categories, not their codes.
    return (
        model.names
        if any(model.levels) and len(model.names) == width and numbers.format != "memory"
        else None
    )


def _unnamed(numbers: Numbers, options: ReadOptions, name: str) -> Reader:
    array, codes = numbers.array, Codes(options["missing"] if numbers.format != "memory" else ())
    schema = (
        Schema(tuple(map(Feature, numbers.names))) if numbers.names else Schema.positional(array.shape[1])
    )
    schema = replace(schema, missing=codes.given)
    if is_dask_collection(array):
        from dask.array.utils import meta_from_array

        empty = plain_array(
            np.ma.resize(meta, (0, array.shape[1]))
            if np.ma.isMA(meta := meta_from_array(array))
            else np.empty((0, array.shape[1]), array.dtype)
        )
        bare = blank_reader(name, array.shape[0], schema)
        return replace(
            bare,
            empty=replace(bare.empty, X=empty),
            matrix=Lazy(array.map_blocks(plain_array, meta=empty)),
            bare=bare,
        )
    bare, read = blank_reader(name, array.shape[0], schema), partial(_read, numbers, codes)
    seconds = (
        _SECONDS_A_CELL * array.shape[1] * (not hasattr(array, "__getitem__") and not name.endswith(".npy"))
    )
    return replace(
        bare, empty=next(read(range(0))), read=read, places=None, seconds_per_row=seconds, bare=bare
    )


def _read(numbers: Numbers, codes: Codes, rows: range) -> Iterator[Block]:
    start = rows.start
    for X in numbers.blocks(rows):
        yield Block(codes.from_block(X), {"id": pa.array(np.arange(start, start := start + len(X)))})
