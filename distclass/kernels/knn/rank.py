"""Measures the candidates that their lower bounds cannot rule out, and keeps the nearest."""

import numpy as np

from distclass.kernels.jit import finite_kernel, kernel, summing_kernel
from distclass.kernels.knn.bounds import ROUNDING, UNDERFLOW

EUCLIDEAN, MANHATTAN, COSINE = 0, 1, 2
_LARGEST = np.float32(3e38)
STRIDE = 64  # bounds are tested this many at a time, in vector registers


@finite_kernel
def _gap(
    metric: int, a: np.ndarray, of_a: int, a_scale: float, b: np.ndarray, of_b: int, b_scale: float
) -> float:
    """What neighbours are ranked by: the squared distance, the Manhattan distance, or 2 − 2 cos."""
    total = 0.0
    if metric == EUCLIDEAN:
        for i in range(a.shape[1]):
            total += (np.float64(a[of_a, i]) - np.float64(b[of_b, i])) ** 2
    elif metric == MANHATTAN:
        for i in range(a.shape[1]):
            total += abs(np.float64(a[of_a, i]) - np.float64(b[of_b, i]))
    elif a_scale == 0.0 or b_scale == 0.0:
        total = 2.0  # a zero vector is at right angles to everything
    else:
        for i in range(a.shape[1]):
            total += (a[of_a, i] * a_scale - b[of_b, i] * b_scale) ** 2
    return total


@summing_kernel
def _rough_gap(a: np.ndarray, of_a: int, b: np.ndarray, of_b: int) -> float:
    """A lower bound on the squared distance of float32 rows, at a fraction of the cost of `_gap`."""
    total = np.float32(0)
    for i in range(a.shape[1]):
        step = a[of_a, i] - b[of_b, i]
        total += step * step
    return float(min(total, _LARGEST) * (1 - 2 * (a.shape[1] + 8) * ROUNDING) - UNDERFLOW)


@kernel
def _offer(gaps: np.ndarray, rows: np.ndarray, q: int, gap: float, row: int) -> None:
    """Insert into a query's list, which is ordered by (gap, row), and drop its last entry."""
    place = k = gaps.shape[1]
    while place > 0 and (
        gap < gaps[q, place - 1] or (gap == gaps[q, place - 1] and row < rows[q, place - 1])
    ):
        place -= 1
        if place + 1 < k:
            gaps[q, place + 1], rows[q, place + 1] = gaps[q, place], rows[q, place]
    if place < k:
        gaps[q, place], rows[q, place] = gap, row


@kernel
def rank_candidates(
    metric: int,
    bounds: np.ndarray,
    unit: float,
    first: int,
    queries: np.ndarray,
    query_scales: np.ndarray,
    query_masks: np.ndarray,
    reference: np.ndarray,
    scales: np.ndarray,
    masks: np.ndarray,
    gaps: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Improve `gaps` and `rows` by a strip of rows from `first`, given `bounds` ≤ gap × `unit`.

    `bounds` has whole strides, and inf past the last row. Returns how many pairs had to be measured.
    """
    within, measured = np.empty(STRIDE, np.int64), 0
    is_rough_first = metric == EUCLIDEAN and queries.itemsize == 4 and queries.shape[1] >= STRIDE
    for q in range(len(queries)):
        limit = np.float32(min(gaps[q, -1] * unit, _LARGEST))
        for stride in range(bounds.shape[1] // STRIDE):
            start, hits = np.uint64(stride * STRIDE), np.int32(0)
            for i in range(STRIDE):
                hits = np.int32(hits + (bounds[q, start + np.uint64(i)] <= limit))
            if not hits:
                continue
            count = 0
            for i in range(STRIDE):  # without a branch, which would be mispredicted
                within[count] = place = start + np.uint64(i)
                count += bounds[q, place] <= limit
            for i in range(count):
                row = first + within[i]
                if bounds[q, within[i]] <= limit and masks[row] != query_masks[q]:
                    measured += 1
                    if is_rough_first and _rough_gap(queries, q, reference, row) > gaps[q, -1]:
                        continue
                    gap = _gap(metric, queries, q, query_scales[q], reference, row, scales[row])
                    _offer(gaps, rows, q, gap, row)
                    limit = np.float32(min(gaps[q, -1] * unit, _LARGEST))
    return measured
