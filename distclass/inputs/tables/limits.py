"""Stays until all callers import from the package."""

from distclass.inputs.tables.source import MAX_CATEGORIES

__all__ = ["MAX_CATEGORIES"]
