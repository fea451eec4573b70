"""Warns of a column that alone gives the label away: usually a leak, such as the diagnosis under another name."""

import numpy as np

from distclass.compute.graph import Graph
from distclass.compute.runner import Runner
from distclass.errors import quoted
from distclass.messages import warn
from distclass.model.cases import Cases

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 20, 2000, 10**6
_TOLERANCE = 0.02  # of the label changes that chance would give


def warn_of_giveaways(runner: Runner, cases: Cases) -> None:
    total, random = len(cases.labels), np.random.default_rng(0)
    size = min(total, _MOST_ROWS, max(10 * _LEAST_ROWS, _MOST_CELLS // cases.matrix.width))
    rows, graph = np.sort(random.choice(total, size, replace=False)), Graph()
    task = graph.add(
        "giveaways", _giveaways, cases.matrix.take(graph, rows), cases.labels[rows], random.permutation(size)
    )
    [columns] = runner.compute(graph, [task])
    if len(columns):
        warn(
            f"Column {quoted(cases.schema.names[column] for column in columns)} alone gives the label away. "
            "If it would not be known for a new case, leave it out with --drop."
        )


def _giveaways(table: np.ndarray, labels: np.ndarray, shuffle: np.ndarray) -> np.ndarray:
    """Sorted by such a column, the label changes only between classes, or only where one of few values does."""
    table, labels = (
        table[shuffle],
        labels[shuffle],
    )  # or rows that came sorted by class would stay so among ties
    shares = np.bincount(labels) / len(labels)
    if len(labels) * (1 - shares.max()) < _LEAST_ROWS / 2:
        return np.empty(0, int)
    allowed = _TOLERANCE * len(labels) * (1 - shares @ shares)
    order = np.argsort(np.asfortranarray(table), axis=0)
    values, changes = np.take_along_axis(table, order, 0), np.diff(labels[order], axis=0) != 0
    ties = (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    by_range = changes.sum(axis=0) <= np.count_nonzero(shares) - 1 + allowed
    by_value = (ties.mean(axis=0) >= 0.9) & ((changes & ties).sum(axis=0) <= allowed)
    return np.flatnonzero(by_range | by_value)
