"""Sequential minimal optimisation on a Gram matrix, with second-order working-set selection and shrinking.

The dual is written in signed coefficients β = α·y, each between `lower` and `upper`, one of which is zero. A row
that is held out has both at zero, so every fold works on the same matrix. `score` is y − K·β; the optimum is reached
when no row that can rise has a higher score than a row that can fall. A `state` has these four as its rows.
"""

import numpy as np

from distclass.kernels.jit import finite_kernel, kernel

LOWER, UPPER, BETA, SCORE = range(4)  # the rows of a `state`
TOLERANCE = 1e-3  # libsvm's
_BARRED = 1e300  # added to a score to keep its row out of a search; inf is not allowed in these loops
_LEAST_CURVATURE = 1e-12
_MAGNITUDE = 2**63 - 1  # all bits but the sign


@kernel
def rows_of(state: np.ndarray) -> tuple[np.ndarray, ...]:
    """Were a state unpacked as it is, numba would forget that its rows are contiguous, and not vectorise."""
    return state[LOWER], state[UPPER], state[BETA], state[SCORE]


@kernel
def _rank(value: float) -> int:
    """An integer that sorts as the value does: numba vectorises the maximum of integers, and not of floats."""
    bits = np.float64(value).view(np.int64)
    return -(bits & _MAGNITUDE) if bits < 0 else bits  # type: ignore[return-value]


@kernel
def _last_place(ranks: np.ndarray, highest: int) -> int:
    """Where the highest rank is; the last such place, as in libsvm."""
    last = 0
    for t in range(len(ranks)):
        last = max(last, t if ranks[t] == highest else 0)
    return last


@finite_kernel
def _iterate(
    gram: np.ndarray,
    state: np.ndarray,
    tolerance: float,
    most: int,
) -> int:
    """Take steps until the optimum, but at most `most`. Returns their number."""
    lower, upper, beta, score = rows_of(state)
    n = len(beta)
    diagonal, no_rise, no_fall, merit = np.empty(n), np.empty(n), np.empty(n), np.empty(n, np.int64)
    highest = -_MAGNITUDE
    for t in range(n):
        diagonal[t] = gram[t, t]
        no_rise[t] = 0.0 if beta[t] < upper[t] else _BARRED
        no_fall[t] = 0.0 if beta[t] > lower[t] else _BARRED
        merit[t] = _rank(score[t] - no_rise[t])
        highest = max(highest, merit[t])
    for step in range(most):
        i = _last_place(merit, highest)
        top, own, violations, highest = score[i], diagonal[i], 0, 0
        if no_rise[i]:
            return step
        for t in range(n):
            slope = top - (score[t] + no_fall[t])
            slope = slope if slope > 0.0 else 0.0
            curvature = own + diagonal[t] - 2.0 * gram[i, t]
            curvature = curvature if curvature > _LEAST_CURVATURE else _LEAST_CURVATURE
            violations += slope >= tolerance
            merit[t] = rank = _rank(slope * slope / curvature)
            highest = max(highest, rank)
        if violations == 0:
            return step
        j = _last_place(merit, highest)
        room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
        curvature = max(own + diagonal[j] - 2.0 * gram[i, j], _LEAST_CURVATURE)
        move = min((top - score[j]) / curvature, room_i, room_j)
        beta[i] = upper[i] if move >= room_i else beta[i] + move
        beta[j] = lower[j] if move >= room_j else beta[j] - move
        for t in (i, j):
            no_rise[t] = 0.0 if beta[t] < upper[t] else _BARRED
            no_fall[t] = 0.0 if beta[t] > lower[t] else _BARRED
        highest = -_MAGNITUDE
        for t in range(n):
            score[t] -= move * (np.float64(gram[i, t]) - np.float64(gram[j, t]))
            merit[t] = rank = _rank(score[t] - no_rise[t])
            highest = max(highest, rank)
    return most


@finite_kernel
def subtract_rows(score: np.ndarray, matrix: np.ndarray, rows: np.ndarray, amounts: np.ndarray) -> None:
    for place in range(len(rows)):
        if amounts[place] != 0.0:
            row, amount = matrix[rows[place]], amounts[place]
            for t in range(len(score)):
                score[t] -= amount * row[t]


@kernel
def extremes(state: np.ndarray) -> tuple[float, float]:
    """The highest score that can rise and the lowest that can fall."""
    lower, upper, beta, score = rows_of(state)
    top, bottom = -np.inf, np.inf
    for t in range(len(beta)):
        if beta[t] < upper[t]:
            top = max(top, score[t])
        if beta[t] > lower[t]:
            bottom = min(bottom, score[t])
    return top, bottom


@kernel
def _still_in_play(state: np.ndarray) -> np.ndarray:
    lower, upper, beta, score = rows_of(state)
    top, bottom = extremes(state)
    rows, count = np.empty(len(beta), np.int64), 0
    for t in range(len(beta)):
        if (beta[t] < upper[t] and score[t] >= bottom) or (beta[t] > lower[t] and score[t] <= top):
            rows[count] = t
            count += 1
    return rows[:count]


@kernel
def _iterate_on(
    rows: np.ndarray,
    gram: np.ndarray,
    state: np.ndarray,
    tolerance: float,
    most: int,
) -> int:
    """Solve for some rows alone, on a compact copy, then bring every score up to date."""
    m = len(rows)
    compact, own = np.empty((m, m), np.float32), np.empty((4, m))
    for a in range(m):
        row = rows[a]
        for field in range(4):
            own[field, a] = state[field, row]
        for b in range(m):
            compact[a, b] = gram[row, np.uint64(rows[b])]
    steps = _iterate(compact, own, tolerance, most)
    beta, change = state[BETA], own[LOWER]
    for a in range(m):
        change[a], beta[rows[a]] = own[BETA, a] - beta[rows[a]], own[BETA, a]
    subtract_rows(state[SCORE], gram, rows, change)
    return steps


@kernel
def optimise(
    gram: np.ndarray,
    state: np.ndarray,
    tolerance: float,
    most: int,
) -> int:
    """Improve `beta` and `score` in place. Returns the steps taken: `most` or more if it did not converge."""
    n, steps = state.shape[1], 0
    burst = 20 + n // 16
    while steps < most:
        taken = _iterate(gram, state, tolerance, burst)
        steps += taken
        if taken < burst:
            break
        rows = _still_in_play(state)
        if 2 * len(rows) < n:
            steps += _iterate_on(rows, gram, state, tolerance, 100 + 10 * len(rows))
    return steps
