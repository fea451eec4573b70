"""Preconditioned L-BFGS, one evaluation of the loss at a time, so that a loop or a graph's rounds can drive it.

For the lasso, a coefficient that a step takes just past 0 stops there (Andrew and Gao, 2007).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from distclass.kernels.logistic.loss import Loss

HISTORY = 10
_SUFFICIENT = 1e-4  # of the decrease that the slope promises
_SHORTEST_STEP = 1e-8
_REACH = 100  # times the distance by which the lasso shrinks an uncorrelated coefficient

_Map = Callable[[np.ndarray], np.ndarray]
_History = tuple[tuple[np.ndarray, np.ndarray, float], ...]  # moves, changes of gradient, and their products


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
        """Give the least subgradient of the objective. It is 0 at the optimum."""
        if not self.is_lasso:
            return smooth
        at_zero = np.minimum(np.maximum(-smooth, -self.strength), self.strength)
        return np.asarray(smooth + np.where(point == 0, at_zero, self.strength * np.sign(point)))


@dataclass(frozen=True)
class Preconditioner:
    """Inverts a rough Hessian: curvature × (diag(own) + factors · factorsᵀ), and the penalty's part."""

    penalty: Penalty
    curvature: float
    own: np.ndarray
    factors: np.ndarray

    def at(self, point: np.ndarray, free: np.ndarray) -> _Map:
        """Give the inverse. The lasso's is for the `free` coefficients of each model and class.

        It takes strength / |coefficient| for the lasso's curvature, so that a step does not count on moving a
        small coefficient far, only to be stopped at 0.
        """
        if not self.penalty.is_lasso:
            return self._for_ridge
        strength = self.penalty.strength
        damping = strength / (np.abs(point) + strength / self.curvature + 1e-30) if self.factors.size else 0
        return self._inverse(free / (self.curvature * self.own + damping))

    @cached_property
    def _for_ridge(self) -> _Map:
        return self._inverse(1 / (self.curvature * self.own + self.penalty.strength))

    def _inverse(self, diagonal: np.ndarray) -> _Map:
        core = self.factors.T * diagonal[..., None, :] @ self.factors
        mixing = np.linalg.inv(core + np.eye(self.factors.shape[1]) / self.curvature)
        return partial(_woodbury, diagonal, self.factors, mixing)


def _woodbury(diagonal: np.ndarray, factors: np.ndarray, mixing: np.ndarray, slope: np.ndarray) -> np.ndarray:
    shared = np.matvec(mixing, slope * diagonal @ factors) @ factors.T
    return np.asarray((slope - shared) * diagonal, slope.dtype)


@dataclass(frozen=True)
class Descent:
    """Evaluate the loss at `trial` and go on with `after`, until it is `settled`. The best so far is `point`."""

    preconditioner: Preconditioner
    tolerance: float
    point: np.ndarray
    trial: np.ndarray
    smooth: np.ndarray  # the gradient at `point`, without the lasso's part
    direction: np.ndarray
    objective: float = np.inf
    promise: float = np.inf  # the decrease that the slope promises for a whole step
    history: _History = ()
    step: float = 1.0

    @classmethod
    def begin(cls, point: np.ndarray, preconditioner: Preconditioner, tolerance: float) -> "Descent":
        return cls(preconditioner, tolerance, point, point, point, point)

    @property
    def shortfall(self) -> float:
        """Roughly the share of the objective that is still to be gained."""
        return self.promise / (self.objective + 1e-3)

    @property
    def settled(self) -> bool:
        return self.shortfall <= self.tolerance or self.step < _SHORTEST_STEP

    def after(self, loss: Loss) -> "Descent":
        penalty, point, history = self.preconditioner.penalty, self.trial, self.history
        objective, is_first = loss.value + penalty.value(point), self.objective == np.inf
        if not (is_first or objective < self.objective - _SUFFICIENT * self.step * self.promise):
            step = self.step / 4
            return replace(self, step=step, trial=self._moved(self.point, self.smooth, step * self.direction))
        smooth = penalty.smooth_slope(point, loss.gradient)
        move, change = point - self.point, smooth - self.smooth
        if (product := float(np.vdot(move, change))) > 1e-12 * objective:
            history = (*history, (move, change, product))[-HISTORY:]
        slope = penalty.slope(point, smooth)
        free = (point != 0) | (slope != 0)
        direction = _two_loops(slope, history, self.preconditioner.at(point, free)) * free
        trial, promise = self._moved(point, smooth, direction), -float(np.vdot(slope, direction))
        if penalty.is_lasso and point.shape[1] > 1:
            trial = _centred(trial)
        return Descent(
            self.preconditioner, self.tolerance, point, trial, smooth, direction, objective, promise, history
        )

    def _moved(self, point: np.ndarray, smooth: np.ndarray, move: np.ndarray) -> np.ndarray:
        """A coefficient that lands far past 0 is left there: stopping it would spoil the step of its correlates."""
        moved, penalty = point + move, self.preconditioner.penalty
        if penalty.is_lasso:
            reach = _REACH * penalty.strength / self.preconditioner.curvature
            moved[(moved * np.where(point == 0, -smooth, point) < 0) & (np.abs(moved) < reach)] = 0
        return moved


def _centred(point: np.ndarray) -> np.ndarray:
    """Shifting all classes alike changes no probability, and the lasso is least with their median at 0."""
    ordered, classes = np.sort(point, axis=1), point.shape[1]
    return np.asarray(point - np.clip(0, ordered[:, (classes - 1) // 2], ordered[:, classes // 2])[:, None])


def _two_loops(slope: np.ndarray, history: _History, precondition: _Map) -> np.ndarray:
    direction, shares = -slope, []
    for move, change, product in reversed(history):
        shares.append(float(np.vdot(move, direction)) / product)
        direction -= shares[-1] * change
    direction = precondition(direction)
    if history:
        _, change, product = history[-1]
        direction *= product / (float(np.vdot(change, precondition(change))) or product)
    for move, change, product in history:
        direction += (shares.pop() - float(np.vdot(change, direction)) / product) * move
    return direction
