"""Solves a two-class problem along a path of C, from a whole Gram matrix or from bounded blocks of its rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from distclass.kernels.jit import strips
from distclass.kernels.svm import path, smo
from distclass.kernels.svm.functions import Kernel, Points

_WORKING_ROWS = 512
_BLOCK_CELLS = 2**22
_STRIP_CELLS, _LEAST_STRIP = 2**17, 1024


@dataclass(frozen=True)
class Solution:
    """For one C, and each of several training sets."""

    beta: np.ndarray  # α·y, as sets × rows; zero for all but the support vectors
    bias: np.ndarray
    decisions: np.ndarray  # as `beta`, for the rows that are held out too
    converged: bool


class Solver(ABC):
    def along(
        self, signs: np.ndarray, weights: np.ndarray, costs: Sequence[float], warm: bool
    ) -> Iterator[Solution]:
        """Solve for ascending costs. `weights` is sets × rows: a row's bound is C times it, so 0 holds it out."""
        states, last = np.zeros((len(weights), 4, len(signs))), 0.0
        for cost in map(float, costs):
            bias = np.zeros(len(weights))
            converged = self._solve(states, signs, weights, cost, last, bias)
            decisions = signs - states[:, smo.SCORE] + bias[:, None]
            yield Solution(states[:, smo.BETA].copy(), bias, decisions, converged)
            last = cost if warm else 0.0

    @abstractmethod
    def _solve(
        self,
        states: np.ndarray,
        signs: np.ndarray,
        weights: np.ndarray,
        cost: float,
        last: float,
        bias: np.ndarray,
    ) -> bool: ...


def step_limit(rows: int) -> int:
    return max(1_000_000, 200 * rows)


class WholeGram(Solver):
    def __init__(self, kernel: Kernel, distances: np.ndarray, raw_squares: np.ndarray) -> None:
        self._gram = kernel.values(distances, raw_squares, raw_squares, np.float32)

    def _solve(
        self,
        states: np.ndarray,
        signs: np.ndarray,
        weights: np.ndarray,
        cost: float,
        last: float,
        bias: np.ndarray,
    ) -> bool:
        return path.solve_on_gram(
            self._gram, states, signs, weights, cost, last, step_limit(len(signs)), bias
        )


class GramRows(Solver):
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

    def _solve(
        self,
        states: np.ndarray,
        signs: np.ndarray,
        weights: np.ndarray,
        cost: float,
        last: float,
        bias: np.ndarray,
    ) -> bool:
        converged = True
        for place, state in enumerate(states):
            path.start(state, signs, weights[place], cost, last)
            converged &= self._optimise(state)
            bias[place] = path.bias_of(state)
        return converged

    def _optimise(self, state: np.ndarray) -> bool:
        beta, score = state[smo.BETA], state[smo.SCORE]
        steps_left, moved = step_limit(len(beta)), np.empty(0, np.int64)
        while steps_left > 0:
            top, bottom = smo.extremes(state)
            if top - bottom < smo.TOLERANCE:
                return True
            rows = _working_set(state, moved)
            points, own = self._points[rows], state.take(rows, axis=1)
            gram = self._kernel.values(
                points.mutual_distances(), points.raw_squares, points.raw_squares, np.float32
            )
            # Solving a block exactly is wasted while the others are still far from their optimum.
            tolerance = max(smo.TOLERANCE / 2, 0.1 * (top - bottom))
            steps = smo.optimise(gram, own, tolerance, 20 * len(rows))
            steps_left -= max(steps, len(rows))
            change, beta[rows] = own[smo.BETA] - beta[rows], own[smo.BETA]
            moved = rows[change != 0]
            self._subtract(score, moved, change[change != 0])
        return False

    def _subtract(self, score: np.ndarray, rows: np.ndarray, amounts: np.ndarray) -> None:
        for block in strips(len(rows), self._block_rows):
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
            down, step = self._points[absent], max(_LEAST_STRIP, _STRIP_CELLS // len(absent))
            for strip in strips(len(self._points), step):  # in strips that stay in the processor's cache
                self._cache[free, strip] = self._kernel.between(down, self._points[strip])
            self._row_in_slot[free], self._slot_of_row[absent], self._last_used[free] = (
                absent,
                free,
                self._clock,
            )
        return self._slot_of_row[rows]


def _working_set(state: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """The worst violators on each side, and some free rows that just moved, which damps zigzagging."""
    lower, upper, beta, score = state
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
