"""The weighted log loss of several linear models at once, on standardised columns.

Coefficients are models × classes × columns, and the last column is the intercept. With two classes only the second
has coefficients, as in scikit-learn, whose C would else mean something different.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distclass.kernels.jit import strips

PIECE_CELLS = 2**18  # temporaries of this size stay in the processor's cache
_LEAST_PIECE_ROWS = 64
_LEAST_LOGIT = -50.0  # smaller probabilities lead to subnormal float32, which is slow
_LEAST_DEVIATION = 1e-15


class Scaling(NamedTuple):
    """The solver sees columns of unit variance, whatever their scale. The penalty is put into those units."""

    mean: np.ndarray
    deviation: np.ndarray  # 0 for a constant column

    @classmethod
    def of(cls, mean: np.ndarray, variance: np.ndarray) -> "Scaling":
        deviation = np.sqrt(variance)
        return cls(mean, np.where(deviation > _LEAST_DEVIATION * (1 + np.abs(mean)), deviation, 0))

    @property
    def inverse(self) -> np.ndarray:
        return np.asarray((self.deviation > 0) / np.where(self.deviation > 0, self.deviation, 1))

    def standardise(self, dense: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The standardised columns, and one of ones."""
        rows, inverse = np.ones((len(dense), dense.shape[1] + 1), dtype), self.inverse
        for piece in pieces(len(dense), dense.shape[1]):
            rows[piece, :-1] = (dense[piece] - self.mean) * inverse
        return rows

    def restore(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One model's coefficients and intercepts for the columns as they were."""
        coefficients = point[:, :-1] * self.inverse
        return coefficients, point[:, -1] - coefficients @ self.mean


@dataclass(frozen=True)
class Loss:
    """The loss at a point, summed over rows and models."""

    value: float
    gradient: np.ndarray
    curvature: float  # along a standardised column, as a mean over models and classes

    def __add__(self, other: "Loss") -> "Loss":
        return Loss(
            self.value + other.value, self.gradient + other.gradient, self.curvature + other.curvature
        )

    @classmethod
    def at(cls, point: np.ndarray, rows: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> "Loss":
        """`weights` are models × rows. A model gives 0 to the rows that it holds out."""
        models, classes, width = point.shape
        flat = point.reshape(-1, width)
        value, gradient, curvature = 0.0, np.zeros_like(flat), 0.0
        for piece in pieces(len(rows), len(flat)):
            block, weight = rows[piece], weights[:, piece]
            logits = _shifted((flat @ block.T).reshape(models, classes, -1))
            truth = slice(None), labels[piece], np.arange(len(block))
            own = logits[truth]
            shares = np.exp(np.maximum(logits, _LEAST_LOGIT, out=logits), out=logits)
            total = shares.sum(axis=1)
            value += float((weight * (np.log(total) - own)).sum(dtype=np.float64))
            shares /= total[:, None]
            curvature += float((weight * (1 - np.einsum("mcr,mcr->mr", shares, shares))).sum())
            shares[truth] -= 1
            gradient += (shares[:, -classes:] * weight[:, None]).reshape(len(flat), -1) @ block
        return cls(value, gradient.reshape(point.shape), curvature / (models * max(2, classes)))


def probabilities(logits: np.ndarray) -> np.ndarray:
    """Turn rows × classes with coefficients into rows × all classes."""
    odds = np.exp(_shifted(logits.astype(np.float64)))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def pieces(rows: int, cells_a_row: int) -> list[slice]:
    return strips(rows, max(_LEAST_PIECE_ROWS, PIECE_CELLS // max(1, cells_a_row)))


def _shifted(logits: np.ndarray) -> np.ndarray:
    """The logits of all classes, which lie along axis 1, less their largest."""
    if logits.shape[1] == 1:
        logits = np.concatenate([np.zeros_like(logits), logits], axis=1)
    logits -= logits.max(axis=1, keepdims=True)
    return logits
