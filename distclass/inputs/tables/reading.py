"""The ways in: a whole table for the feature store, or some of its columns as text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables import cells
from distclass.inputs.tables.columns import read_columns
from distclass.inputs.tables.formats import open_columns, open_table
from distclass.inputs.tables.label_sheet import LabelSheet
from distclass.inputs.tables.matrices import read_matrix
from distclass.inputs.tables.names import Names
from distclass.inputs.tables.source import Columns, Numbers, ReadOptions, Request, Sink, Table
from distclass.store.location import Location


def read_table(data: Any, options: ReadOptions, sink: Sink) -> Table:
    """Stream the features to `sink`, in C-ordered blocks of rows, and return all else.

    `data` is a Location, a pandas, Dask or Arrow table, or a sparse matrix. Categories are codes and missing
    is NaN. A fault may be found after `sink` has been called.
    """
    if options["label_file"] is None:
        return _read(open_table(data, options), options, sink)
    return _read_with_sheet(data, options, sink)


def _read(source: Columns | Numbers, options: ReadOptions, sink: Sink) -> Table:
    return (
        read_matrix(source, options, sink)
        if isinstance(source, Numbers)
        else read_columns(source, options, sink)
    )


def _read_with_sheet(data: Any, options: ReadOptions, sink: Sink) -> Table:
    own = options | {"label": None, "group": None, "label_pattern": None}
    source = open_table(data, own)
    # --format and --columns describe the data; --sheet applies to the first file that is a workbook.
    in_workbook = isinstance(source, Columns) and source.is_workbook
    of_sheet = options | {"format": None, "columns": (), "sheet": None if in_workbook else options["sheet"]}
    if isinstance(source, Columns):
        # A copy of the sheet's label or group in the table must not become a feature.
        names = Names(source.name, source.names)
        own = own | {"label": names.first([options["label"]]), "group": names.first([options["group"]])}
    elif "id" not in source.vectors and not options["columns"]:
        own = own | {"id": None}  # the sheet's ids are row numbers
    sheet = LabelSheet(of_sheet, needs_group=own["group"] is None)
    table = _read(source, own, sink)
    if table.ids is None and isinstance(source, Columns):
        raise InputError(f"--label-file needs --id, to name the column that it shares with {source.name}.")
    labels, groups = sheet.join(pa.array(range(table.rows), pa.int64()) if table.ids is None else table.ids)
    schema = replace(
        table.schema,
        label=sheet.roles.columns["label"],
        group=sheet.roles.columns.get("group", table.schema.group),
        label_pattern=sheet.roles.pattern,
    )
    return replace(table, schema=schema, labels=labels, groups=table.groups if groups is None else groups)


def column_names(location: Location, options: ReadOptions) -> list[str]:
    return list(open_columns(location, options).names)


def read_text_columns(location: Location, names: Sequence[str], options: ReadOptions) -> dict[str, pa.Array]:
    """Some columns as text without padding, under the names asked for. Only a blank cell is null."""
    source = open_columns(location, options)
    known = Names(source.name, source.names)
    columns = {name: known.require(name) for name in names}
    pieces: dict[str, list[pa.Array]] = {name: [] for name in columns}
    for batch in source.batches(Request(list(dict.fromkeys(columns.values())))):
        for name, column in columns.items():
            try:
                pieces[name].append(cells.tidy(batch.columns[column], ("",)))
            except pa.ArrowException as error:
                raise InputError(
                    f"{source.name}, column {column!r} holds neither text nor numbers."
                ) from error
    return {name: cells.joined(found) for name, found in pieces.items()}
