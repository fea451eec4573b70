"""Which pairs of features are counted, and their counts by fold and class.

Counts are cells × folds × classes. A pair has a cell for each two states. The first pairs are each feature
with nothing, which has one state: their counts are the features' own.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from distclass.kernels.jit import kernel, read_only, starts_of
from distclass.kernels.tan.bins import Coarsening

NOTHING = -1
MAX_LINKED_STATES = 32  # a feature with more depends on the class alone
_PARTNERS = 16
_WINDOW = 2_048  # features are compared with this many of their neighbours at most


class Pairs:
    """The layout of some pairs' cells: the second feature's state runs fastest."""

    def __init__(self, first: np.ndarray, second: np.ndarray, states: np.ndarray) -> None:
        self.first, self.second, self.states = first, second, states
        self.first_states = np.where(first == NOTHING, 1, states[first])
        self.second_states = states[second]
        self.sizes = self.first_states * self.second_states
        self.starts = starts_of(self.sizes)
        self.n_cells = int(self.sizes.sum())

    @classmethod
    def of(cls, links: np.ndarray, states: np.ndarray) -> "Pairs":
        """Each feature alone, then these links."""
        first = np.concatenate([np.full(len(states), NOTHING), links[:, 0]])
        return cls(first, np.concatenate([np.arange(len(states)), links[:, 1]]), states)

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each cell: its pair, the first feature's state and the second's."""
        pair = np.repeat(np.arange(len(self.sizes)), self.sizes)
        first, second = np.divmod(np.arange(self.n_cells) - self.starts[pair], self.second_states[pair])
        return pair, first, second

    @cached_property
    def by_first(self) -> sparse.csr_array:
        """Sums cells over the second feature's states."""
        pair, first, _ = self.cells
        return summing(starts_of(self.first_states)[pair] + first, self.first_states.sum())

    @cached_property
    def by_second(self) -> sparse.csr_array:
        pair, _, second = self.cells
        return summing(starts_of(self.second_states)[pair] + second, self.second_states.sum())


def summing(targets: np.ndarray, size: int) -> sparse.csr_array:
    """The matrix that adds row i of another into row `targets[i]`."""
    ones = np.ones(len(targets), np.int32)
    return sparse.csc_array((ones, targets, np.arange(len(targets) + 1)), (size, len(targets))).tocsr()


def choose_links(
    sample: np.ndarray, states: np.ndarray, allowed: np.ndarray, most_cells: int, most_links: int
) -> np.ndarray:
    """Every pair that could be an edge, if they fit; else each feature's most correlated. No label is used."""
    linkable = np.flatnonzero(allowed & (states > 1))
    sizes = states[linkable]
    all_cells = (sizes.sum() ** 2 - (sizes**2).sum()) // 2
    if all_cells <= most_cells and len(sizes) * (len(sizes) - 1) // 2 <= most_links:
        return linkable[np.column_stack(np.triu_indices(len(linkable), 1))]
    windows = np.array_split(linkable, -(-len(linkable) // _WINDOW))
    ranked = [window[_partners(sample[:, window], states[window])] for window in windows]
    links = np.sort(np.concatenate(ranked, axis=1).reshape(-1, 2), axis=1)  # all best partners come first
    _, firsts = np.unique(links[:, 0] * len(states) + links[:, 1], return_index=True)
    links = links[np.sort(firsts)][:most_links]
    links = links[np.cumsum(states[links].prod(axis=1)) <= most_cells]
    return links[np.lexsort(links.T[::-1])]


def _partners(codes: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Ranks × features × 2: each feature beside the one whose states correlate best with its own, and so on."""
    known = codes < states
    centred = np.where(known, codes - (codes * known).sum(axis=0) / np.maximum(1, known.sum(axis=0)), 0)
    unit = (centred / np.maximum(1e-9, np.linalg.norm(centred, axis=0))).astype(np.float32)
    strength = np.abs(unit.T @ unit)
    features, ranks = np.arange(len(states)), []
    strength[features, features] = -1
    for _ in range(min(_PARTNERS, len(states) - 1)):
        best = strength.argmax(axis=1)
        strength[features, best] = -1
        ranks.append(np.column_stack([features, best]))
    return np.array(ranks)


def add_counts(
    counts: np.ndarray, pairs: Pairs, codes: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> None:
    """Count a block. A row counts for a pair only if it has both values."""
    slots = (folds * counts.shape[2] + labels).astype(np.uint32)
    layout = tuple(map(read_only, (pairs.first, pairs.second, pairs.states, pairs.starts)))
    _count(read_only(codes.T), slots, layout, counts.reshape(len(counts), -1))


@kernel
def _count(
    columns: np.ndarray,
    slots: np.ndarray,
    layout: tuple[np.ndarray, ...],
    counts: np.ndarray,
) -> None:
    firsts, seconds, states, starts = layout
    for pair in range(len(firsts)):
        first, second, start = firsts[pair], seconds[pair], starts[pair]
        first_states, second_states = states[first], states[second]
        for row in range(len(slots)):
            outer, inner = columns[first, row] * (first != NOTHING), columns[second, row]
            if outer < first_states and inner < second_states:
                counts[np.uint64(start + outer * second_states + inner), slots[row]] += 1


def coarsen(pairs: Pairs, counts: np.ndarray, coarsening: Coarsening) -> tuple[Pairs, np.ndarray]:
    """The counts that coarser bins would have given."""
    coarse = Pairs(pairs.first, pairs.second, coarsening.bins.states)
    if coarse.n_cells == pairs.n_cells:
        return coarse, counts
    pair, first, second = pairs.cells
    first = coarsening.targets[
        coarsening.starts[pairs.first[pair]] + first
    ]  # state 0 stays 0, for nothing too
    second = coarsening.targets[coarsening.starts[pairs.second[pair]] + second]
    merge = summing(coarse.starts[pair] + first * coarse.second_states[pair] + second, coarse.n_cells)
    return coarse, (merge @ counts.reshape(len(counts), -1)).reshape(-1, *counts.shape[1:])
