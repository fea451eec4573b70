"""Readers for tables and array files. docs/inputs.md says what they accept."""

from distclass.storage.tables.formats import FORMATS, is_table
from distclass.storage.tables.label_sheet import join_label_sheet
from distclass.storage.tables.reading import column_names, read_table, read_text_columns
from distclass.storage.tables.role_typing import role_values
from distclass.storage.tables.source import Table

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
