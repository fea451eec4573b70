"""A regression on rows that one task holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt

import numpy as np

from distclass.kernels.logistic.descent import Descent, Penalty, Preconditioner
from distclass.kernels.logistic.loss import PIECE_CELLS, Loss, Scaling

FACTORS = 128  # the directions of most variance, which the preconditioner evens out
_LEAST_OWN_VARIANCE = 1e-4
_LEAST_CURVATURE = 1e-6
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
        columns, settled = np.ones(point.shape[2], bool), False
        for _ in range(phases):
            loss = self.loss(point, weights)
            if self.is_lasso:
                excess = np.abs(loss.gradient).max(axis=(0, 1)) - self._strength(cost)
                if settled and not (excess[~columns] > 0).any():
                    break
                columns = _working_set(point, excess)
            rows = self.rows if columns.all() else self.rows.compress(columns, axis=1)
            descent = self.descent(point, cost, loss.curvature, tolerance, columns)
            descent = descent.after(replace(loss, gradient=loss.gradient.compress(columns, axis=2)))
            for _ in range(_STEPS_A_PHASE):
                descent = descent.after(Loss.at(descent.trial, rows, self.labels, weights))
                if settled := descent.settled:
                    break
            point, shortfall = np.zeros_like(point), descent.shortfall
            point[:, :, columns] = descent.point
            del rows, descent  # the next phase needs their room
            if settled and columns.all():
                break
        return point, shortfall

    def descent(
        self, point: np.ndarray, cost: float, curvature: float, tolerance: float, columns: np.ndarray
    ) -> Descent:
        """Begin at `point`, on the marked columns."""
        penalty = Penalty(self.is_lasso, self._strength(cost)[columns])
        own, factors = (part[columns] for part in self._correlations)
        preconditioner = Preconditioner(penalty, max(curvature, _LEAST_CURVATURE), own, factors)
        return Descent.begin(point.compress(columns, axis=2), preconditioner, tolerance)

    def _strength(self, cost: float) -> np.ndarray:
        strength = self.scaling.inverse ** (1 if self.is_lasso else 2) / cost
        return np.append(np.minimum(strength, _STRONGEST), 0).astype(self.rows.dtype)

    @cached_property
    def _correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """The variance that is each column's own, and the leading factors, by subspace iteration, for the rest."""
        rows, width = self.rows, self.rows.shape[1]
        count = min(FACTORS, *rows.shape)
        if self.is_lasso:  # it inverts anew at each step, which must cost less than a pass over the rows
            count = min(count, isqrt(len(rows)) // 2, PIECE_CELLS // (self.n_classes * width))
        if not (count and self.is_correlated) or (self.is_lasso and len(rows) < width):
            return np.ones(width), np.empty((width, 0))
        basis = np.random.default_rng(0).standard_normal((width, count), rows.dtype)
        for _ in range(2):
            basis = _orthonormal(rows.T @ (rows @ basis))
        factors = (rows.T @ _orthonormal(rows @ basis)).astype(np.float64) / np.sqrt(len(rows))
        variance = np.einsum("rc,rc->c", rows, rows, dtype=np.float64) / len(rows)
        variance[variance < 0.5] = 1  # a sample may miss a column's rare values
        return np.maximum(variance - (factors**2).sum(axis=1), _LEAST_OWN_VARIANCE), factors


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    from scipy.linalg import qr

    return np.asarray(qr(columns, mode="economic", overwrite_a=True)[0])


def _working_set(point: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Mark the columns in use, and as many again of those nearest to entering. Where that is most, mark all."""
    used = np.asarray(point.any(axis=(0, 1)))
    used[-1] = True
    size = int(used.sum()) + max(int(used.sum()), _LEAST_NEW_COLUMNS)
    ranked = np.argsort(np.where(used, -np.inf, -excess), kind="stable")
    used[ranked[: size if 2 * size <= len(used) else None]] = True
    return used
