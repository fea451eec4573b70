"""Preconditioned L-BFGS, one evaluation of the loss at a time, so that a loop or a graph's rounds can drive it.

For the lasso, a step stays in its orthant: a coefficient that would change sign stops at 0 (Andrew and Gao, 2007).
"""

from dataclasses import dataclass, replace

import numpy as np

from distclass.kernels.logistic.loss import Loss

HISTORY = 10
_SUFFICIENT = 1e-4  # of the decrease that the slope promises
_SHORTEST_STEP = 1e-8


@dataclass(frozen=True)
class Penalty:
    is_lasso: bool
    strength: np.ndarray  # for each column

    def value(self, point: np.ndarray) -> float:
        sizes = np.abs(point) if self.is_lasso else point * point / 2
        return float((sizes * self.strength).sum(dtype=np.float64))

    def smooth_slope(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return gradient if self.is_lasso else gradient + self.strength * point

    def slope(self, point: np.ndarray, smooth: np.ndarray) -> np.ndarray:
        """The least subgradient of the objective. It is 0 at the optimum."""
        if not self.is_lasso:
            return smooth
        at_zero = np.minimum(np.maximum(-smooth, -self.strength), self.strength)
        return np.asarray(smooth + np.where(point == 0, at_zero, self.strength * np.sign(point)))


@dataclass(frozen=True)
class Preconditioner:
    """The inverse of a rough Hessian, as diag(diagonal) − correction · correctionᵀ."""

    diagonal: np.ndarray
    correction: np.ndarray

    @classmethod
    def of(cls, diagonal: np.ndarray, factors: np.ndarray) -> "Preconditioner":
        """Invert diag(diagonal) + factors · factorsᵀ by Woodbury's identity."""
        scaled = factors / diagonal[:, None]
        core = np.linalg.cholesky(np.eye(factors.shape[1]) + factors.T @ scaled)
        return cls(1 / diagonal, scaled @ np.linalg.inv(core).T)

    def __call__(self, slope: np.ndarray) -> np.ndarray:
        flat = slope.reshape(-1, slope.shape[-1])
        solved = flat * self.diagonal - flat @ self.correction @ self.correction.T
        return np.asarray(solved.reshape(slope.shape), slope.dtype)


@dataclass(frozen=True)
class Descent:
    """Evaluate the loss at `trial` and go on with `after`, until it is `settled`. The best so far is `point`."""

    penalty: Penalty
    precondition: Preconditioner
    tolerance: float
    point: np.ndarray
    trial: np.ndarray
    smooth: np.ndarray  # the gradient at `point`, without the lasso's part
    direction: np.ndarray
    objective: float = np.inf
    promise: float = np.inf  # the decrease that the slope promises for a whole step
    step: float = 1.0
    history: tuple[tuple[np.ndarray, np.ndarray, float], ...] = ()  # moves, changes of slope, their products

    @classmethod
    def begin(
        cls, point: np.ndarray, penalty: Penalty, precondition: Preconditioner, tolerance: float
    ) -> "Descent":
        return cls(penalty, precondition, tolerance, point, point, point, point)

    @property
    def shortfall(self) -> float:
        """Roughly the share of the objective that is still to be gained."""
        return self.promise / (self.objective + 1e-3)

    @property
    def settled(self) -> bool:
        return self.shortfall <= self.tolerance or self.step < _SHORTEST_STEP

    def after(self, loss: Loss) -> "Descent":
        objective = loss.value + self.penalty.value(self.trial)
        is_first = self.objective == np.inf
        if not (is_first or objective < self.objective - _SUFFICIENT * self.step * self.promise):
            return replace(
                self, step=self.step / 4, trial=self._moved(self.point, self.direction * (self.step / 4))
            )
        point, history = self.trial, self.history
        smooth = self.penalty.smooth_slope(point, loss.gradient)
        move, change = point - self.point, smooth - self.smooth
        if (product := float(np.vdot(move, change))) > 1e-12 * objective:
            history = (*history, (move, change, product))[-HISTORY:]
        slope = self.penalty.slope(point, smooth)
        direction = self._direction(point, slope, history)
        trial, promise = self._moved(point, direction), -float(np.vdot(slope, direction))
        fixed = self.penalty, self.precondition, self.tolerance
        return Descent(*fixed, point, trial, smooth, direction, objective, promise, 1.0, history)

    def _direction(
        self, point: np.ndarray, slope: np.ndarray, history: tuple[tuple[np.ndarray, np.ndarray, float], ...]
    ) -> np.ndarray:
        free = (point != 0) | (slope != 0)
        direction, shares = -slope, []
        for move, change, product in reversed(history):
            shares.append(float(np.vdot(move, direction)) / product)
            direction -= shares[-1] * change
        direction = self.precondition(direction * free)
        if history:
            _, change, product = history[-1]
            change = change * free
            direction *= product / (float(np.vdot(change, self.precondition(change))) or product)
        for move, change, product in history:
            direction += (shares.pop() - float(np.vdot(change, direction)) / product) * move
        if self.penalty.is_lasso:
            direction *= (point != 0) | (direction * slope < 0)
        return direction

    def _moved(self, point: np.ndarray, move: np.ndarray) -> np.ndarray:
        moved = point + move
        if self.penalty.is_lasso:
            moved[(moved * point < 0) & (self.penalty.strength > 0)] = 0
        return moved
