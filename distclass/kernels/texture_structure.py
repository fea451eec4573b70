"""Statistics of curvature maps over a region, in one pass and with no copies."""

import math

import numpy as np
from numpy.typing import NDArray

from distclass.kernels.jit import finite_kernel

Map = NDArray[np.float32]  # flattened

FLOOR = np.float32(1e-6)  # curvature below this is rounding


@finite_kernel
def structure_statistics(
    inside: NDArray[np.bool_],
    mean: Map,
    directed: Map,
    strength: Map,
    nearby_strength: Map,
    nearby_directed: Map,
    nearby_aligned: Map,
) -> NDArray[np.float64]:
    """Polarity, local polarity, valley share, skewness, alignment, directed ratio and strength.

    m and d are the mean and directed curvature. u and v are the same relative to their neighbourhood,
    where one calcification or scratch cannot outweigh the rest of the region.
    """
    n = m1 = m2 = d1 = d2 = md = u1 = u2 = u3 = v1 = v2 = uv = 0.0
    valleys = aligned = absolute = total = 0.0
    for at in range(len(inside)):
        weight = np.float32(inside[at])  # a factor, not a branch, so that the loop vectorises
        m, d = weight * mean[at], weight * directed[at]
        u, v = m / (nearby_strength[at] + FLOOR), d / (nearby_strength[at] + FLOOR)
        m1, m2, d1, d2, md = m1 + m, m2 + m * m, d1 + d, d2 + d * d, md + m * d
        u1, u2, u3, v1, v2, uv = u1 + u, u2 + u * u, u3 + u * u * u, v1 + v, v2 + v * v, uv + u * v
        n += float(weight)
        valleys += 1.0 if m > FLOOR else 0.0
        aligned += weight * nearby_aligned[at] / (nearby_directed[at] + FLOOR)
        absolute += abs(m)
        total += weight * strength[at]
    result = np.zeros(7)
    n = max(n, 1.0)
    result[2], result[4] = valleys / n, aligned / n
    result[5] = math.log((d1 / n + FLOOR) / (absolute / n + FLOOR))
    result[6] = math.log(total / n + FLOOR)
    if total / n > FLOOR:
        result[0] = _correlation(m1 / n, m2 / n, d1 / n, d2 / n, md / n)
        result[1] = _correlation(u1 / n, u2 / n, v1 / n, v2 / n, uv / n)
        result[3] = _skewness(u1 / n, u2 / n, u3 / n)
    return result


@finite_kernel
def _correlation(x: float, xx: float, y: float, yy: float, xy: float) -> float:
    """From means of powers; 0 if either is constant."""
    x_variance, y_variance = xx - x * x, yy - y * y
    if x_variance <= 1e-5 * xx or y_variance <= 1e-5 * yy:
        return 0.0
    return (xy - x * y) / math.sqrt(x_variance * y_variance)


@finite_kernel
def _skewness(x: float, xx: float, xxx: float) -> float:
    variance = xx - x * x
    if variance <= 1e-3 * xx:
        return 0.0
    return (xxx - 3 * x * variance - x * x * x) / (variance * math.sqrt(variance))
