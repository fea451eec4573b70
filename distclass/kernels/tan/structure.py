"""From counts to a network: the edges of most information given the class, and their smoothed tables."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from distclass.kernels.jit import starts_of
from distclass.kernels.tan.bins import Bins
from distclass.kernels.tan.network import Network
from distclass.kernels.tan.pairs import NOTHING, Pairs

_DECIMALS = 10  # informations that agree this far are tied, whatever the order of their sums


class Families(NamedTuple):
    """A structure with its counts: all that a network needs, but for the smoothing."""

    parent: np.ndarray
    prior: np.ndarray
    own: np.ndarray  # the states of each feature × classes
    joint: np.ndarray  # the cells of each feature with its parent × classes


def learn_families(
    pairs: Pairs, counts: np.ndarray, class_rows: np.ndarray, class_weights: np.ndarray
) -> Families:
    """`counts` is cells × classes. A class with no row is given half of one, so that it stays possible."""
    mass = np.maximum(class_rows, 0.5) * class_weights
    width = len(pairs.states)
    parent = spanning_forest(
        pairs.first[width:],
        pairs.second[width:],
        information(pairs, counts, class_weights / mass.sum())[width:],
        width,
    )
    return Families(
        parent, mass / mass.sum(), counts[: pairs.states.sum()].copy(), counts[_family_cells(pairs, parent)]
    )


def information(pairs: Pairs, counts: np.ndarray, row_shares: np.ndarray) -> np.ndarray:
    """I(first; second | class) in nats. `row_shares` is, for each class, the probability of one of its rows.

    Rows that lack either value add nothing, so a pair that is seldom seen whole cannot look strong.
    """

    def summed(table: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return np.add.reduceat(_n_log_n(table) @ row_shares, starts)

    by_first, first_starts = pairs.by_first @ counts, starts_of(pairs.first_states)
    return (
        summed(counts, pairs.starts)
        + _n_log_n(np.add.reduceat(by_first, first_starts)) @ row_shares
        - summed(by_first, first_starts)
        - summed(pairs.by_second @ counts, starts_of(pairs.second_states))
    )


def _n_log_n(counts: np.ndarray) -> np.ndarray:
    largest = int(counts.max(initial=0))
    if largest > counts.size:
        return counts * np.log(np.maximum(counts, 1))
    every = np.arange(largest + 1)
    return (every * np.log(np.maximum(every, 1))).take(counts)


def spanning_forest(first: np.ndarray, second: np.ndarray, weights: np.ndarray, width: int) -> np.ndarray:
    """Each feature's parent in the maximum spanning forest. The root of a tree is its first feature."""
    weights = weights.round(_DECIMALS)
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights > 0)]
    # One more node, joined to every feature by the costliest edges, makes the forest a single tree.
    ends = np.append(first[order], np.full(width, width)), np.append(second[order], np.arange(width))
    places = np.array(ends, np.int32)  # all that SciPy 1.16's spanning tree takes
    costs = sparse.csr_array((np.arange(1.0, len(order) + width + 1), tuple(places)), (width + 1, width + 1))
    _, parent = csgraph.breadth_first_order(csgraph.minimum_spanning_tree(costs), width, directed=False)
    return np.where(parent[:width] == width, NOTHING, parent[:width]).astype(np.int64)


def _family_cells(pairs: Pairs, parent: np.ndarray) -> np.ndarray:
    """Where each cell of each (parent, feature) table lies among the cells of `pairs`."""
    width = len(parent)
    features = np.arange(width)
    keys = pairs.first * width + pairs.second  # ascending, with the lower feature first
    pair = np.searchsorted(keys, np.minimum(parent, features) * width + np.maximum(parent, features))
    child, above, state = Pairs(parent, features, pairs.states).cells
    as_counted = parent[child] < child
    first, second = np.where(as_counted, above, state), np.where(as_counted, state, above)
    return pairs.starts[pair[child]] + first * pairs.second_states[pair[child]] + second


def smoothed_networks(bins: Bins, families: Families, smoothings: list[float]) -> list[Network]:
    """A network for each smoothing: so many imagined rows draw P(x | parent, class) towards P(x | class)."""
    states, own, joint = bins.states, families.own, families.joint
    class_totals = np.repeat(np.add.reduceat(own, starts_of(states)), states, axis=0)
    alone = (own + 1 / np.repeat(states, states)[:, None]) / (class_totals + 1)
    layout = Pairs(families.parent, np.arange(len(states)), states)
    child, _, state = layout.cells
    fallback = alone[starts_of(states)[child] + state]
    linked = families.parent[child, None] != NOTHING
    joint = joint * linked  # a root's table is its fallback
    totals = layout.by_first.T @ (layout.by_first @ joint)
    tables = (np.log((joint + rows * fallback) / (totals + rows)) for rows in smoothings)
    return [Network(*bins, families.parent, np.log(families.prior), table) for table in tables]
