"""Clusters of equal size, by halving again and again: k-means alone would not bound the largest."""

from typing import NamedTuple

import numpy as np

_STEPS = 6
_NEVER = np.finfo(np.float64).max


class Clusters(NamedTuple):
    """A binary tree. Node n has the children 2n + 1 and 2n + 2, and the nodes past the last cut are the clusters."""

    directions: np.ndarray
    cuts: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, count: int, seed: int) -> "Clusters":
        """Each cut is a 2-means whose sides get as many rows as their clusters need."""
        below = np.ones(2 * count - 1, np.int64)
        for node in reversed(range(count - 1)):
            below[node] = below[2 * node + 1] + below[2 * node + 2]
        found = cls(np.zeros((count - 1, rows.shape[1])), np.full(count - 1, _NEVER))
        random, members = np.random.default_rng(seed), {0: np.arange(len(rows))}
        for node in range(count - 1):
            own = members.pop(node)
            block, goes_on = rows[own], np.zeros(len(own), bool)
            direction = np.asarray(random.normal(size=rows.shape[1]))
            for _ in range(_STEPS if len(own) else 0):
                along = _along(block, direction)
                cut = np.quantile(along, below[2 * node + 1] / below[node])
                # Many equal rows may lie on the cut. If they are the last, they make the second side.
                cut = cut if cut < along.max() else along[along < cut].max(initial=-np.inf)
                if cut == -np.inf:
                    break
                found.directions[node], found.cuts[node], goes_on = direction, cut, along > cut
                direction = block[goes_on].mean(axis=0, dtype=float) - block[~goes_on].mean(
                    axis=0, dtype=float
                )
            members[2 * node + 1], members[2 * node + 2] = own[~goes_on], own[goes_on]
        return found

    def of(self, rows: np.ndarray) -> np.ndarray:
        """Number each row's cluster. No row is sent to one that the fitted rows left empty."""
        nodes = np.zeros(len(rows), np.int64)
        while len(moving := np.flatnonzero(nodes < len(self.cuts))):
            for part in np.array_split(moving, 1 + len(moving) * rows.shape[1] // 2**18):
                at = nodes[part]
                nodes[part] = 2 * at + 1 + (_along(rows[part], self.directions[at]) > self.cuts[at])
        return nodes - len(self.cuts)


def _along(rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """One product a row: BLAS would round a row by its place in the block."""
    return np.asarray(np.einsum("...i,...i->...", rows.astype(np.float64, copy=False), directions))
