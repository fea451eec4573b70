"""Measures the candidates that their lower bounds cannot rule out, and keeps the nearest."""

import numpy as np

from distclass.kernels.jit import finite_kernel, kernel

EUCLIDEAN, MANHATTAN, COSINE = 0, 1, 2
_LARGEST = np.float32(3e38)
_STRIDE = 64  # bounds are tested this many at a time, in vector registers


@finite_kernel
def _gap(metric: int, a: np.ndarray, b: np.ndarray, a_scale: float, b_scale: float) -> float:
    """What neighbours are ranked by: the squared distance, the Manhattan distance, or 2 − 2 cos."""
    total = 0.0
    if metric == EUCLIDEAN:
        for i in range(len(a)):
            total += (np.float64(a[i]) - np.float64(b[i])) ** 2
    elif metric == MANHATTAN:
        for i in range(len(a)):
            total += abs(np.float64(a[i]) - np.float64(b[i]))
    elif a_scale == 0.0 or b_scale == 0.0:
        total = 2.0  # a zero vector is at right angles to everything
    else:
        for i in range(len(a)):
            total += (a[i] * a_scale - b[i] * b_scale) ** 2
    return total


@kernel
def _offer(keys: np.ndarray, rows: np.ndarray, key: float, row: int) -> None:
    """Insert into a list that is ordered by (key, row), dropping its last entry."""
    place = len(keys)
    while place > 0 and (key < keys[place - 1] or (key == keys[place - 1] and row < rows[place - 1])):
        place -= 1
        if place + 1 < len(keys):
            keys[place + 1], rows[place + 1] = keys[place], rows[place]
    if place < len(keys):
        keys[place], rows[place] = key, row


@kernel
def _any_within(bounds: np.ndarray, limit: np.float32) -> bool:
    count = np.int32(0)
    for i in range(len(bounds)):
        count = np.int32(count + (bounds[i] <= limit))
    return bool(count > 0)


@finite_kernel
def _lane_minima(bounds: np.ndarray, minima: np.ndarray) -> None:
    """The least of every len(minima)-th bound, from each start."""
    minima[:] = _LARGEST
    for start in range(0, len(bounds), len(minima)):
        stretch = bounds[start : start + len(minima)]
        for lane in range(len(stretch)):
            minima[lane] = stretch[lane] if stretch[lane] < minima[lane] else minima[lane]


@kernel
def _seed_limit(bounds: np.ndarray, minima: np.ndarray, keys: np.ndarray, lanes: np.ndarray) -> np.float32:
    """A limit that at least len(keys) bounds are within, and few more."""
    _lane_minima(bounds, minima)
    keys[:] = _LARGEST
    for lane in range(len(minima)):
        if minima[lane] < keys[-1]:
            _offer(keys, lanes, np.float64(minima[lane]), lane)
    return np.float32(keys[-1])


@kernel
def rank_candidates(
    metric: int,
    bounds: np.ndarray,
    unit: float,
    n_seeds: int,
    queries: np.ndarray,
    query_scales: np.ndarray,
    query_masks: np.ndarray,
    reference: np.ndarray,
    scales: np.ndarray,
    masks: np.ndarray,
    gaps: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Fill `gaps` and `rows`, given `bounds` ≤ gap × `unit`. Returns how many pairs had to be measured."""
    minima = np.empty(_STRIDE * (2 + n_seeds // 16), np.float32)
    seed_keys, seed_lanes = np.empty(n_seeds), np.zeros(n_seeds, np.int64)
    measured = 0
    for q in range(len(queries)):
        bound, query, best, best_rows = bounds[q], queries[q], gaps[q], rows[q]
        # The rows with the lowest bounds go first: they make the limit tight, and often leave nothing to do.
        done, ceiling = np.float32(-np.inf), _seed_limit(bound, minima, seed_keys, seed_lanes)
        for _ in range(2):
            limit = np.float32(min(best[-1] * unit, ceiling))
            if limit <= done:
                break
            for start in range(0, len(bound), _STRIDE):
                stretch = bound[start : start + _STRIDE]
                if _any_within(stretch, limit):
                    for place in range(len(stretch)):
                        if (
                            stretch[place] <= limit
                            and stretch[place] > done
                            and masks[start + place] != query_masks[q]
                        ):
                            row = start + place
                            gap = _gap(metric, query, reference[row], query_scales[q], scales[row])
                            _offer(best, best_rows, gap, row)
                            limit = np.float32(min(best[-1] * unit, ceiling))
                            measured += 1
            done, ceiling = ceiling, _LARGEST
    return measured
