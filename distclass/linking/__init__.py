"""Finds the rows that belong together, so that no patient and no copy is on both sides of a split."""
