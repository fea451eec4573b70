"""Solves a two-class problem along a path of C, from a whole Gram matrix or from bounded blocks of its rows."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from distclass.kernels.svm import path, smo
from distclass.kernels.svm.functions import Kernel, Points

_WORKING_ROWS = 512
_BLOCK_CELLS = 2**22


@dataclass(frozen=True)
class Solutions:
    """Along ascending costs. The first cost that does not converge is the last one solved; the rest stay zero."""

    beta: np.ndarray  # α·y, as rows × costs; zero for all but the support vectors
    bias: np.ndarray
    converged: int  # how many of the costs did

    @classmethod
    def none(cls, rows: int, costs: int) -> "Solutions":
        return cls(np.zeros((rows, costs)), np.zeros(costs), 0)


class Solver(Protocol):
    def solve(self, signs: np.ndarray, weights: np.ndarray, costs: np.ndarray, warm: bool) -> Solutions:
        """A row's bound is C times its weight, so a weight of zero holds it out."""


def step_limit(rows: int) -> int:
    return max(1_000_000, 200 * rows)


class WholeGram:
    def __init__(self, kernel: Kernel, distances: np.ndarray, raw_squares: np.ndarray) -> None:
        self._gram = kernel.values(distances, raw_squares, raw_squares, np.float32)

    def solve(self, signs: np.ndarray, weights: np.ndarray, costs: np.ndarray, warm: bool) -> Solutions:
        found, most = Solutions.none(len(signs), len(costs)), step_limit(len(signs))
        converged = path.solve_on_gram(self._gram, signs, weights, costs, warm, most, found.beta, found.bias)
        return Solutions(found.beta, found.bias, converged)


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

    def solve(self, signs: np.ndarray, weights: np.ndarray, costs: np.ndarray, warm: bool) -> Solutions:
        found, state = Solutions.none(len(signs), len(costs)), np.zeros((4, len(signs)))
        for place, cost in enumerate(costs):
            path.start(state, signs, weights, cost, costs[place - 1] if warm and place else 0.0)
            converged = self._optimise(*state)
            found.beta[:, place], found.bias[place] = state[path.BETA], path.bias_of(state)
            if not converged:
                return Solutions(found.beta, found.bias, place)
        return Solutions(found.beta, found.bias, len(costs))

    def _optimise(self, lower: np.ndarray, upper: np.ndarray, beta: np.ndarray, score: np.ndarray) -> bool:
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
