"""One pass that gives each row's distance from the mean, and finds the values outside their bounds."""

import numpy as np

from distclass.kernels.jit import read_only, require_shape, strips, summing_kernel

CAP = 25.0  # of a squared z-score
BOUNDS = 7
_BITS = 21  # of each of three counts in one number, which halves the time


def screen(table: np.ndarray, first: int, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Screen the columns from `first` on.

    The rows of `bounds` are each column's mean, its inverse deviation, its lowest and highest ordinary value, 1 if
    NaN is odd there, and the magnitudes that are small and large for it. The results are:

    - two sums of each row's squared z-scores: each up to `CAP`, and as they are;
    - whether each row has an odd value;
    - three counts for each column: of NaN, of small values other than 0, and of large ones.
    """
    require_shape(bounds, BOUNDS, min(bounds.shape[1], table.shape[1] - first))
    table, bounds, step = read_only(table), read_only(bounds, np.float64), 2**_BITS - 1
    distances, is_odd = np.empty((len(table), 2)), np.empty(len(table), bool)
    counts = np.zeros((3, bounds.shape[1]), np.int64)
    for rows in strips(len(table), step):
        packed = _screen(table[rows], first, bounds, distances[rows], is_odd[rows])
        counts += (packed >> _BITS * np.arange(3)[:, None]) & step
    return distances.T, is_odd, counts


@summing_kernel
def _screen(
    table: np.ndarray, first: int, bounds: np.ndarray, distances: np.ndarray, is_odd: np.ndarray
) -> np.ndarray:
    mean, inverse, low, high, watched = bounds[0], bounds[1], bounds[2], bounds[3], bounds[4]
    small, large, packed = bounds[5], bounds[6], np.zeros(len(mean), np.int64)
    for row in range(len(table)):
        values, capped, whole, odd = table[row, first:], 0.0, 0.0, 0.0
        for column in range(len(mean)):
            value = np.float64(values[column])
            score = (value - mean[column]) * inverse[column] if value == value else 0.0
            capped += score * score if score * score < CAP else CAP
            whole += score * score
            gap = watched[column] if value != value else 0.0
            odd += 1.0 if (value < low[column]) | (value > high[column]) else gap
            size = abs(value)
            is_small, is_large = (size < small[column]) & (size > 0), size > large[column]
            packed[column] += (size != size) + (is_small << _BITS) + (is_large << 2 * _BITS)
        distances[row, 0], distances[row, 1], is_odd[row] = capped, whole, odd > 0
    return packed
