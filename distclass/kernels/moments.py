"""Counts, means and centred second moments of groups of rows, which merge exactly. NaN is left out."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from distclass.kernels.jit import kernel, read_only, starts_of


@dataclass(frozen=True)
class Moments:
    """Each array is groups × columns. `categories` lays the counts of all categorical columns end to end."""

    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # the sum of squared deviations from the mean
    categories: np.ndarray

    @classmethod
    def of(cls, block: np.ndarray, levels: np.ndarray, groups: np.ndarray, n_groups: int) -> "Moments":
        count, mean, squares = (np.zeros((n_groups, block.shape[1])) for _ in range(3))
        accumulate(read_only(block), read_only(groups, np.int64), count, mean, squares)
        total = int(levels.sum())
        rows, places = category_places(block, levels)
        categories = np.bincount(groups[rows].astype(np.int64) * total + places, minlength=n_groups * total)
        return cls(count, mean, squares, categories.reshape(n_groups, total))

    def __getitem__(self, groups: slice) -> "Moments":
        return Moments(self.count[groups], self.mean[groups], self.squares[groups], self.categories[groups])

    def __add__(self, other: "Moments") -> "Moments":
        """The pairwise update of Chan, Golub and LeVeque."""
        count = self.count + other.count
        share, shift = other.count / np.maximum(count, 1), other.mean - self.mean
        squares = self.squares + other.squares + shift * share * shift * self.count
        return Moments(count, self.mean + shift * share, squares, self.categories + other.categories)

    @property
    def variance(self) -> np.ndarray:
        return self.squares / np.maximum(self.count, 1)


def merge_moments(parts: list[Moments]) -> Moments:
    return reduce(Moments.__add__, parts)


def category_places(block: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the end-to-end place of every categorical cell that is not missing."""
    columns = np.flatnonzero(levels)
    codes = block[:, columns]
    rows, which = np.nonzero((codes >= 0) & (codes < levels[columns]))
    return rows, codes[rows, which].astype(np.int64) + starts_of(levels)[columns][which]


@kernel
def accumulate(
    block: np.ndarray, groups: np.ndarray, count: np.ndarray, mean: np.ndarray, squares: np.ndarray
) -> None:
    """Welford's update, under which a constant column keeps its exact mean and zero variance."""
    for row in range(len(block)):
        values, seen, centre, spread = block[row], count[groups[row]], mean[groups[row]], squares[groups[row]]
        for column in range(len(values)):
            present = values[column] == values[column]
            shift = values[column] - centre[column] if present else 0.0
            seen[column] += 1.0 if present else 0.0
            step = shift / (seen[column] if present else 1.0)
            centre[column] += step
            spread[column] += shift * (shift - step)
