"""Each formula of C4.5 and AdaBoost.M1 against a case worked out here."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from distclass.kernels.c45.boosting import Learner, boost, vote_of
from distclass.kernels.c45.gain import NO_SPLIT, min_split, x_log_x
from distclass.kernels.c45.printing import first_tree_lines
from distclass.kernels.c45.pruning import estimated_errors
from distclass.kernels.c45.ranks import rank_table
from distclass.kernels.c45.scoring import tree_answers, vote_shares
from distclass.kernels.c45.splits import GAIN, RATIO, Workspace, best_column, order_by_class, rate_columns

NAN = np.nan
OUTLOOK = [0, 0, 1, 2, 2, 2, 1, 0, 0, 2, 0, 1, 1, 2]  # Quinlan's weather: sunny, overcast, rain
PLAY = [1, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 1]


def entropy(*weights):
    return -sum(w / sum(weights) * math.log2(w / sum(weights)) for w in weights if w > 0)


def learner_of(columns, y, levels=None, rows=None, min_leaf=2):
    X, y = np.array(columns, float).T, np.array(y)
    table = rank_table([X], np.array(levels or [0] * len(columns)))
    return Learner(
        table, y, y.max() + 1, np.arange(len(y)) if rows is None else np.array(rows), 0.25, min_leaf
    )


def merits(columns, y, levels=None, weights=None):
    learner = learner_of(columns, y, levels)
    weights = np.ones(len(y)) if weights is None else weights
    space = Workspace.sized(learner.table, len(y), learner.n_classes)
    present = order_by_class(learner.rows, weights, learner.labels, np.bincount(y, weights), space)
    rate_columns(learner.table, len(y), present, weights.sum(), 2.0, space)
    return space.merits[:, [GAIN, RATIO]]


def tree_of(learner):
    return learner.with_values(learner.tree(np.ones(len(learner.rows))))


def lines(tree):
    return first_tree_lines(tree, "xyz", ["abc"] * 3, "PQR")


def test_the_vectorised_logarithm_agrees_with_libm():
    for x in [*np.geomspace(1e-9, 1e9, 500), 1.0, math.sqrt(2)]:
        assert abs(x_log_x(x) / x - math.log2(x)) < 1e-12
    assert x_log_x(0.0) == 0


def test_gain_ratio_of_a_categorical_feature():
    gain = entropy(9, 5) - (5 * entropy(2, 3) + 4 * entropy(4, 0) + 5 * entropy(3, 2)) / 14
    assert merits([OUTLOOK], PLAY, [3])[0] == pytest.approx([gain, gain / entropy(5, 4, 5)])


def test_a_missing_value_scales_the_gain_and_counts_as_a_branch():
    outlook = [NAN if row == 11 else value for row, value in enumerate(OUTLOOK)]
    gain = 13 / 14 * (entropy(8, 5) - (5 * entropy(2, 3) + 5 * entropy(3, 2)) / 13)
    assert merits([outlook], PLAY, [3])[0] == pytest.approx([gain, gain / entropy(5, 3, 5, 1)])


def test_a_threshold_pays_for_being_chosen_among_the_allowed():
    gain = entropy(3, 5) - math.log2(5) / 8  # five cuts leave two rows on each side
    assert merits([range(8)], [0] * 3 + [1] * 5)[0] == pytest.approx([gain, gain / entropy(3, 5)])
    assert merits([range(8)], [0, 1] * 4)[0, GAIN] == NO_SPLIT


def test_the_least_weight_beside_a_threshold():
    assert [min_split(known, 2, 2.0) for known in (20.0, 200.0, 2000.0)] == [2, 10, 25]
    assert min_split(2000.0, 2, 40.0) == 40


def plain_threshold_merits(x, y, weights):
    def spread(rows):
        return weights[rows].sum() * entropy(*np.bincount(y[rows], weights[rows]))

    known, total = ~np.isnan(x), weights.sum()
    least = max(2, min(25, 0.1 * weights[known].sum() / (y.max() + 1)))
    sides = [(x <= cut, x > cut) for cut in np.unique(x[known])]
    sides = [pair for pair in sides if min(weights[side].sum() for side in pair) >= least]
    left, right = min(sides, key=lambda pair: spread(pair[0]) + spread(pair[1]))
    gain = (spread(known) - spread(left) - spread(right) - math.log2(len(sides))) / total
    return gain, gain / entropy(*(weights[rows].sum() for rows in (left, right, ~known)))


@pytest.mark.parametrize("rows", [12, 40, 600])
def test_histograms_and_sorts_give_the_plain_formula(rows):
    rng = np.random.default_rng(rows)
    y, weights = np.arange(rows) % 5, rng.uniform(0.5, 1.5, rows)
    columns = [np.round((y + rng.normal(0, 0.3, rows)) * fineness) for fineness in [1, 1e6, 20, *[2] * 40]]
    for column in columns[::2]:
        column[rng.integers(rows, size=rows // 10)] = NAN
    expected = np.array([plain_threshold_merits(column, y, weights) for column in columns])
    np.testing.assert_allclose(merits(columns, y, weights=weights), expected, atol=1e-9)


def test_the_best_ratio_wins_only_with_at_least_average_gain():
    rated = np.array([[0.1, 0.9, 0, 0], [0.5, 0.3, 0, 0], [0.4, 0.4, 0, 0], [NO_SPLIT, 0, 0, 0]])
    assert best_column(rated, np.ones(4, bool)) == 2
    assert best_column(rated, np.array([True, False, False, True])) == 0


def test_a_threshold_is_a_value_of_a_training_row():
    x, y = [1, 2, 3, 7, 8, 9, 4], [0, 0, 0, 1, 1, 1, 0]
    assert lines(tree_of(learner_of([x], y, rows=range(6)))) == ["x <= 3: P (3.0)", "x > 3: Q (3.0)"]


def test_a_threshold_moves_up_to_a_value_from_another_branch():
    x = [0] * 6 + [1] * 12
    z = [1, 2, 3, 7, 8, 9] + [4, 6] * 6
    tree = tree_of(learner_of([x, z], [0, 0, 0, 1, 1, 1] + [2] * 12))
    assert lines(tree)[1:3] == ["|   y <= 4: P (3.0)", "|   y > 4: Q (3.0)"]


def test_a_row_without_the_value_goes_down_every_branch():
    tree = tree_of(learner_of([[0] * 6 + [1] * 3 + [NAN]], [0] * 6 + [1] * 4, [3]))
    assert lines(tree) == ["x = a: P (6.67/0.67)", "x = b: Q (3.33)", "x = c: P (0.0)"]


def test_scoring_blends_the_leaves_that_a_row_may_reach():
    # Without x, and with y = b: branch a (8 of 14 rows) says R, and branch b says Q. With y = a, P for R.
    x, z = [0] * 8 + [1] * 6, [0] * 5 + [1] * 3 + [0] * 3 + [1] * 3
    tree = tree_of(learner_of([x, z], [0] * 5 + [2] * 3 + [1] * 6, [2, 2]))
    rows = np.array([[NAN, 1], [NAN, 0], [0, NAN], [NAN, NAN], [7, 1]])
    assert tree_answers(tree, rows).tolist() == [[2, 0, 0, 1, 2]]


def test_estimated_errors_are_the_upper_confidence_limit():
    z = NormalDist().inv_cdf(0.75)
    assert estimated_errors(6.0, 0.0, 0.25, z) == pytest.approx(6 * 0.206, abs=0.005)  # as in Quinlan's book
    limit = estimated_errors(16.0, 1.0, 0.25, z) / 16
    assert (limit - 1.5 / 16) / math.sqrt(limit * (1 - limit) / 16) == pytest.approx(z)
    halfway = (16 * (1 - 0.25 ** (1 / 16)) + 16 * limit) / 2
    assert estimated_errors(16.0, 0.5, 0.25, z) == pytest.approx(halfway)


def test_a_split_that_saves_one_error_of_sixteen_is_pruned():
    # As a leaf: 2.48 estimated errors. As a tree: 1.24 + 1.28 + 0.75.
    learner = learner_of([[0] * 6 + [1] * 9 + [2]], [0] * 15 + [1], [3], min_leaf=1)
    assert lines(tree_of(learner)) == [": P (16.0/1.0)"]


def test_boosting_gives_the_mistakes_half_of_the_weight():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(3, 200))
    y = (columns.sum(axis=0) + rng.normal(size=200) > 0).astype(int)
    first, second = boost(learner_of(columns, y), np.ones(2), 2)
    wrong = first.answers != y
    assert first.tree.vote == pytest.approx(math.log((1 - wrong.mean()) / wrong.mean()))
    error = np.where(wrong, 0.5 / wrong.sum(), 0.5 / (~wrong).sum())[second.answers != y].sum()
    assert second.tree.vote == pytest.approx(math.log((1 - error) / error))


def test_a_flawless_tree_has_a_capped_vote_and_is_the_last():
    (only,) = boost(learner_of([range(10)], [0] * 5 + [1] * 5), np.ones(2), 9)
    assert only.tree.vote == vote_of(0.0, 10) == pytest.approx(math.log(20))


@pytest.mark.parametrize(("y", "vote"), [([0, 1, 2] * 3, 1.0), ([0, 0, 1] * 3, math.log(2))])
def test_boosting_stops_at_half_wrong_but_keeps_the_first_tree(y, vote):
    (only,) = boost(learner_of([[1] * 9], y), np.ones(3), 9)
    assert only.tree.vote == pytest.approx(vote)


def test_memberships_are_shares_of_the_vote():
    shares = vote_shares(np.array([[0, 2], [1, 2], [0, 1]]), np.array([1.0, 2.0, 5.0]), 3)
    assert shares.tolist() == [[6 / 8, 2 / 8, 0], [0, 5 / 8, 3 / 8]]
