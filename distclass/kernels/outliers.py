"""One pass that gives each row's distance from the mean, and finds the values outside their bounds."""

import numpy as np

from distclass.kernels.jit import read_only, require_shape, summing_kernel

CAP = 25.0  # of a squared z-score
BOUNDS = 7


def screen(table: np.ndarray, first: int, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Screen the columns from `first` on.

    The rows of `bounds` are each column's mean, its inverse deviation, its lowest and highest ordinary value, 1 if
    NaN is odd there, and the magnitudes that are small and large for it. The results are:

    - two sums of each row's squared z-scores: each up to `CAP`, and as they are;
    - whether each row has an odd value;
    - three counts for each column: of NaN, of small values other than 0, and of large ones.
    """
    require_shape(bounds, BOUNDS, min(bounds.shape[1], table.shape[1] - first))
    found = np.empty((2, len(table))), np.empty(len(table), bool), np.zeros((3, bounds.shape[1]), np.int64)
    _screen(read_only(table), first, read_only(bounds, np.float64), *found)
    return found


@summing_kernel
def _screen(
    table: np.ndarray,
    first: int,
    bounds: np.ndarray,
    distances: np.ndarray,
    is_odd: np.ndarray,
    counts: np.ndarray,
) -> None:
    mean, inverse, low, high, watched = bounds[0], bounds[1], bounds[2], bounds[3], bounds[4]
    small, large, gaps, smalls, larges = bounds[5], bounds[6], counts[0], counts[1], counts[2]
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
        for column in range(len(mean)):
            size = abs(np.float64(values[column]))
            gaps[column] += size != size
            smalls[column] += (size < small[column]) & (size > 0)
            larges[column] += size > large[column]
