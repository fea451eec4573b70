"""Passes over dense rows: imputing and scaling, and the search for unusable values."""

import numpy as np

from distclass.kernels.jit import kernel, read_only

LARGEST_VALUE = 1e100  # beyond this, sums of squares overflow
LARGEST_SCALED = 1e15  # scaled values are held to this, so that squared distances fit in float32


def scale_columns(
    numbers: np.ndarray, fill: np.ndarray, centre: np.ndarray, divisor: np.ndarray, out: np.ndarray
) -> None:
    """Write (x − centre) / divisor, computed in float64, to the first columns of `out`."""
    _scale(read_only(numbers), read_only(fill), read_only(centre), read_only(divisor), out)


@kernel
def _scale(
    numbers: np.ndarray, fill: np.ndarray, centre: np.ndarray, divisor: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(numbers)):
        for column in range(numbers.shape[1]):
            value: float = np.float64(numbers[row, column])
            value = ((value if value == value else fill[column]) - centre[column]) / divisor[column]
            value = value if value < LARGEST_SCALED else LARGEST_SCALED
            out[row, column] = value if value > -LARGEST_SCALED else -LARGEST_SCALED


def unusable_cells(block: np.ndarray) -> np.ndarray | None:
    """Mark where a value is infinite, or too large to compute with. None says that no value is."""
    largest = min(LARGEST_VALUE, float(np.finfo(block.dtype).max))
    if max(np.fmax.reduce(block, None, initial=0), -np.fmin.reduce(block, None, initial=0)) <= largest:
        return None
    return np.asarray(np.abs(block) > largest)
