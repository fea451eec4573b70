from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

from distclass.kernels.svm.decide import Support, decision_sums, vote
from distclass.kernels.svm.dual import GramRows, WholeGram
from distclass.kernels.svm.functions import Kernel, Points, product_dtype
from distclass.kernels.svm.probability import couple, fit_sigmoids
from tests.samples import blobs


def whole(kernel, X):
    points = Points.of(X, np.float64)
    return WholeGram(kernel, points.mutual_distances(), points.raw_squares)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [  # x = (1, 2), y = (3, 1): x·y = 5, ‖x − y‖² = 5
        (Kernel("poly", 0.5, 3, 1), 3.5**3),
        (Kernel("rbf", 0.2), np.exp(-1)),
        (Kernel("sigmoid", 0.1, 0, -0.25), np.tanh(0.25)),
        (Kernel("linear"), 5 - (5 + 10) / 2),  # x·y, less half of each squared length
    ],
)
def test_kernel_formulas(kernel, expected):
    points = Points.of(np.array([[1.0, 2], [3, 1]]), np.float64)
    assert kernel.between(points[:1], points[1:])[0, 0] == pytest.approx(expected, rel=1e-6)


def test_two_points_worked_by_hand():
    # The margin between 0 and 2 gives w = 1, so α = 1/2 where C allows it, and α = C where it does not.
    X, signs = np.array([[2.0], [0.0]]), np.array([1.0, -1.0])
    tight, loose = whole(Kernel("linear"), X).along(signs, np.ones((1, 2)), [0.1, 10], warm=True)
    np.testing.assert_allclose(tight.beta, [[0.1, -0.1]])
    np.testing.assert_allclose(loose.beta, [[0.5, -0.5]])


@pytest.mark.parametrize("cache_rows", [None, 600, 10_000])
def test_a_warm_path_reaches_libsvms_optimum_at_every_cost(cache_rows):
    X, y = blobs(1500, 5, 2, spread=0.6)
    signs, kernel, costs = 2.0 * y - 1, Kernel("rbf", 0.3), [0.1, 1, 30]
    held_out = np.arange(len(y)) % 5 == 0
    solver = (
        whole(kernel, X)
        if cache_rows is None
        else GramRows(kernel, Points.of(X, float), cache_rows * 4 * len(X))
    )
    gram = pairwise_kernels(X, metric="rbf", gamma=0.3)
    for cost, found in zip(costs, solver.along(signs, 1.0 * ~held_out[None], costs, warm=True), strict=True):
        [beta], [bias] = found.beta, found.bias
        assert found.converged
        np.testing.assert_allclose(found.decisions[0], gram @ beta + bias, atol=1e-3)
        oracle = SVC(C=cost, gamma=0.3, tol=1e-6).fit(X[~held_out], y[~held_out])
        assert not beta[held_out].any()
        assert abs(beta.sum()) < 1e-9
        np.testing.assert_allclose(gram @ beta + bias, oracle.decision_function(X), atol=0.01)


def test_a_fold_with_one_class_always_answers_that_class():
    signs, weights = np.array([1.0, -1, -1]), np.array([0.0, 1, 1])
    [found] = whole(Kernel("rbf", 1), np.eye(3)).along(signs, weights[None], [1], warm=True)
    assert found.converged
    assert found.bias.tolist() == [-1]


def test_decisions_do_not_depend_on_where_a_block_begins():
    random = np.random.default_rng(0)
    queries, support = (random.normal(size=(rows, 200)).astype(np.float32) for rows in (300, 150))
    machine = (
        Support.of(support, np.arange(150) % 3, np.float32),
        Kernel("rbf", 0.005),
        50 * random.normal(size=(150, 2)),
    )
    pieces = [
        decision_sums(queries[start:stop], *machine, start)
        for start, stop in pairwise([0, 1, 8, 8, 290, 300])
    ]
    np.testing.assert_array_equal(np.vstack(pieces), decision_sums(queries, *machine))


def test_a_steep_kernel_gets_double_precision():
    assert product_dtype(np.float32, 784, 784.0, [Kernel("rbf", 1 / 784)]) == np.float32
    assert product_dtype(np.float32, 784, 1e6, [Kernel("rbf", 1.0)]) == np.float64


def test_vote_ties_go_to_the_first_class():
    cycle, second_wins = [1.0, -1, 1], [-1.0, 1, 1]  # pairs (0,1), (0,2), (1,2)
    assert vote(np.array([cycle, second_wins])[:, :, None].copy(), 3).ravel().tolist() == [0, 1]


def test_sigmoid_meets_platts_targets():
    # With two distinct decision values the sigmoid passes through both targets: 4/5 for 3 rows, 1/4 for 2.
    [(slope, offset)] = fit_sigmoids(
        np.array([[1.0], [1], [1], [-1], [-1]]), np.array([0, 0, 0, 1, 1]), np.ones(2)
    )
    np.testing.assert_allclose(expit([slope + offset, offset - slope]), [4 / 5, 1 / 4], atol=1e-6)


def test_sigmoid_never_reverses_the_machine():
    [(slope, _)] = fit_sigmoids(np.array([[-1.0], [-2], [1], [2]]), np.array([0, 0, 1, 1]), np.ones(2))
    assert slope == 0


def test_coupling_recovers_consistent_probabilities():
    p = np.array([0.5, 0.3, 0.2])
    logits = np.log([[p[0] / p[1], p[0] / p[2], p[1] / p[2]]])
    np.testing.assert_allclose(couple(logits, np.tile([1.0, 0], (3, 1)), 3), [p])


def test_coupling_minimises_its_objective_when_pairs_disagree():
    logits = np.array([[2.0, -1.0, 0.5]])
    r = dict(zip([(0, 1), (0, 2), (1, 2)], expit(logits[0]), strict=True))
    best = minimize(
        lambda p: sum(((1 - win) * p[i] - win * p[j]) ** 2 for (i, j), win in r.items()),
        np.full(3, 1 / 3),
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
        tol=1e-14,
    )
    np.testing.assert_allclose(couple(logits, np.tile([1.0, 0], (3, 1)), 3)[0], best.x, atol=1e-6)
