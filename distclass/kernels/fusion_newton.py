"""The minimum that `Fusion.learn` finds, by Newton's method, whose sums over rows can be taken block by block.

With many classes it needs about ten passes over the rows where L-BFGS needs hundreds.
A point is the members' weights, then the classes' offsets.
"""

from dataclasses import dataclass, replace

import numpy as np

from distclass.kernels.fusion import Fusion, Penalty
from distclass.kernels.jit import finite_kernel, read_only

_NEGLIGIBLE = (
    -36.0
)  # a class this far below the likeliest, in logs, is lost in rounding, and slow as a float32
_SETTLED = 1e-5  # a step that moves no weight or offset further is the last, and leaves about its square
_ROUNDING = 1e-9  # of the loss, as a share of it


@dataclass(frozen=True)
class Curve:
    """The log loss of some rows at a point, with its first and second derivatives."""

    loss: float
    gradient: np.ndarray
    by_weights: np.ndarray  # the Hessian's rows for the weights
    by_offsets: np.ndarray  # its square for the offsets; float32, as it only steers

    @classmethod
    def of(cls, fusion: Fusion, evidence: np.ndarray, labels: np.ndarray, row_weights: np.ndarray) -> "Curve":
        members, rows, classes = evidence.shape
        gradient, by_weights = np.zeros(members + classes), np.zeros((members, members + classes))
        scaled = np.empty((rows, classes), np.float32)
        base = np.log(fusion.prior) + fusion.offsets
        given = read_only(evidence), read_only(fusion.weights), base, read_only(row_weights)
        loss = _sum_rows(*given, read_only(labels, np.int64), gradient, by_weights, scaled)
        by_offsets = scaled.T @ scaled
        by_offsets *= -1
        # Each row sums to zero. Taken so, the diagonal keeps the matrix positive whatever the rounding.
        np.fill_diagonal(by_offsets, 0)
        np.fill_diagonal(by_offsets, -by_offsets.sum(axis=1))
        return cls(float(loss), gradient, by_weights, by_offsets)

    def __add__(self, other: "Curve") -> "Curve":
        return Curve(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class Descent:
    """How far the search has come. Measure the `Curve` of `trial`, and go on with `after`, until it is `settled`."""

    prior: np.ndarray
    penalty: Penalty
    best: np.ndarray
    step: np.ndarray
    loss: float = np.inf  # at `best`, with the penalty
    settled: bool = False

    @classmethod
    def begin(cls, prior: np.ndarray, penalty: Penalty) -> "Descent":
        return cls(prior, penalty, penalty.centre, np.zeros_like(penalty.centre))

    @property
    def trial(self) -> Fusion:
        return self._fusion(self.best + self.step)

    @property
    def result(self) -> Fusion:
        return self.trial if self.settled else self._fusion(self.best)

    def after(self, curve: Curve) -> "Descent":
        point, (centre, strength) = self.best + self.step, self.penalty
        loss = curve.loss + float(strength @ (point - centre) ** 2)
        if loss > self.loss * (1 + _ROUNDING):
            return replace(self, step=self.step / 4)
        step = _newton_step(curve, point, curve.gradient + 2 * strength * (point - centre), strength)
        return replace(self, best=point, step=step, loss=loss, settled=bool(np.abs(step).max() < _SETTLED))

    def _fusion(self, point: np.ndarray) -> Fusion:
        return Fusion(self.prior, *np.split(point, [len(point) - len(self.prior)]))


@finite_kernel
def _sum_rows(
    evidence: np.ndarray,
    weights: np.ndarray,
    base: np.ndarray,
    row_weights: np.ndarray,
    labels: np.ndarray,
    gradient: np.ndarray,
    by_weights: np.ndarray,
    scaled: np.ndarray,
) -> float:
    """Return the loss and add up its derivatives. `scaled` gets the posteriors times the roots of the row weights."""
    members, rows, classes = evidence.shape
    loss, shares, centred = 0.0, np.empty(classes), np.empty((members, classes))
    for row in range(rows):
        label, weight = labels[row], row_weights[row]
        for at in range(classes):
            shares[at] = base[at]
        for member in range(members):
            for at in range(classes):
                shares[at] += weights[member] * evidence[member, row, at]
        top, own, total = shares.max(), shares[label], 0.0
        for at in range(classes):
            shares[at] = np.exp(shares[at] - top) if shares[at] - top > _NEGLIGIBLE else 0.0
            total += shares[at]
        loss += weight * (top - own + np.log(total))
        for at in range(classes):
            shares[at] /= total
            scaled[row, at] = shares[at] * np.sqrt(weight)
            gradient[members + at] += weight * shares[at]
        gradient[members + label] -= weight
        for member in range(members):
            mean = 0.0
            for at in range(classes):
                mean += shares[at] * evidence[member, row, at]
            for at in range(classes):
                centred[member, at] = evidence[member, row, at] - mean
                by_weights[member, members + at] += weight * shares[at] * centred[member, at]
            gradient[member] -= weight * centred[member, label]
        for member in range(members):
            for other in range(members):
                shared = 0.0
                for at in range(classes):
                    shared += shares[at] * centred[member, at] * centred[other, at]
                by_weights[member, other] += weight * shared
    return loss


def _newton_step(curve: Curve, point: np.ndarray, gradient: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Minimise the quadratic with no weight below zero. The offsets are free, so they are eliminated first."""
    from scipy.optimize import nnls

    members = len(curve.by_weights)
    square, mixed = np.split(curve.by_weights, [members], axis=1)
    offsets = curve.by_offsets + 2 * np.diag(strength[members:])
    solved = np.linalg.solve(offsets, np.c_[gradient[members:], mixed.T])
    alone, following = solved[:, 0], solved[:, 1:]
    root = np.linalg.cholesky(square + 2 * np.diag(strength[:members]) - mixed @ following).T
    slope = np.linalg.solve(root.T, gradient[:members] - mixed @ alone)
    step = nnls(root, root @ point[:members] - slope)[0] - point[:members]
    return np.r_[step, -alone - following @ step]
