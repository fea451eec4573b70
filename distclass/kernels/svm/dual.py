"""Solves a two-class problem along a path of C, from a whole Gram matrix or from bounded blocks of its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from distclass.kernels.svm import smo
from distclass.kernels.svm.functions import Kernel, Points

_WORKING_ROWS = 512
_BLOCK_CELLS = 2**22


@dataclass(frozen=True)
class Solution:
    beta: np.ndarray  # α·y for every row; zero for all but the support vectors
    bias: float
    converged: bool


class Solver(Protocol):
    def optimise(self, lower: np.ndarray, upper: np.ndarray, beta: np.ndarray, score: np.ndarray) -> bool:
        """Improve `beta` and `score` in place, and say whether the optimum was reached."""


def step_limit(rows: int) -> int:
    return max(1_000_000, 200 * rows)


class WholeGram:
    def __init__(self, kernel: Kernel, distances: np.ndarray, raw_squares: np.ndarray) -> None:
        self._gram = kernel.values(distances, raw_squares, raw_squares, np.float32)

    def optimise(self, lower: np.ndarray, upper: np.ndarray, beta: np.ndarray, score: np.ndarray) -> bool:
        most = step_limit(len(beta))
        return smo.optimise(self._gram, lower, upper, beta, score, smo.TOLERANCE, most) < most


class GramRows:
    """Solves for a few hundred rows at a time. Only rows whose coefficient moves are computed in full, and cached."""

    def __init__(self, kernel: Kernel, points: Points, cache_bytes: int) -> None:
        self._kernel, self._points = kernel, points
        n = len(points)
        self._block_rows = int(np.clip(_BLOCK_CELLS // n, 1, _WORKING_ROWS))
        slots = min(n, max(self._block_rows, cache_bytes // (4 * n)))
        self._cache = np.empty((slots, n), np.float32)
        self._row_in_slot, self._last_used = np.full(slots, -1), np.zeros(slots, np.int64)
        self._slot_of_row = np.full(n, -1)
        self._clock = 0

    def optimise(self, lower: np.ndarray, upper: np.ndarray, beta: np.ndarray, score: np.ndarray) -> bool:
        steps_left, moved = step_limit(len(beta)), np.empty(0, np.int64)
        while steps_left > 0:
            top, bottom = smo.extremes(lower, upper, beta, score)
            if top - bottom < smo.TOLERANCE:
                return True
            rows = _working_set(lower, upper, beta, score, moved)
            points, new = self._points[rows], beta[rows]
            gram = self._kernel.values(
                points.mutual_distances(), points.raw_squares, points.raw_squares, np.float32
            )
            # Solving a block exactly is wasted while the others are still far from their optimum.
            tolerance = max(smo.TOLERANCE / 2, 0.1 * (top - bottom))
            steps = smo.optimise(gram, lower[rows], upper[rows], new, score[rows], tolerance, 20 * len(rows))
            steps_left -= max(steps, len(rows))
            change, beta[rows] = new - beta[rows], new
            moved = rows[change != 0]
            self._subtract(score, moved, change[change != 0])
        return False

    def _subtract(self, score: np.ndarray, rows: np.ndarray, amounts: np.ndarray) -> None:
        for start in range(0, len(rows), self._block_rows):
            block = slice(start, start + self._block_rows)
            smo.subtract_rows(score, self._cache, self._slots_for(rows[block]), amounts[block])

    def _slots_for(self, rows: np.ndarray) -> np.ndarray:
        self._clock += 1
        slots = self._slot_of_row[rows]
        self._last_used[slots[slots >= 0]] = self._clock
        absent = rows[slots < 0]
        if len(absent):
            free = np.argsort(self._last_used, kind="stable")[: len(absent)]
            evicted = self._row_in_slot[free]
            self._slot_of_row[evicted[evicted >= 0]] = -1
            self._cache[free] = self._kernel.between(self._points[absent], self._points)
            self._row_in_slot[free], self._slot_of_row[absent], self._last_used[free] = (
                absent,
                free,
                self._clock,
            )
        return self._slot_of_row[rows]


def _working_set(
    lower: np.ndarray, upper: np.ndarray, beta: np.ndarray, score: np.ndarray, moved: np.ndarray
) -> np.ndarray:
    """The worst violators on each side, and some free rows that just moved, which damps zigzagging."""
    kept = moved[(beta[moved] > lower[moved]) & (beta[moved] < upper[moved])]
    kept = kept[:: -(-len(kept) // (_WORKING_ROWS // 2)) or 1]
    each_side = (_WORKING_ROWS - len(kept)) // 2
    chosen = [kept]
    for can_move, urgency in ((beta < upper, -score), (beta > lower, score)):
        rows = np.flatnonzero(can_move)
        if len(rows) > each_side:
            rows = rows[np.argpartition(urgency[rows], each_side)[:each_side]]
        chosen.append(rows)
    return np.unique(np.concatenate(chosen))


def solve_path(
    solver: Solver, signs: np.ndarray, weights: np.ndarray, costs: Sequence[float], warm: bool
) -> Iterator[Solution]:
    """A solution for each of the ascending `costs`, up to the first that does not converge.

    A row's bound is C times its weight, so a weight of zero holds it out.
    """
    beta, score = np.zeros(len(signs)), signs.astype(np.float64)
    lower = upper = np.zeros(len(signs))
    for place, cost in enumerate(costs):
        at_bound = (beta != 0) & ((beta == lower) | (beta == upper))
        bound = cost * weights * signs
        lower, upper = np.minimum(bound, 0), np.maximum(bound, 0)
        if not warm:
            beta, score = np.zeros(len(signs)), signs.astype(np.float64)
        elif place and _gains_from_scaling(beta, score, signs, ratio := cost / costs[place - 1]):
            beta = np.where(at_bound, bound, np.clip(beta * ratio, lower, upper))
            score = signs + ratio * (score - signs)
        converged = solver.optimise(lower, upper, beta, score)
        yield Solution(beta.copy(), _bias(lower, upper, beta, score), converged)
        if not converged:
            return


def _gains_from_scaling(beta: np.ndarray, score: np.ndarray, signs: np.ndarray, ratio: float) -> bool:
    """Whether the last solution starts closer to the next optimum when it grows with C."""
    linear, quadratic = float(beta @ signs), float(beta @ (signs - score))
    return ratio * linear - ratio**2 * quadratic / 2 > linear - quadratic / 2


def _bias(lower: np.ndarray, upper: np.ndarray, beta: np.ndarray, score: np.ndarray) -> float:
    free = (beta > lower) & (beta < upper)
    if free.any():
        return float(score[free].mean())
    ends = [end for end in smo.extremes(lower, upper, beta, score) if np.isfinite(end)]
    return float(np.mean(ends)) if ends else 0.0  # one end only: the fold has rows of one class alone
