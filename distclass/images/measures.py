"""Statistics of a picture that several extractors use. An empty region gives zeros, never NaN.

`regions` numbers each pixel's region from 1; 0 is left out.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from distclass.images.picture import Pixels
from distclass.kernels import texture

Regions = NDArray[np.uint8]
Values = NDArray[np.float64]

MOMENTS = ("mean", "sd", "skewness", "kurtosis")
ANGLES = (0, 45, 90, 135)  # clockwise from the right, as in scikit-image


def moments(values: Pixels) -> Values:
    return texture.moments(values.ravel())


def histogram(values: Pixels, bins: int, low: float, high: float) -> Values:
    """The share of values in each bin. The end bins take what lies beyond them."""
    counts = np.bincount(quantised(values, bins, low, high).ravel(), minlength=bins)
    return counts / max(1, values.size)


def quantised(values: Pixels, levels: int, low: float = 0, high: float = 1) -> NDArray[np.uint8]:
    return np.clip((values - low) * (levels / (high - low)), 0, levels - 1).astype(np.uint8)


def cooccurrence(grey: Pixels, regions: Regions, count: int, levels: int, distances: Sequence[int]) -> Values:
    """Regions x distances x ANGLES x COOCCURRENCE_STATISTICS, over the pairs that lie within one region."""
    codes = regions * np.uint16(levels) + quantised(grey, levels)
    directions = np.column_stack([np.sin(np.radians(ANGLES)), np.cos(np.radians(ANGLES))])
    result = np.empty((count, len(distances), len(ANGLES), len(texture.COOCCURRENCE_STATISTICS)))
    for distance, angle in np.ndindex(len(distances), len(ANGLES)):
        down, right = np.rint(distances[distance] * directions[angle]).astype(int)
        matrices = texture.cooccurrence_counts(codes, count, levels, down, right)
        result[:, distance, angle] = [texture.cooccurrence_statistics(matrix) for matrix in matrices]
    return result


def patterns(grey: Pixels, regions: Regions, count: int) -> Values:
    """Regions x PATTERNS: the share of each local binary pattern."""
    counts = texture.pattern_counts(np.ascontiguousarray(grey), np.ascontiguousarray(regions), count)
    return counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
