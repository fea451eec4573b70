"""Information gain and gain ratio of one column, from its tally.

With f(x) = x log2 x, a set of weight W with class weights w holds f(W) − Σ f(w) bits in all.
"""

import numpy as np

from distclass.kernels.c45.tallies import CLASS, CODE
from distclass.kernels.jit import finite_kernel, kernel

SMALL = 1e-6  # weights, gains and ratios closer than this are equal, as in J48
NO_SPLIT = -1.0  # the gain of a column that cannot split the node
KNOWN, LEFT, TERM = 0, 1, 2  # the rows of `by_class`
_CLASS_LEFT, _CLASS_RIGHT, _ALL_LEFT, _CLASS_TERMS, _SIDE_TERMS = range(5)  # the rows of `by_entry`
ENTRY_ROWS = 5
LANES = 8  # `by_entry` is worked in whole vectors
_NOT_A_CUT = 1e200
_LARGEST_MIN_SPLIT = 25.0
_BITS_OF_SQRT_HALF = 0x3FE6A09E667F3BCD
_TWICE_LOG2_E = 2.8853900817779268


@finite_kernel
def x_log_x(x: float) -> float:
    """x log2 x, with the logarithm good to 1e-12. Unlike libm's, a loop over it is vectorised."""
    bits = np.float64(max(x, 1e-100)).view(np.int64)
    exponent = (bits - _BITS_OF_SQRT_HALF) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    atanh = s * (1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * (1 / 11 + z * (1 / 13)))))))
    return x * (np.int32(exponent) + _TWICE_LOG2_E * atanh)


@kernel
def set_aside_missing(
    entries: np.ndarray, amounts: np.ndarray, count: int, size: int, totals: np.ndarray, by_class: np.ndarray
) -> tuple[int, float, float]:
    """Start `by_class`. Returns the entries with a known value, their weight, and their Σ f(class weight)."""
    for label in range(len(totals)):
        by_class[KNOWN, label] = totals[label]
    while count > 0 and entries[CODE, count - 1] == size:
        count -= 1
        by_class[KNOWN, entries[CLASS, count]] -= amounts[count]
    known = terms = 0.0
    for label in range(len(totals)):
        by_class[LEFT, label] = 0.0
        by_class[TERM, label] = x_log_x(by_class[KNOWN, label])
        known += by_class[KNOWN, label]
        terms += by_class[TERM, label]
    return count, known, terms


@kernel
def min_split(known: float, n_classes: int, min_leaf: float) -> float:
    """The least weight on each side of a threshold: a tenth of the mean class, from `min_leaf` up to 25."""
    return max(min_leaf, min(_LARGEST_MIN_SPLIT, 0.1 * known / n_classes))


@kernel
def best_threshold(
    entries: np.ndarray,
    amounts: np.ndarray,
    count: int,
    by_class: np.ndarray,
    by_entry: np.ndarray,
    known: float,
    terms: float,
    total: float,
    least: float,
) -> tuple[float, float, int]:
    """The gain, the gain ratio and the last entry on the left, for the first threshold of highest gain."""
    left = 0.0
    for entry in range(count):
        label = entries[CLASS, entry]
        moved = by_class[LEFT, label] + amounts[entry]
        by_class[LEFT, label] = moved
        left += amounts[entry]
        by_entry[_CLASS_LEFT, entry] = moved
        by_entry[_CLASS_RIGHT, entry] = by_class[KNOWN, label] - moved
        by_entry[_ALL_LEFT, entry] = left
    cuts = _terms_at_cuts(entries, count - 1, by_entry, known, least - SMALL)
    before = x_log_x(known) - terms
    lowest, best, margin = before, -1, SMALL * total
    for entry in range(count - 1):
        # An entry moves one class across, so only that class's terms change.
        label = entries[CLASS, entry]
        terms += by_entry[_CLASS_TERMS, entry] - by_class[TERM, label]
        by_class[TERM, label] = by_entry[_CLASS_TERMS, entry]
        after = by_entry[_SIDE_TERMS, entry] - terms
        if after < lowest - margin:
            lowest, best = after, entry
    if best < 0:
        return NO_SPLIT, 0.0, 0
    gain = (before - lowest - x_log_x(float(cuts)) / cuts) / total  # naming one of the cuts costs bits
    if gain < SMALL:
        return NO_SPLIT, 0.0, 0
    return gain, _gain_ratio(gain, by_entry[_SIDE_TERMS, best], known, total), best


@finite_kernel
def _terms_at_cuts(entries: np.ndarray, count: int, by_entry: np.ndarray, known: float, least: float) -> int:
    """All the logarithms of a column, in one vectorised loop. Returns the number of thresholds allowed."""
    cuts = 0
    for entry in range((count + LANES - 1) // LANES * LANES):
        left = by_entry[_ALL_LEFT, entry]
        allowed = (entry < count) & (entries[CODE, entry] != entries[CODE, entry + 1])
        allowed &= (left >= least) & (known - left >= least)
        cuts += allowed
        sides = x_log_x(left) + x_log_x(known - left)
        moved = x_log_x(by_entry[_CLASS_LEFT, entry]) + x_log_x(by_entry[_CLASS_RIGHT, entry])
        by_entry[_SIDE_TERMS, entry] = sides if allowed else _NOT_A_CUT
        by_entry[_CLASS_TERMS, entry] = moved
    return cuts


@kernel
def category_split(
    entries: np.ndarray,
    amounts: np.ndarray,
    count: int,
    known: float,
    terms: float,
    total: float,
    min_leaf: float,
) -> tuple[float, float]:
    """The gain and gain ratio of a branch for each category, of which two must weigh `min_leaf`."""
    branch = branch_terms = class_terms = 0.0
    large = 0
    for entry in range(count):
        branch += amounts[entry]
        class_terms += x_log_x(amounts[entry])
        if entry == count - 1 or entries[CODE, entry] != entries[CODE, entry + 1]:
            branch_terms += x_log_x(branch)
            large += branch > min_leaf - SMALL
            branch = 0.0
    if large < 2:
        return NO_SPLIT, 0.0
    saved = (x_log_x(known) - terms) - (branch_terms - class_terms)
    gain = saved / total if saved > SMALL else 0.0
    return gain, _gain_ratio(gain, branch_terms, known, total)


@kernel
def _gain_ratio(gain: float, branch_terms: float, known: float, total: float) -> float:
    """The rows that lack the value count as one more branch."""
    split_bits = x_log_x(total) - branch_terms - x_log_x(total - known)
    return gain * total / split_bits if split_bits > SMALL else 0.0
