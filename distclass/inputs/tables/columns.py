"""Reading a source of named columns: features to the sink, roles to the table."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from distclass import messages
from distclass.errors import InputError
from distclass.inputs.tables import guards, kinds
from distclass.inputs.tables.encoders import CategoryEncoder, Encoder, NumberEncoder
from distclass.inputs.tables.limits import block_rows
from distclass.inputs.tables.names import warn_of_twins
from distclass.inputs.tables.roles import RoleColumns, Roles, find_roles
from distclass.inputs.tables.selection import Selection, select_features
from distclass.inputs.tables.source import (
    Batch,
    Columns,
    ReadOptions,
    Request,
    Sink,
    Table,
    one_line,
)
from distclass.store.schema import Schema


def read_columns(source: Columns, options: ReadOptions, sink: Sink) -> Table:
    if (
        not source.names
        and options["model_schema"]
        and not any(batch.rows for batch in source.batches(Request(())))
    ):
        return Table(
            Schema(options["model_schema"].features, options["model_schema"].named), 0
        )  # a frame with nothing in it
    roles = find_roles(source, options)
    selection = select_features(source, roles, options)
    gathered = RoleColumns(source, roles)
    rows = 0
    for batch in selection.sample.batches(_request(selection.encoders, list(gathered.names.values()))):
        gathered.add(batch)
        _emit(batch, selection.encoders, sink)
        rows += batch.rows
    _review(source, selection.encoders)
    ids = gathered.unique_ids()
    schema = _schema(selection, roles, options, gathered.names["id"] if ids is not None else None)
    return Table(schema, rows, ids, gathered.values("label"), gathered.values("group"))


def _request(encoders: Sequence[Encoder], role_columns: list[str]) -> Request:
    """Let the source parse the columns that are in the commonest plain notation: it is much faster."""
    numeric = [e for e in encoders if isinstance(e, NumberEncoder) and e.column not in role_columns]
    plain = [e for e in numeric if not (e.notation.grouped or e.notation.truth)]
    marks = Counter(encoder.notation.decimal for encoder in plain)
    decimal = "," if marks[","] > marks["."] else "."
    columns = list(dict.fromkeys([encoder.column for encoder in encoders] + role_columns))
    return Request(columns, frozenset(e.column for e in plain if e.notation.decimal == decimal), decimal)


def _emit(batch: Batch, encoders: Sequence[Encoder], sink: Sink) -> None:
    by_column = np.empty((len(encoders), batch.rows))
    for position, encoder in enumerate(encoders):
        try:
            by_column[position] = encoder.encode(batch)
        except pa.ArrowException as error:
            raise InputError(
                f"{batch.place(0)} onwards: column {encoder.column!r} holds neither numbers nor text "
                f"({one_line(error)})."
            ) from error
    step = block_rows(len(encoders))
    for start in range(0, batch.rows, step):
        sink(np.ascontiguousarray(by_column[:, start : start + step].T))


def _review(source: Columns, encoders: Sequence[Encoder]) -> None:
    for encoder in encoders:
        if isinstance(encoder, CategoryEncoder) and encoder.guessed:
            categories = encoder.feature.categories or ()
            kinds.review_categories(source.name, encoder.name, categories)
            warn_of_twins(categories, f"In column {encoder.name!r}, the categories")


def _schema(selection: Selection, roles: Roles, options: ReadOptions, id_column: str | None) -> Schema:
    set_aside = dict(selection.set_aside)
    if roles.row_names is not None and options["model_schema"] is None:
        if roles.row_names == id_column:
            messages.note(f"The row names ({id_column!r}) are the id, and no feature.")
        else:
            set_aside[roles.row_names] = guards.ROW_NAMES
            guards.announce({roles.row_names: guards.ROW_NAMES})
    return Schema(
        tuple(encoder.feature for encoder in selection.encoders),
        label=roles.columns.get("label"),
        id=id_column,
        group=roles.columns.get("group"),
        label_pattern=roles.pattern,
        set_aside=set_aside,
    )
