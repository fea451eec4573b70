"""Passes over rows × classes. NumPy takes several times as long over such short rows."""

import numpy as np

from distclass.kernels.jit import kernel, read_only


def softmax(logits: np.ndarray) -> np.ndarray:
    """Turn float64 logits into probabilities, in place."""
    _lower_to_zero(logits)
    _divide_by_sum(np.exp(logits, out=logits))
    return logits


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Turn float64 logits into the logarithms of probabilities, in place."""
    _lower_to_zero(logits)
    logits -= np.log(_divide_by_sum(np.exp(logits)))
    return logits


def likeliest(values: np.ndarray) -> np.ndarray:
    """Find the first highest value along the last axis. A row of NaN gives 0."""
    rows = read_only(values, np.float64).reshape(-1, values.shape[-1])
    return _first_highest(rows).reshape(values.shape[:-1])


@kernel
def _lower_to_zero(logits: np.ndarray) -> None:
    for row in range(len(logits)):
        highest = -np.inf
        for label in range(logits.shape[1]):
            highest = logits[row, label] if logits[row, label] > highest else highest
        for label in range(logits.shape[1]):
            logits[row, label] -= highest


@kernel
def _divide_by_sum(odds: np.ndarray) -> np.ndarray:
    """Also give the sums, as a column."""
    totals = np.empty((len(odds), 1))
    for row in range(len(odds)):
        total = 0.0
        for label in range(odds.shape[1]):
            total += odds[row, label]
        for label in range(odds.shape[1]):
            odds[row, label] /= total
        totals[row, 0] = total
    return totals


@kernel
def _first_highest(values: np.ndarray) -> np.ndarray:
    found = np.empty(len(values), np.int64)
    for row in range(len(values)):
        best, highest = 0, values[row, 0]
        for label in range(1, values.shape[1]):
            best += (label - best) * (values[row, label] > highest)
            highest = values[row, label] if values[row, label] > highest else highest
        found[row] = best
    return found
