"""Where a divided SVM's settings are searched: among rows as dense as its clusters', which a sample's are not."""

from dataclasses import dataclass

import numpy as np

ANCHORS = 8
_MOST_COPIES = 8  # of one row: a neighbourhood of nothing else would show no scale


@dataclass(frozen=True)
class Rows:
    """Some training rows, with what is known of each."""

    values: np.ndarray
    numbers: np.ndarray  # in the training set
    labels: np.ndarray
    groups: np.ndarray  # numbered in random order; without groups, each row is one

    def __getitem__(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(column[chosen] for column in vars(self).values()))

    @staticmethod
    def joined(parts: list["Rows"]) -> "Rows":
        return Rows(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def anchors(sample: Rows, seed: int) -> Rows:
    """Find pairs of close rows that differ in class: a neighbourhood of one class would test nothing."""
    random, found = np.random.default_rng(seed), []
    for label in np.resize(random.permutation(np.unique(sample.labels)), ANCHORS):
        row = random.choice(np.flatnonzero(sample.labels == label))
        for _ in range(2):
            others = np.flatnonzero(sample.labels != sample.labels[row])
            row = others[_distances(sample.values, sample.values[row])[others].argmin()]
            found.append(row)
    return sample[np.array(found)]


def around(centres: Rows, size: int, parts: list[Rows]) -> Rows:
    """Keep the `size` rows nearest to each pair. Applied to what it kept of blocks, it gives those of them all."""
    rows = Rows.joined(parts)
    sums = np.einsum("ij,j->i", rows.values, np.random.default_rng(0).normal(size=rows.values.shape[1]))
    order = sums.argsort(kind="stable")
    rows = rows[
        np.sort(order[np.arange(len(sums)) - np.searchsorted(sums[order], sums[order]) < _MOST_COPIES])
    ]
    return rows[np.unique(np.concatenate(_nearest(rows, centres, size)))]


def local_spread(rows: Rows, centres: Rows, size: int) -> float:
    """The summed variance within a neighbourhood, which is the unit of the default grid."""
    around_each = (rows.values[near] - rows.values[near[0]] for near in _nearest(rows, centres, size))
    return float(np.median([values.var(axis=0, dtype=np.float64).sum() for values in around_each]))


def _nearest(rows: Rows, centres: Rows, size: int) -> list[np.ndarray]:
    return [_distances(rows.values, centre).argsort(kind="stable")[:size] for centre in centres.values[::2]]


def _distances(rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
    gaps = rows - centre
    return np.asarray(np.einsum("ij,ij->i", gaps, gaps))
