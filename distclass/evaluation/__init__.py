"""Outer splits, the fits on them, and the metrics of their answers."""
