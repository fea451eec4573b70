"""Each formula of the network against a case worked out here."""

import math

import numpy as np
import pytest

from distclass.kernels.tan.bins import Bins, quantile_bins
from distclass.kernels.tan.pairs import Pairs, add_counts, choose_links, coarsen
from distclass.kernels.tan.structure import information, learn_families, smoothed_networks, spanning_forest

NAN = np.nan


def counted(codes, labels, states, links):
    pairs = Pairs.of(np.array(links), np.array(states))
    counts = np.zeros((pairs.n_cells, 1, max(labels) + 1), np.int32)
    add_counts(counts, pairs, np.array(codes, np.uint16), np.array(labels), np.zeros(len(labels), int))
    return pairs, counts


def test_cuts_lie_in_the_gaps_nearest_to_the_quantiles():
    columns = [range(8), [0] + [1] * 7, [5] * 8, [NAN] * 8, [0, 1] * 4]
    bins, _ = quantile_bins(np.array(columns, float).T, np.array([0, 0, 0, 0, 3]), [4])
    assert bins.states.tolist() == [4, 2, 1, 1, 3]
    assert bins.cuts.tolist() == [1.5, 3.5, 5.5, 0.5]
    rows = np.array([[1.5, 9, 9, 9, 2], [np.inf, NAN, NAN, NAN, 3]])
    assert bins.encode(rows).tolist() == [[0, 1, 0, 0, 2], [3, 2, 1, 1, 3]]


def test_fine_counts_give_those_of_every_bin_count():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=200), rng.poisson(1, 200), rng.integers(3, size=200)])
    X[rng.random(X.shape) < 0.1] = NAN
    levels, labels, links = np.array([0, 0, 3]), np.arange(200) % 2, [[0, 1], [0, 2], [1, 2]]
    fine, coarsenings = quantile_bins(X, levels, [3, 4])
    for count, coarsening in zip([3, 4], coarsenings, strict=True):
        alone, _ = quantile_bins(X, levels, [count])
        np.testing.assert_array_equal(coarsening.recode(fine.encode(X)), alone.encode(X))
        _, merged = coarsen(*counted(fine.encode(X), labels, fine.states, links), coarsening)
        np.testing.assert_array_equal(merged, counted(alone.encode(X), labels, alone.states, links)[1])


def test_a_row_counts_only_where_it_has_the_values():
    _, counts = counted([[0, 1], [2, 1], [1, 2]], [0, 0, 0], [2, 2], [[0, 1]])
    assert counts.ravel().tolist() == [1, 1, 0, 2, 0, 1, 0, 0]


def test_conditional_mutual_information():
    # In the first class the features are copies: log 2. In the second they are independent.
    codes = [[0, 0], [1, 1], [0, 0], [0, 1], [1, 0], [1, 1]]
    pairs, counts = counted(codes, [0, 0, 1, 1, 1, 1], [2, 2], [[0, 1]])
    assert information(pairs, counts[:, 0], np.array([1 / 6, 1 / 6]))[-1] == pytest.approx(math.log(2) / 3)
    assert information(pairs, counts[:, 0], np.array([1 / 4, 1 / 8]))[-1] == pytest.approx(math.log(2) / 2)


def test_the_forest_has_the_heaviest_edges_that_close_no_cycle():
    first, second = np.array([0, 0, 1, 3, 2]), np.array([1, 2, 2, 4, 3])
    assert spanning_forest(first, second, np.array([1.0, 3, 2, 1, 0]), 6).tolist() == [-1, 2, 0, -1, 3, -1]


def test_a_table_is_drawn_towards_the_features_own():
    pairs, counts = counted([[0, 0], [0, 0], [0, 0], [1, 1]], [0] * 4, [2, 2], [[0, 1]])
    families = learn_families(pairs, counts[:, 0], np.array([4]), np.ones(1))
    (network,) = smoothed_networks(Bins(pairs.states, np.ones(2, bool), np.empty(0)), families, [2.0])
    own = [3.5 / 5, 1.5 / 5]
    given = [(3 + 2 * own[0]) / 5, 2 * own[1] / 5, 2 * own[0] / 3, (1 + 2 * own[1]) / 3]
    assert np.exp(network.log_table[:, 0]) == pytest.approx(own + given)


@pytest.mark.parametrize(("most_cells", "most_links"), [(20 * 16, 10**6), (10**6, 20)])
def test_where_not_all_pairs_fit_the_most_correlated_are_kept(most_cells, most_links):
    half = np.random.default_rng(0).integers(4, size=(100, 20))
    codes = np.hstack([half, 3 - half]).astype(np.uint16)
    links = choose_links(codes, np.full(40, 4), np.ones(40, bool), most_cells, most_links)
    assert links.tolist() == [[feature, feature + 20] for feature in range(20)]
