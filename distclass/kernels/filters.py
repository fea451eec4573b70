"""Gaussian blur and curvature of a grey picture. Beyond the frame, the nearest pixel is repeated.

Inner loops index by unsigned numbers: numba's check for a negative index would stop them vectorising.
"""

from functools import lru_cache

import numpy as np
from numba import uintp
from numpy.typing import NDArray

from distclass.kernels.jit import finite_kernel

Grey = NDArray[np.float32]

_RUN = 32  # values that one turn of a vectorised loop takes
_TAPS = 3  # on each side, in one pass over a row: storing the total costs more than the arithmetic


def blurred(grey: Grey, sigma: float, step: int = 1) -> Grey:
    """Every `step`-th pixel of scipy's gaussian_filter with mode "nearest" and truncate 3."""
    result = np.empty(grey[::step].shape, np.float32)
    _convolve(np.ascontiguousarray(grey, np.float32), _bell(sigma), step, result)
    return np.ascontiguousarray(result[:, ::step])


@lru_cache(maxsize=64)
def _bell(sigma: float) -> Grey:
    """From the centre outwards, padded with zeros to whole passes."""
    radius = int(3 * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(radius + 1) / sigma) ** 2)
    return np.pad(bell / (2 * bell.sum() - 1), (0, -radius % _TAPS)).astype(np.float32)


@finite_kernel
def _convolve(grey: Grey, weights: Grey, step: int, result: Grey) -> None:
    """Down, then across, a row at a time, so that the row in between stays in the cache."""
    height, width = grey.shape
    radius = len(weights) - 1
    line = np.empty(width + 2 * radius, np.float32)
    source, target = grey.ravel(), result.ravel()
    starts = np.empty(2 * radius + 1, np.uintp)
    neighbours = np.arange(2 * radius + 1).astype(np.uintp)
    for row in range(len(result)):
        for tap in range(len(starts)):
            starts[tap] = min(max(row * step + tap - radius, 0), height - 1) * width
        _weighted_sum(source, starts, weights, line[radius : radius + width])
        for tap in range(radius):
            line[tap], line[radius + width + tap] = line[radius], line[radius + width - 1]
        _weighted_sum(line, neighbours, weights, target[row * width : (row + 1) * width])


@finite_kernel
def _weighted_sum(values: Grey, starts: NDArray[np.uintp], weights: Grey, total: Grey) -> None:
    """Add up the runs of `values` that begin at `starts`, weighted by distance from the middle one."""
    middle = len(weights) - 1
    # A ragged end would go one value at a time. It is faster to do the last whole run again.
    for first, size in ((0, len(total) // _RUN * _RUN), (max(0, len(total) - _RUN), min(_RUN, len(total)))):
        begin, end = uintp(first), uintp(first + size)
        start, weight = starts[middle], weights[0]
        for at in range(begin, end):
            total[at] = weight * values[start + at]
        for tap in range(1, middle, _TAPS):
            a, b, c = starts[middle - tap], starts[middle - tap - 1], starts[middle - tap - 2]
            x, y, z = starts[middle + tap], starts[middle + tap + 1], starts[middle + tap + 2]
            near, between, far = weights[tap], weights[tap + 1], weights[tap + 2]
            for at in range(begin, end):
                total[at] += (
                    near * (values[a + at] + values[x + at])
                    + between * (values[b + at] + values[y + at])
                    + far * (values[c + at] + values[z + at])
                )


def curvature(grey: Grey) -> tuple[Grey, Grey, Grey, Grey, Grey]:
    """The Hessian as (mean, plus, cross, directed, strength), 0 on the frame.

    Its eigenvalues are mean ± directed, where directed = hypot(plus, cross); strength = hypot(mean, directed).
    """
    mean, plus, cross = np.zeros((3, *grey.shape), np.float32)
    _second_differences(np.ascontiguousarray(grey), mean, plus, cross)
    directed = length(plus, cross)
    return mean, plus, cross, directed, length(mean, directed)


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
