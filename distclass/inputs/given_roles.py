"""Labels and groups that come from outside the rows: from a label sheet, --group-pattern, y= and groups=."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from dask.base import is_dask_collection

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.reader import Block, Reader
from distclass.inputs.tables.columns import ReadOptions, Role, asked_or_trained
from distclass.inputs.tables.conversion.frames import python_vector
from distclass.inputs.tables.joining import Folder
from distclass.inputs.tables.label_sheet import LabelSheet
from distclass.inputs.tables.role_types import groups_by_pattern, order_of, role_values
from distclass.store.schema import Schema


def group_pattern(options: ReadOptions) -> str | None:
    """Give --group-pattern, or else the model's, unless the groups are given in another way."""
    if options["group"] or options["groups"] is not None:
        return None
    return asked_or_trained(options, "group_pattern")


def outside_roles(
    workspace: Workspace,
    reader: Reader,
    options: ReadOptions,
    sheet: LabelSheet | None,
    pattern: str | None,
    folder: Folder = None,
) -> tuple[Block, Schema]:
    """Give the columns to put beside some rows, and the schema of both. `pattern` takes the groups from the ids."""
    schema, added = reader.schema, Block(np.empty((reader.rows, 0), np.float32), {})
    ids = reader.without_features().whole().columns["id"] if sheet or pattern else None
    if sheet:
        schema, added, _ = sheet.join(ids, schema, folder)
    if pattern:
        groups = groups_by_pattern(pattern, ids, f"the ids of {reader.name}", bool(options["group_pattern"]))
        if groups.null_count < len(groups):
            added.columns["group"] = groups
            schema = replace(schema, group=None, group_tag=None, group_pattern=pattern)
    given, schema = given_roles(workspace, options, reader.rows, schema)
    added.columns.update(given)
    return added, schema


def given_roles(
    workspace: Workspace, options: ReadOptions, rows: int, schema: Schema
) -> tuple[dict[str, pa.Array], Schema]:
    """Check y= and groups=. The schema forgets where the roles that they replace came from, so no model looks there."""
    given, y, groups = {}, *(_computed(workspace, values) for values in (options["y"], options["groups"]))
    if y is not None:
        given["label"] = one_a_row(y, "label", rows, "y=")
        is_ordered = getattr(getattr(y, "dtype", getattr(y, "type", None)), "ordered", False)
        pattern = None if options["label_pattern"] else schema.label_pattern
        schema = replace(
            schema,
            targets=(),
            orders={},
            label_pattern=pattern,
            order=order_of(python_vector(y, "y")) if is_ordered else (),
        )
    if groups is not None:
        given["group"] = one_a_row(groups, "group", rows, "groups=")
        schema = replace(schema, group=None, group_tag=None, group_pattern=None)
    return given, schema


def _computed(workspace: Workspace, values: Any) -> Any:
    if not is_dask_collection(values):
        return values
    with workspace.runner.as_scheduler():
        return values.compute()


def one_a_row(values: Any, role: Role, rows: int, origin: str) -> pa.Array:
    if len(column := role_values(values, role, origin)) != rows:
        raise InputError(
            f"{origin} has {len(column):,} values, and the data has {rows:,} rows. "
            "Give one for each row. Transpose the features if their columns are the cases."
        )
    return column
