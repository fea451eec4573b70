"""A 64-bit hash of each row, as the sum of its salted cells'."""

import numpy as np

from distclass.kernels.jit import kernel

_MISSING = np.uint64(0x7FF8000000000000)  # the usual NaN; it has many other bit patterns


@kernel
def hash_rows(
    values: np.ndarray, salts: np.ndarray, starts: np.ndarray, categories: np.ndarray
) -> np.ndarray:
    """A column whose start is not negative holds codes, and counts as `categories[start + code]`."""
    hashes = np.zeros(len(values), np.uint64)
    for row in range(len(values)):
        total = np.uint64(0)
        for column in range(values.shape[1]):
            value = values[row, column] + 0.0  # which makes -0 into 0
            if np.isnan(value):
                cell = _MISSING
            elif starts[column] >= 0:
                cell = categories[starts[column] + int(value)]
            else:
                cell = np.float64(value).view(np.uint64)
            total += _mixed(_mixed(cell) ^ salts[column])
        hashes[row] = total
    return hashes


@kernel
def _mixed(bits: np.uint64) -> np.uint64:
    """Apply the last step of SplitMix64, in which every bit of the input moves about half of the output's."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
