"""Readers for tables and array files. docs/inputs.md says what they accept."""

from distclass.inputs.tables.formats import FORMATS, is_table
from distclass.inputs.tables.label_sheet import join_label_sheet
from distclass.inputs.tables.reading import column_names, read_table, read_text_columns
from distclass.inputs.tables.role_typing import role_values
from distclass.inputs.tables.source import Table

__all__ = [
    "FORMATS",
    "Table",
    "column_names",
    "is_table",
    "join_label_sheet",
    "read_table",
    "read_text_columns",
    "role_values",
]
