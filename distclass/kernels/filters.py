"""Gaussian blur and curvature of a grey picture. Beyond the frame, the nearest pixel is repeated."""

import numpy as np
from numpy.typing import NDArray

from distclass.kernels.jit import finite_kernel

Grey = NDArray[np.float32]
Pair = tuple[Grey, Grey]


def blurred(grey: Grey, sigma: float) -> Grey:
    """As scipy's gaussian_filter with mode "nearest" and truncate 3, but vectorised in float32."""
    radius = int(3 * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(radius + 1) / sigma) ** 2)
    weights = np.zeros(1 + radius + radius % 2, np.float32)  # the centre, then an even number of taps
    weights[: radius + 1] = bell / (2 * bell.sum() - 1)
    result = np.empty(grey.shape, np.float32)
    _convolve(np.ascontiguousarray(grey, np.float32), weights, result)
    return result


@finite_kernel
def _convolve(grey: Grey, weights: Grey, result: Grey) -> None:
    """Down, then across, a row at a time, so that the row in between stays in the cache."""
    height, width = grey.shape
    radius, last = len(weights) - 1, height - 1
    line = np.empty(width + 2 * radius, np.float32)
    middle = line[radius : radius + width]
    for row in range(height):
        _set_scaled(middle, grey[row], weights[0])
        for tap in range(1, radius, 2):
            near = grey[max(row - tap, 0)], grey[min(row + tap, last)]
            far = grey[max(row - tap - 1, 0)], grey[min(row + tap + 1, last)]
            _add_taps(middle, near, weights[tap], far, weights[tap + 1])
        for tap in range(radius):
            line[tap], line[radius + width + tap] = middle[0], middle[width - 1]
        _set_scaled(result[row], middle, weights[0])
        for tap in range(1, radius, 2):
            near = line[radius - tap :], line[radius + tap :]
            far = line[radius - tap - 1 :], line[radius + tap + 1 :]
            _add_taps(result[row], near, weights[tap], far, weights[tap + 1])


@finite_kernel
def _set_scaled(total: Grey, values: Grey, weight: np.float32) -> None:
    for at in range(len(total)):
        total[at] = weight * values[at]


@finite_kernel
def _add_taps(total: Grey, near: Pair, near_weight: np.float32, far: Pair, far_weight: np.float32) -> None:
    """Four taps a pass, because storing the total costs more than the arithmetic."""
    (a, b), (c, d) = near, far
    for at in range(len(total)):
        total[at] += near_weight * (a[at] + b[at]) + far_weight * (c[at] + d[at])


def curvature(grey: Grey) -> tuple[Grey, Grey, Grey]:
    """The Hessian as (mean, plus, cross), 0 on the frame. Its eigenvalues are mean ± hypot(plus, cross).

    `mean` is negative on bright things; `plus` and `cross` are the parts that have a direction.
    """
    mean, plus, cross = np.zeros((3, *grey.shape), np.float32)
    _second_differences(np.ascontiguousarray(grey), mean, plus, cross)
    return mean, plus, cross


@finite_kernel
def _second_differences(grey: Grey, mean: Grey, plus: Grey, cross: Grey) -> None:
    half, quarter = np.float32(0.5), np.float32(0.25)
    for row in range(1, len(grey) - 1):
        above, here, below = grey[row - 1], grey[row], grey[row + 1]
        for left in range(len(here) - 2):
            centre = here[left + 1]
            across = (here[left] - centre) + (here[left + 2] - centre)
            down = (above[left + 1] - centre) + (below[left + 1] - centre)
            mean[row, left + 1] = half * (across + down)
            plus[row, left + 1] = half * (across - down)
            cross[row, left + 1] = quarter * (
                (below[left + 2] - below[left]) - (above[left + 2] - above[left])
            )


def length(first: Grey, second: Grey) -> Grey:
    """As numpy's hypot, without its slow care for overflow."""
    result = np.empty(first.shape, np.float32)
    _lengths(first.ravel(), second.ravel(), result.ravel())
    return result


@finite_kernel
def _lengths(first: Grey, second: Grey, result: Grey) -> None:
    for at in range(len(result)):
        result[at] = np.sqrt(first[at] * first[at] + second[at] * second[at])
