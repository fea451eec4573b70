"""One pass that finds the rows with values outside their bounds, and each row's distance from the mean."""

import numpy as np

from distclass.kernels.jit import read_only, require_shape, summing_kernel

CAP = 25.0  # of a squared z-score


def screen(table: np.ndarray, first: int, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Screen the columns from `first` on. Give two distances for each row, and whether it has an odd value.

    The five rows of `bounds` are each column's mean, its inverse deviation, its lowest and highest ordinary value,
    and 1 if NaN is odd there. The distances are sums of squared z-scores: each up to `CAP`, and as they are.
    """
    require_shape(bounds, 5, min(bounds.shape[1], table.shape[1] - first))
    distances, is_odd = np.empty((2, len(table))), np.empty(len(table), bool)
    _screen(read_only(table), first, read_only(bounds, np.float64), distances, is_odd)
    return distances, is_odd


@summing_kernel
def _screen(
    table: np.ndarray, first: int, bounds: np.ndarray, distances: np.ndarray, is_odd: np.ndarray
) -> None:
    mean, inverse, low, high, watched = bounds[0], bounds[1], bounds[2], bounds[3], bounds[4]
    for row in range(len(table)):
        values, capped, whole, odd = table[row, first:], 0.0, 0.0, 0.0
        for column in range(len(mean)):
            value = np.float64(values[column])
            score = (value - mean[column]) * inverse[column] if value == value else 0.0
            capped += score * score if score * score < CAP else CAP
            whole += score * score
            gap = watched[column] if value != value else 0.0
            odd += 1.0 if (value < low[column]) | (value > high[column]) else gap
        distances[0, row], distances[1, row], is_odd[row] = capped, whole, odd > 0
