"""A regression on rows that one task holds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distclass.kernels.logistic.descent import Descent, Penalty, Preconditioner
from distclass.kernels.logistic.loss import Loss, Scaling

FACTORS = 128  # the directions of most variance, which the ridge's preconditioner evens out
_LEAST_OWN_VARIANCE = 1e-4
_LEAST_NEW_COLUMNS = 32
_STEPS_A_PHASE = 40
_STRONGEST = 1e15  # a penalty that holds a coefficient at 0, and whose square fits in float32


@dataclass(frozen=True, eq=False)
class Problem:
    rows: np.ndarray  # standardised by `scaling`
    scaling: Scaling
    labels: np.ndarray
    n_classes: int
    is_lasso: bool
    is_correlated: bool = True

    def origin(self, weights: np.ndarray) -> np.ndarray:
        """The best models without any column, for weights that are models × rows."""
        logs = np.log([np.bincount(self.labels, each, self.n_classes) + 1e-9 for each in weights])
        intercepts = np.diff(logs) if self.n_classes == 2 else logs - logs.max(axis=1, keepdims=True)
        point = np.zeros((*intercepts.shape, self.rows.shape[1]), self.rows.dtype)
        point[:, :, -1] = intercepts
        return point

    def loss(self, point: np.ndarray, weights: np.ndarray) -> Loss:
        return Loss.at(point, self.rows, self.labels, weights)

    def solve(
        self, point: np.ndarray, weights: np.ndarray, cost: float, tolerance: float, phases: int
    ) -> tuple[np.ndarray, float]:
        """Descend from `point`, and give the result with its shortfall.

        Each phase measures the curvature anew, and for the lasso chooses the columns to work on.
        """
        for phase in range(phases):
            loss = self.loss(point, weights)
            columns = self._working_set(point, loss, cost) if self.is_lasso else slice(None)
            rows = self.rows.take(columns, axis=1) if isinstance(columns, np.ndarray) else self.rows
            descent = self.descent(point, cost, loss.curvature, tolerance, columns)
            descent = descent.after(Loss(loss.value, np.ascontiguousarray(loss.gradient[..., columns]), 0))
            if descent.settled and phase:
                break
            for _ in range(_STEPS_A_PHASE):
                descent = descent.after(Loss.at(descent.trial, rows, self.labels, weights))
                if descent.settled:
                    break
            point = np.zeros_like(point)
            point[..., columns] = descent.point
            if descent.settled and (rows is self.rows or not self._is_wanting(point, weights, cost, columns)):
                break
        return point, descent.shortfall

    def descent(
        self,
        point: np.ndarray,
        cost: float,
        curvature: float,
        tolerance: float,
        columns: np.ndarray | slice = slice(None),
    ) -> Descent:
        strength, curvature = self._strength(cost)[columns], max(curvature, 1e-6)
        factors = self._factors[columns]
        own = np.maximum(1 - (factors**2).sum(axis=1), _LEAST_OWN_VARIANCE)
        diagonal = curvature * own + (0 if self.is_lasso else strength)
        precondition = Preconditioner.of(diagonal, np.sqrt(curvature) * factors)
        start = np.ascontiguousarray(point[..., columns])
        return Descent.begin(start, Penalty(self.is_lasso, strength), precondition, tolerance)

    def _strength(self, cost: float) -> np.ndarray:
        strength = self.scaling.inverse ** (1 if self.is_lasso else 2) / cost
        return np.append(np.minimum(strength, _STRONGEST), 0).astype(self.rows.dtype)

    def _is_wanting(
        self, point: np.ndarray, weights: np.ndarray, cost: float, columns: np.ndarray | slice
    ) -> bool:
        excess = np.abs(self.loss(point, weights).gradient).max(axis=(0, 1)) - self._strength(cost)
        excess[columns] = 0
        return bool((excess > 0).any())

    def _working_set(self, point: np.ndarray, loss: Loss, cost: float) -> np.ndarray | slice:
        """The columns in use, and as many again of those nearest to entering. Where that is most, all."""
        used = point.any(axis=(0, 1))
        used[-1] = True
        size = int(used.sum()) + max(int(used.sum()), _LEAST_NEW_COLUMNS)
        if 2 * size > len(used):
            return slice(None)
        excess = np.abs(loss.gradient).max(axis=(0, 1)) - self._strength(cost)
        return np.sort(np.argsort(np.where(used, -np.inf, -excess), kind="stable")[:size])

    @cached_property
    def _factors(self) -> np.ndarray:
        """Columns × factors, whose product with itself is the leading part of the columns' correlations."""
        rows = self.rows
        if self.is_lasso or not self.is_correlated:
            return np.empty((rows.shape[1], 0))
        basis = np.random.default_rng(0).standard_normal((rows.shape[1], min(FACTORS, *rows.shape)))
        for _ in range(2):
            basis = np.linalg.qr(rows.T @ (rows @ basis.astype(rows.dtype)))[0]
        scores = np.linalg.qr(rows @ basis)[0]
        return np.asarray(rows.T @ scores, np.float64) / np.sqrt(len(rows))
