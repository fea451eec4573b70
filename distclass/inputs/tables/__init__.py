"""Read tables and array files. docs/inputs.md says what is accepted.

`formats` picks a reader, which hands over `Columns` or `Numbers`. `reading` then finds the `roles` and the `features`.
"""

from distclass.inputs.tables.cells import as_text, is_text, tidy
from distclass.inputs.tables.columns import (
    MAX_CATEGORIES,
    Columns,
    Names,
    Numbers,
    ReadOptions,
    Request,
    folded,
    header_names,
    read_options,
)
from distclass.inputs.tables.formats import is_table, open_columns, open_table
from distclass.inputs.tables.label_sheet import LabelSheet
from distclass.inputs.tables.reading import Table, join_label_sheet, read_table, warn_of_idle_options
from distclass.inputs.tables.roles import RoleColumns, find_roles, labels_by_pattern, role_values, typed_role
from distclass.inputs.tables.streams import open_text

__all__ = [
    "MAX_CATEGORIES",
    "Columns",
    "LabelSheet",
    "Names",
    "Numbers",
    "ReadOptions",
    "Request",
    "RoleColumns",
    "Table",
    "as_text",
    "find_roles",
    "folded",
    "header_names",
    "is_table",
    "is_text",
    "join_label_sheet",
    "labels_by_pattern",
    "open_columns",
    "open_table",
    "open_text",
    "read_options",
    "read_table",
    "role_values",
    "tidy",
    "typed_role",
    "warn_of_idle_options",
]
