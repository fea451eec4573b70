"""Bilinear resizing that averages when it shrinks: Pillow's, with no copy of the source."""

import numpy as np
from numba import uintp
from numpy.typing import NDArray

from distclass.kernels.jit import finite_kernel

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]


def resized_box(pixels: Floats, box: tuple[slice, slice], height: int, width: int) -> Floats:
    """The part `box` of a grey or colour picture, at a new size."""
    top, bottom, _ = box[0].indices(pixels.shape[0])
    left, right, _ = box[1].indices(pixels.shape[1])
    rows = np.ascontiguousarray(pixels, np.float32).reshape(len(pixels), -1)
    bands = rows.shape[1] // pixels.shape[1]
    # The pass along rows is the fast one, so the second pass is one too, between two transposes.
    shorter = _mixed(rows[top:bottom], left * bands, right * bands, height)
    columns = np.ascontiguousarray(shorter.T).reshape(right - left, -1)
    result = _mixed(columns, 0, bands * height, width).reshape(width, bands, height).transpose(2, 0, 1)
    return np.ascontiguousarray(result).reshape(height, width, *pixels.shape[2:])


def _mixed(rows: Floats, start: int, stop: int, count: int) -> Floats:
    """`count` rows, each a weighted mean of the nearest given rows, between two columns."""
    scale = len(rows) / count
    reach = max(1.0, scale)
    centres = (np.arange(count)[:, None] + 0.5) * scale
    sources = np.floor(centres - reach + 0.5).astype(np.intp) + np.arange(int(np.ceil(2 * reach)))
    weights = (
        np.maximum(0, 1 - np.abs(sources + 0.5 - centres) / reach) * (sources >= 0) * (sources < len(rows))
    )
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    result = np.empty((count, stop - start), np.float32)
    _mix_rows(rows, start, sources.clip(0, len(rows) - 1), weights, result)
    return result


@finite_kernel
def _mix_rows(rows: Floats, start: int, sources: Indices, weights: Floats, result: Floats) -> None:
    """Sums differences from one of the rows, so that a flat area keeps its exact value."""
    taps = sources.shape[1]
    for row in range(len(result)):
        base = sources[row, taps // 2]
        for at in range(result.shape[1]):
            result[row, at] = rows[base, uintp(start + at)]
        for tap in range(taps):
            source, weight = sources[row, tap], weights[row, tap]
            if source != base:
                for at in range(result.shape[1]):
                    column = uintp(
                        start + at
                    )  # unsigned, or the check for a negative index stops vectorising
                    result[row, at] += weight * (rows[source, column] - rows[base, column])
