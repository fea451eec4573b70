"""Weighted counts for all bootstrap resamples at once. The weights are bytes, groups × resamples.

A sparse matrix of bins × groups is given as the three arrays of its compressed rows.
"""

import numpy as np

from distclass.kernels.jit import kernel

Sparse = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def count_draws(draws: np.ndarray, weights: np.ndarray, first: int) -> None:
    """Write how often each row of `draws` holds each group, to the columns of `weights` from `first` on."""
    counts = np.zeros((len(draws), len(weights)), np.uint8)
    for resample in range(len(draws)):
        for group in draws[resample]:
            counts[resample, group] += 1
    for group in range(len(weights)):
        own = weights[group, first:]
        for resample in range(len(draws)):
            own[resample] = counts[resample, group]


@kernel
def _add_bin(bins: Sparse, at: int, weights: np.ndarray, total: np.ndarray) -> None:
    starts, groups, amounts = bins
    for entry in range(starts[at], starts[at + 1]):
        group, amount = groups[entry], amounts[entry]
        for resample in range(len(total)):
            total[resample] += amount * weights[group, resample]


@kernel
def weighted_counts(bins: Sparse, weights: np.ndarray) -> np.ndarray:
    """Multiply the bins by the weights. SciPy would first widen those to floats."""
    counts = np.zeros((len(bins[0]) - 1, weights.shape[1]))
    for at in range(len(counts)):
        _add_bin(bins, at, weights, counts[at])
    return counts


@kernel
def ranking_sums(bins: Sparse, weights: np.ndarray) -> np.ndarray:
    """Sum the hits, the others, the pairs of both in the wrong order (a tie is half), and the precision at each hit.

    From the highest score down, each score that a hit has gives three bins: the others above it, the others at it,
    and the hits at it. One more bin holds the remaining others.
    """
    sums = np.zeros((6, weights.shape[1]))
    hits, others, wrong, precision, tied, new = sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]
    last = len(bins[0]) - 2
    for at in range(0, last, 3):
        _add_bin(bins, at, weights, others)
        _add_bin(bins, at + 1, weights, tied)
        _add_bin(bins, at + 2, weights, new)
        for i in range(len(hits)):
            wrong[i] += new[i] * (others[i] + tied[i] / 2)
            others[i] += tied[i]
            tied[i] = 0
        for i in range(len(hits)):
            hits[i] += new[i]
            precision[i] += new[i] * hits[i] / max(hits[i] + others[i], 1.0)
            new[i] = 0
    _add_bin(bins, last, weights, others)
    return sums[:4]
