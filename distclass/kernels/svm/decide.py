"""One-against-one decision values as matrix products, and the vote on them.

Coefficients are laid out as in libsvm: a support vector of class c has one for each other class, in class order.
A last axis holds several machines over the same support vectors, such as those along a path of C.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from distclass.kernels.jit import kernel
from distclass.kernels.svm.functions import Kernel, Points

_TILE_ROWS = 256
_TILE_CELLS = 2**22
_LARGEST_DECISION = 1e100


class Support(NamedTuple):
    """Support vectors, sorted by class."""

    points: Points
    labels: np.ndarray
    order: np.ndarray  # where each was

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, dtype: np.dtype) -> "Support":
        order = np.argsort(labels, kind="stable")
        return cls(Points.of(rows[order], dtype), labels[order], order)


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    return list(combinations(range(n_classes), 2))


def pair_sums(
    queries: np.ndarray,
    support: Support,
    machines: Sequence[tuple[Kernel, np.ndarray]],
    first_row: int = 0,
    height: int | None = None,
) -> Iterator[tuple[slice, int, np.ndarray]]:
    """For each tile of queries and each (kernel, coefficients): Σ β·K, as tile rows × pairs × machines.

    BLAS rounds a row by its place in the product. So tiles have one height and begin at fixed row numbers, the
    queries' first being `first_row`: then no way of cutting the rows into blocks changes a result.
    """
    points, labels, order = support
    n_classes, depth = machines[0][1].shape[1] + 1, max(each.shape[2] for _, each in machines)
    edges = np.searchsorted(labels, np.arange(n_classes + 1))
    ordered = [np.ascontiguousarray(each[order], function.decision_dtype) for function, each in machines]
    height = height or int(np.clip(_TILE_CELLS // max(len(order), n_classes**2 * depth), 16, _TILE_ROWS))
    for top in range(-(first_row % height), len(queries), height):
        rows = slice(max(top, 0), min(top + height, len(queries)))
        inside, padded = (
            slice(rows.start - top, rows.stop - top),
            np.zeros((height, queries.shape[1]), queries.dtype),
        )
        padded[inside] = queries[rows]
        tile = Points.of(padded, points.values.dtype, points.centre)
        distances = tile.distances_to(points)
        for place, (function, _) in enumerate(machines):
            values = function.values(distances, tile.raw_squares, points.raw_squares, function.decision_dtype)
            yield rows, place, _sum_by_pair(values, ordered[place], edges)[inside]


def decision_sums(
    queries: np.ndarray,
    support: Support,
    function: Kernel,
    coefficients: np.ndarray,
    first_row: int = 0,
    height: int | None = None,
) -> np.ndarray:
    """Σ β·K for one machine, as queries × pairs. Blocks of support vectors add up."""
    others = coefficients.shape[1]
    sums = np.empty((len(queries), others * (others + 1) // 2))
    machine = function, coefficients[:, :, None]
    for rows, _, tile in pair_sums(queries, support, [machine], first_row, height):
        sums[rows] = tile[:, :, 0]
    # A polynomial can overflow on a row that lies far outside the training data.
    return np.clip(np.nan_to_num(sums), -_LARGEST_DECISION, _LARGEST_DECISION)


def _sum_by_pair(values: np.ndarray, coefficients: np.ndarray, edges: np.ndarray) -> np.ndarray:
    _, others, depth = coefficients.shape
    by_class = np.empty((others + 1, len(values), others * depth), values.dtype)
    flat = coefficients.reshape(len(coefficients), others * depth)
    with np.errstate(over="ignore", invalid="ignore"):
        for label in range(others + 1):
            members = slice(edges[label], edges[label + 1])
            np.matmul(values[:, members], flat[members], out=by_class[label])
    sums = np.empty((len(values), others * (others + 1) // 2, depth))
    _add_sides(by_class, sums)
    return sums


@kernel
def _add_sides(by_class: np.ndarray, sums: np.ndarray) -> None:
    depth = sums.shape[2]
    for row in range(len(sums)):
        pair = 0
        for first in range(len(by_class)):
            for second in range(first + 1, len(by_class)):
                for machine in range(depth):
                    own = np.float64(by_class[first, row, (second - 1) * depth + machine])
                    sums[row, pair, machine] = own + by_class[second, row, first * depth + machine]
                pair += 1


@kernel
def vote(decisions: np.ndarray, n_classes: int) -> np.ndarray:
    """The class with most pairwise wins, ties to the first, as rows × machines."""
    rows, _, depth = decisions.shape
    winners, wins = np.zeros((rows, depth), np.int32), np.empty((n_classes, depth), np.int32)
    for row in range(rows):
        wins[:] = 0
        pair = 0
        for first in range(n_classes):
            for second in range(first + 1, n_classes):
                for machine in range(depth):
                    won = decisions[row, pair, machine] > 0
                    wins[first, machine] += won
                    wins[second, machine] += not won
                pair += 1
        for machine in range(depth):
            for label in range(1, n_classes):
                if wins[label, machine] > wins[winners[row, machine], machine]:
                    winners[row, machine] = label
    return winners
