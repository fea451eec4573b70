"""Reading a matrix: straight to the sink, or as named columns where options ask for that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables.columns import read_columns
from distclass.inputs.tables.names import Names
from distclass.inputs.tables.role_typing import check_ids
from distclass.inputs.tables.source import (
    ROLES,
    Batch,
    Columns,
    Numbers,
    ReadOptions,
    Request,
    Sink,
    Table,
    header_names,
    rows_after,
)
from distclass.store.schema import Feature, Schema


def read_matrix(matrix: Numbers, options: ReadOptions, sink: Sink) -> Table:
    if (names := _column_names(matrix, options)) is not None:
        return _read_as_columns(matrix, names, options, sink)
    _refuse_column_options(matrix, options)
    if "id" in matrix.vectors:
        check_ids(matrix.vectors["id"][1], f"{matrix.name}, array {matrix.vectors['id'][0]!r}")
    rows = 0
    for block in matrix.blocks():
        sink(block)
        rows += len(block)
    named = matrix.names is not None
    schema = Schema(tuple(map(Feature, matrix.names or ()))) if named else Schema.positional(matrix.width)
    return _with_vectors(Table(replace(schema, label_pattern=options["label_pattern"]), rows), matrix)


def _column_names(matrix: Numbers, options: ReadOptions) -> Sequence[str] | None:
    """The names to read the matrix under, if its numbers cannot just be passed on."""
    like = options["model_schema"]
    if options["columns"]:
        if len(options["columns"]) != matrix.width:
            raise InputError(
                f"--columns gives {len(options['columns'])} names, but {matrix.name} has {matrix.width} columns."
            )
        return header_names(options["columns"])
    if like is not None and like.named and matrix.names is not None:
        return matrix.names if any(like.levels) or list(matrix.names) != like.names else None
    if like is not None and any(like.levels) and len(like.features) == matrix.width:
        return like.names  # its numbers are values of categories, not their codes
    return matrix.names if like is None and (options["drop"] or options["categorical"]) else None


def _refuse_column_options(matrix: Numbers, options: ReadOptions) -> None:
    asked: dict[str, str | None] = {role: options[role] for role in ROLES}
    for role, (name, _) in matrix.vectors.items():
        if Names(matrix.name, [name]).find(asked[role] or name):
            del asked[role]
    if options["model_schema"] is None:
        asked |= {
            "drop": next(iter(options["drop"]), None),
            "categorical": next(iter(options["categorical"]), None),
        }
    for option, value in asked.items():
        if value is not None:
            raise InputError(
                f"{matrix.name} has no header, so --{option} {value!r} names nothing. "
                "Name its columns with --columns, or give labels with --label-file."
            )


def _read_as_columns(matrix: Numbers, names: Sequence[str], options: ReadOptions, sink: Sink) -> Table:
    def batches(_: Request) -> Iterator[Batch]:
        done = 0
        for block in matrix.blocks():
            columns = {name: pa.array(block[:, position]) for position, name in enumerate(names)}
            yield Batch(columns, len(block), rows_after(matrix.name, done))
            done += len(block)

    given: dict = dict.fromkeys(matrix.vectors) | (
        {"label_pattern": None} if "label" in matrix.vectors else {}
    )
    table = read_columns(Columns(matrix.name, names, batches), (options | {**given}), sink)
    return _with_vectors(table, matrix)


def _with_vectors(table: Table, matrix: Numbers) -> Table:
    names: dict = {role: name for role, (name, _) in matrix.vectors.items()}
    values: dict = {f"{role}s": vector for role, (_, vector) in matrix.vectors.items()}
    return replace(table, schema=replace(table.schema, **names), **values)
