"""Readers for tables and array files. docs/inputs.md says what they accept."""

from distclass.inputs.tables.cells import as_text, is_text, tidy
from distclass.inputs.tables.formats import FORMATS, is_table, open_columns, open_table
from distclass.inputs.tables.guards import COUNTER, DROPPED, EMPTY, NEAR_UNIQUE
from distclass.inputs.tables.label_sheet import LabelSheet
from distclass.inputs.tables.names import Names, folded
from distclass.inputs.tables.reading import Table, join_label_sheet, read_table, warn_of_idle_options
from distclass.inputs.tables.roles import RoleColumns, find_roles, labels_by_pattern, role_values, typed_role
from distclass.inputs.tables.source import (
    MAX_CATEGORIES,
    Columns,
    Numbers,
    ReadOptions,
    Request,
    header_names,
    read_options,
)
from distclass.inputs.tables.streams import open_text

__all__ = [
    "COUNTER",
    "DROPPED",
    "EMPTY",
    "FORMATS",
    "MAX_CATEGORIES",
    "NEAR_UNIQUE",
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
