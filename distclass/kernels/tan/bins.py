"""Features as states: a number's bin, or a category. The state after a feature's last means missing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distclass.kernels.jit import kernel, read_only, starts_of

MAX_STATES = 2**16 - 1  # later categories count as missing


class Bins(NamedTuple):
    states: np.ndarray  # int64, for each feature
    categorical: np.ndarray
    cuts: np.ndarray  # states − 1 for each numeric feature, ascending; a value equal to a cut lies below it

    @property
    def cut_counts(self) -> np.ndarray:
        return np.where(self.categorical, 0, self.states - 1)

    def encode(self, block: np.ndarray) -> np.ndarray:
        codes = np.empty(block.shape, np.uint16)
        _encode(read_only(block), Bins(*map(read_only, self)), codes)
        return codes


class Coarsening(NamedTuple):
    """Bins whose cuts are some of those of finer bins, and the way from the fine states to theirs."""

    bins: Bins
    starts: np.ndarray  # where each feature begins in `targets`
    targets: np.ndarray  # the coarse state of each fine one, missing included

    def recode(self, codes: np.ndarray) -> np.ndarray:
        return self.targets[self.starts + codes]


def quantile_bins(
    sample: np.ndarray, levels: np.ndarray, counts: Sequence[int]
) -> tuple[Bins, list[Coarsening]]:
    """Bins with the cuts of all these bin counts, so that one count of the rows serves each of them."""
    shares = np.concatenate([np.arange(1, count) / count for count in counts])
    owners = np.repeat(np.arange(len(counts)), np.subtract(counts, 1))
    cuts = np.full((len(levels), len(shares)), np.nan)
    for column in np.flatnonzero(levels == 0):
        cuts[column] = _cuts_near(sample[:, column], shares)
    fine = _distinct(cuts)
    bins = _as_bins(fine, levels)
    return bins, [_coarsen(bins, fine, _distinct(cuts[:, owners == at]), levels) for at in range(len(counts))]


def _cuts_near(column: np.ndarray, shares: np.ndarray) -> np.ndarray | float:
    """For each share, the middle of the gap between distinct values that comes nearest to it."""
    values = np.sort(column[~np.isnan(column)]).astype(np.float64)
    gaps = np.flatnonzero(values[1:] != values[:-1]) + 1
    if not len(gaps):
        return np.nan
    nearest = gaps[np.searchsorted((gaps[1:] + gaps[:-1]) / 2, shares * len(values))]
    below, above = values[nearest - 1], values[nearest]
    with np.errstate(invalid="ignore"):
        middle = below / 2 + above / 2
    return np.where(middle < above, middle, below)


def _distinct(cuts: np.ndarray) -> np.ndarray:
    """Each row ascending, with NaN in place of repeats."""
    cuts = np.sort(cuts, axis=1)
    cuts[:, 1:][cuts[:, 1:] == cuts[:, :-1]] = np.nan
    return np.sort(cuts, axis=1)


def _as_bins(cuts: np.ndarray, levels: np.ndarray) -> Bins:
    real = ~np.isnan(cuts)
    states = np.where(levels > 0, np.minimum(levels, MAX_STATES), real.sum(axis=1) + 1)
    return Bins(states.astype(np.int64), levels > 0, cuts[real])


def _coarsen(bins: Bins, fine: np.ndarray, coarse: np.ndarray, levels: np.ndarray) -> Coarsening:
    slots = bins.states + 1
    starts = starts_of(slots)
    steps = np.ones(slots.sum(), np.int64)  # whether a fine state begins a new coarse one
    feature, cut = np.nonzero(~np.isnan(fine))
    steps[starts[feature] + cut + 1] = (coarse[feature] == fine[feature, cut, None]).any(axis=1)
    reached = np.cumsum(steps)
    targets = reached - np.repeat(reached[starts], slots)
    return Coarsening(_as_bins(coarse, levels), starts, targets.astype(np.uint16))


@kernel
def _encode(block: np.ndarray, bins: Bins, codes: np.ndarray) -> None:
    states, categorical, cuts = bins
    for row in range(len(block)):
        first = 0
        for feature in range(len(states)):
            value, missing, state = block[row, feature], states[feature], 0
            if categorical[feature]:
                codes[row, feature] = int(value) if 0 <= value < missing else missing
                continue
            for cut in range(first, first + missing - 1):
                state += value > cuts[np.uint64(cut)]
            codes[row, feature] = state if value == value else missing
            first += missing - 1
