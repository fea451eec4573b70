"""A bounded sample of the cases' features, and the passes over all of them that confirm what it suggests."""

import operator
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node
from distclass.compute.matrix import as_index
from distclass.compute.plan import logical_blocks
from distclass.compute.runner import Runner
from distclass.members.folds import stratified_sample
from distclass.model.cases import Cases
from distclass.model.preprocess import as_table, read_rows

_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 100, 2000, 10**6


@dataclass(frozen=True, eq=False)
class Sample:
    rows: np.ndarray  # among the cases, ascending
    table: np.ndarray

    @classmethod
    def of(cls, runner: Runner, cases: Cases) -> "Sample":
        size = int(np.clip(_MOST_CELLS // cases.matrix.width, _FEWEST_ROWS, _MOST_ROWS))
        rows = stratified_sample(cases.labels, None, size, 0)
        return cls(rows, read_rows(runner, cases.matrix, rows))

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of each column. That of a constant column is 1."""
        with warnings.catch_warnings(action="ignore"):  # of empty columns
            mean, spread = np.nanmean(self.table, 0, np.float64), np.nanstd(self.table, 0, np.float64)
        return np.asarray(np.nan_to_num(mean)), np.where(spread > 1e-6 * np.abs(mean), spread, 1)


def standardised(table: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Scale rows to float32, in which a missing value is the mean."""
    with np.errstate(all="ignore"):
        scaled = np.subtract(table, mean, dtype=np.result_type(table, np.float32)).astype(
            np.float32, copy=False
        )
        scaled /= spread.astype(np.float32)
    return np.where(np.abs(scaled) < 1e9, scaled, 0)


def equals_previous(table: np.ndarray) -> np.ndarray:
    """Tell, from the second row on, whether each cell equals the one above it. Two gaps are equal."""
    return (table[1:] == table[:-1]) | (np.isnan(table[1:]) & np.isnan(table[:-1]))


def map_blocks(runner: Runner, cases: Cases, function: Callable[[np.ndarray, np.ndarray], Any]) -> list[Any]:
    """Have the workers call a function with the features and the labels of each block of the cases."""
    table = as_table(cases.matrix)

    def task(graph: Graph, rows: range) -> Node:
        shared, labels = graph.shared("function", function), cases.labels[as_index(rows)]
        return graph.add("link", operator.call, shared, table.take(graph, rows), labels)

    return runner.map(task, logical_blocks(table.rows, table.width))
