"""Naive Bayes over Gaussian and categorical features, from merged moments."""

import numpy as np

from distclass.kernels.classes import softmax
from distclass.kernels.jit import finite_kernel, kernel, read_only, require_shape
from distclass.kernels.moments import Moments, category_places, merge_moments

_FARTHEST = 1e100  # in standard deviations; keeps the square finite
_TILE_ROWS = 4


def estimate(
    by_class: Moments, class_mass: np.ndarray, levels: np.ndarray, smoothing: float, alpha: float
) -> dict[str, np.ndarray]:
    """The tables that `posteriors` reads.

    Each variance gains `smoothing` times that feature's own overall variance, so no feature's scale affects another.
    """
    overall = merge_moments([by_class[label : label + 1] for label in range(len(class_mass))])
    unseen = by_class.count == 0
    variance = np.where(unseen, overall.variance, by_class.variance) + smoothing * overall.variance
    informative = (levels == 0) & (variance > 0).all(axis=0)
    column_of = np.repeat(np.arange(len(levels)), levels)
    category_share = (by_class.categories + alpha) / (by_class.count + alpha * levels)[:, column_of]
    return {
        "prior": class_mass / class_mass.sum(),
        "mean": np.where(unseen, overall.mean, by_class.mean),
        "inverse_deviation": informative / np.sqrt(np.where(informative, variance, 1)),
        "log_category_share": np.log(category_share),
        "levels": levels,
    }


def posteriors(block: np.ndarray, tables: dict[str, np.ndarray]) -> np.ndarray:
    inverse = tables["inverse_deviation"]
    for table in (tables["mean"], inverse):
        require_shape(table, len(tables["prior"]), block.shape[1])
    log_inverse = np.log(np.where(inverse > 0, inverse, 1))
    joint = np.empty((len(block), len(inverse)))
    # No value up to this size can be too far from any mean.
    ordinary = _FARTHEST / max(1.0, inverse.max(initial=0)) - np.abs(tables["mean"]).max(initial=0)
    with np.errstate(divide="ignore"):
        log_prior = np.log(tables["prior"])
    _gaussian_terms(
        read_only(block),
        read_only(tables["mean"]),
        read_only(inverse),
        log_inverse,
        log_prior,
        ordinary,
        joint,
    )
    rows, places = category_places(block, tables["levels"])
    for label, shares in enumerate(tables["log_category_share"] if len(rows) else ()):
        joint[:, label] += np.bincount(rows, shares[places], len(block))
    return softmax(joint)


@finite_kernel
def _log_density(
    values: np.ndarray, present: np.ndarray, mean: np.ndarray, inverse: np.ndarray, log_inverse: np.ndarray
) -> float:
    total = 0.0
    for column in range(len(values)):
        z = abs(values[column] - mean[column]) * inverse[column]
        z = z if z < _FARTHEST else _FARTHEST
        total += present[column] * (log_inverse[column] - 0.5 * z * z)
    return total


@finite_kernel
def _squared_deviations(tile: np.ndarray, mean: np.ndarray, inverse: np.ndarray, out: np.ndarray) -> None:
    """Four rows by two classes at a time, so that each loaded value is used from a register."""
    for one in range(0, len(mean), 2):
        other = min(one + 1, len(mean) - 1)
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
        for i in range(tile.shape[1]):
            a0 += ((tile[0, i] - mean[one, i]) * inverse[one, i]) ** 2
            a1 += ((tile[1, i] - mean[one, i]) * inverse[one, i]) ** 2
            a2 += ((tile[2, i] - mean[one, i]) * inverse[one, i]) ** 2
            a3 += ((tile[3, i] - mean[one, i]) * inverse[one, i]) ** 2
            b0 += ((tile[0, i] - mean[other, i]) * inverse[other, i]) ** 2
            b1 += ((tile[1, i] - mean[other, i]) * inverse[other, i]) ** 2
            b2 += ((tile[2, i] - mean[other, i]) * inverse[other, i]) ** 2
            b3 += ((tile[3, i] - mean[other, i]) * inverse[other, i]) ** 2
        out[0, one], out[1, one], out[2, one], out[3, one] = a0, a1, a2, a3
        out[0, other], out[1, other], out[2, other], out[3, other] = b0, b1, b2, b3


@kernel
def _gaussian_terms(
    block: np.ndarray,
    mean: np.ndarray,
    inverse: np.ndarray,
    log_inverse: np.ndarray,
    log_prior: np.ndarray,
    ordinary: float,
    out: np.ndarray,
) -> None:
    """Rows that are complete and of `ordinary` size take a shorter way."""
    width = block.shape[1]
    tile, squares = np.zeros((_TILE_ROWS, width)), np.zeros((_TILE_ROWS, len(mean)))
    values, present, constants = np.zeros(width), np.zeros(width), np.zeros(len(mean))
    unusual = np.zeros(_TILE_ROWS)
    for label in range(len(mean)):
        for column in range(width):
            constants[label] += log_inverse[label, column]
    for top in range(0, len(block), _TILE_ROWS):
        rows = min(_TILE_ROWS, len(block) - top)
        for row in range(rows):
            count = 0
            for column in range(width):
                value = np.float64(block[top + row, column])
                tile[row, column] = value if abs(value) <= ordinary else 0.0
                count += not abs(value) <= ordinary
            unusual[row] = count
        _squared_deviations(tile, mean, inverse, squares)
        for row in range(rows):
            for column in range(width if unusual[row] else 0):
                known = block[top + row, column] == block[top + row, column]
                values[column], present[column] = block[top + row, column] if known else 0.0, known
            for label in range(len(mean)):
                if unusual[row]:
                    density = _log_density(values, present, mean[label], inverse[label], log_inverse[label])
                else:
                    density = constants[label] - squares[row, label] / 2
                out[top + row, label] = density + log_prior[label]
