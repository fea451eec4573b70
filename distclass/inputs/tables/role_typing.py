"""Stays until all callers import from the package."""

from distclass.inputs.tables.roles import labels_by_pattern, typed_role

__all__ = ["labels_by_pattern", "typed_role"]
