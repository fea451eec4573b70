"""Texture statistics: moments, grey-level co-occurrence, local binary patterns and edge directions.

Regions are numbered from 1 to `count`; 0 is left out.
"""

import math

import numpy as np
from numba import uintp
from numpy.typing import NDArray

from distclass.kernels.jit import finite_kernel, kernel

Grey = NDArray[np.float32]

Codes = NDArray[np.uint16]
Counts = NDArray[np.int32]
Values = NDArray[np.float64]

COOCCURRENCE_STATISTICS = (
    "contrast",
    "energy",
    "entropy",
    "correlation",
    "sum_average",
    "sum_entropy",
    "difference_average",
    "difference_entropy",
    "homogeneity",
)
PATTERNS = 10

_FLAT_VARIANCE = 1e-12  # below this, spread is float32 rounding
_DIAGONAL = 0.70711  # as scikit-image rounds it


def _pattern_code(bits: int) -> int:
    changes = (bits ^ (bits >> 1 | (bits & 1) << 7)).bit_count()
    return bits.bit_count() if changes <= 2 else PATTERNS - 1


_PATTERN_CODES = np.array([_pattern_code(bits) for bits in range(256)], np.uint8)


@finite_kernel
def moments(values: Grey) -> Values:
    """Mean, standard deviation, skewness and excess kurtosis; 0 where they are undefined."""
    result = np.zeros(4)
    size = max(1, len(values))
    total = second = third = fourth = 0.0
    for at in range(len(values)):
        total += values[at]
    mean = result[0] = total / size
    for at in range(len(values)):
        deviation = values[at] - mean
        square = deviation * deviation
        second += square
        third += square * deviation
        fourth += square * square
    variance = second / size
    if variance > _FLAT_VARIANCE:
        result[1] = math.sqrt(variance)
        result[2] = third / size / (variance * result[1])
        result[3] = fourth / size / (variance * variance) - 3
    return result


def cooccurrence_counts(codes: Codes, count: int, levels: int, down: int, right: int) -> list[Counts]:
    """For each region, levels x levels: the pairs `down` (not negative) and `right` apart that lie within it.

    A pixel's code is region * levels + level, so that one table serves all regions.
    """
    table = np.zeros(((count + 1) * levels,) * 2, np.int32)
    _count_pairs(np.ascontiguousarray(codes), levels, down, right, table)
    spans = [slice(region * levels, (region + 1) * levels) for region in range(1, count + 1)]
    return [table[span, span].copy() for span in spans]


@kernel
def _count_pairs(codes: Codes, levels: int, down: int, right: int, table: Counts) -> None:
    height, width = codes.shape
    for row in range(height - down):
        for column in range(max(0, -right), min(width, width - right)):
            code = codes[row, uintp(column)]
            if code >= levels:
                table[code, codes[uintp(row + down), uintp(column + right)]] += 1


@kernel
def cooccurrence_statistics(counts: Counts) -> Values:
    """Haralick's statistics of the symmetric matrix, in nats. Energy is the sum of squared shares."""
    levels = len(counts)
    sums, differences = np.zeros(2 * levels - 1), np.zeros(levels)
    pairs = counts.sum()
    if pairs == 0:
        return np.zeros(9)
    energy = entropy = homogeneity = 0.0
    for i in range(levels):
        for j in range(i + 1):
            share = (counts[i, j] + counts[j, i]) / (2 * pairs)
            if share > 0:
                cells = 1 if i == j else 2
                energy += cells * share * share
                entropy -= cells * share * math.log(share)
                sums[i + j] += cells * share
                differences[i - j] += cells * share
    sum_average, sum_variance, sum_entropy = _summary(sums)
    difference_average, difference_variance, difference_entropy = _summary(differences)
    contrast = difference_variance + difference_average * difference_average
    spread = sum_variance + contrast  # four times the variance of a grey level
    correlation = (sum_variance - contrast) / spread if spread > _FLAT_VARIANCE else 1.0
    for difference in range(levels):
        homogeneity += differences[difference] / (1 + difference * difference)
    return np.array(
        (
            contrast,
            energy,
            entropy,
            correlation,
            sum_average,
            sum_entropy,
            difference_average,
            difference_entropy,
            homogeneity,
        )
    )


@kernel
def _summary(shares: Values) -> tuple[float, float, float]:
    """Mean, variance and entropy of a distribution over 0, 1, 2, ..."""
    mean = variance = entropy = 0.0
    for value in range(len(shares)):
        mean += value * shares[value]
    for value in range(len(shares)):
        if shares[value] > 0:
            variance += shares[value] * (value - mean) * (value - mean)
            entropy -= shares[value] * math.log(shares[value])
    return mean, variance, entropy


@kernel
def pattern_counts(grey: Grey, region: NDArray[np.bool_]) -> Counts:
    """Count a region's rotation-invariant uniform patterns of 8 points at radius 1, the frame left out."""
    height, width = grey.shape
    counts = np.zeros(PATTERNS, np.int32)
    for row in range(1, height - 1):
        above, here, below = grey[row - 1], grey[row], grey[row + 1]
        for left in range(width - 2):
            if region[row, left + 1]:
                # Differences come first, so that a flat patch gives exact ties at any brightness.
                centre = here[left + 1]
                east, west = here[left + 2] - centre, here[left] - centre
                north, south = above[left + 1] - centre, below[left + 1] - centre
                bits = (east >= 0) + 4 * (north >= 0) + 16 * (west >= 0) + 64 * (south >= 0)
                bits += 2 * _diagonal_is_brighter(north + east, above[left + 2] - centre)
                bits += 8 * _diagonal_is_brighter(north + west, above[left] - centre)
                bits += 32 * _diagonal_is_brighter(south + west, below[left] - centre)
                bits += 128 * _diagonal_is_brighter(south + east, below[left + 2] - centre)
                counts[_PATTERN_CODES[bits]] += 1
    return counts


@kernel
def _diagonal_is_brighter(both_sides: float, corner: float) -> bool:
    """The sign of the bilinear interpolation, from differences to the centre."""
    return (1 - _DIAGONAL) * both_sides + _DIAGONAL * corner >= 0


@kernel
def edge_histograms(grey: Grey, cells: int, directions: int) -> Values:
    """Cells x cells x directions: gradient strength, shared between the two nearest directions."""
    height, width = grey.shape
    strength = np.zeros((cells, cells, directions))
    for row in range(height):
        for column in range(width):
            down = grey[min(row + 1, height - 1), column] - grey[max(row - 1, 0), column]
            right = grey[row, min(column + 1, width - 1)] - grey[row, max(column - 1, 0)]
            turn = math.atan2(down, right) / (2 * math.pi) * directions + directions
            lower = int(turn)
            size = math.sqrt(down * down + right * right)
            cell = strength[row * cells // height, column * cells // width]
            cell[lower % directions] += size * (lower + 1 - turn)
            cell[(lower + 1) % directions] += size * (turn - lower)
    return strength
