import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import Ridge

from distclass.kernels.ordinal import fit_link, log_shares
from distclass.members.ordinal import Ordinal
from tests.members.harness import predict, train, training_set


def graded(rows, width, seed=0):
    random = np.random.default_rng(seed)
    latent = random.normal(size=rows)
    X = 5 + np.outer(latent, random.normal(size=width)) / width**0.5 + random.normal(size=(rows, width)) / 2
    return X, np.digitize(latent, [-0.7, 0.2, 1.1])


def cumulative_logit(link, scores):
    return np.diff(expit(np.r_[-np.inf, link[1:], np.inf] - link[0] * scores[:, None]), axis=1)


def test_the_link_minimises_the_weighted_log_loss():
    (X, y), weights = graded(150, 1), np.array([1, 0.5, 2, 3])
    scores = X[:, 0] * np.sign(np.corrcoef(X[:, 0], y)[0, 1])
    scores -= scores.mean()

    def loss(link):
        own = cumulative_logit(link, scores)[np.arange(150), y]
        return 0.01 * link[0] ** 2 - weights[y] @ np.log(own.clip(1e-300))

    found = fit_link(scores, y, weights)
    np.testing.assert_allclose(found, minimize(loss, [1, -1, 0, 1], method="SLSQP", tol=1e-12).x, atol=1e-4)
    np.testing.assert_allclose(np.exp(log_shares(found, scores)), cumulative_logit(found, scores))
    assert fit_link(-scores, y, weights)[0] == 0


@pytest.mark.parametrize(("width", "dtype"), [(5, np.float64), (400, np.float32)])
def test_it_is_scikit_learns_ridge_in_the_folds_and_on_all_rows(width, dtype):
    (X, y), weights = graded(120, width), np.array([1, 0.5, 2, 3])
    data = training_set(X[:90].astype(dtype), y[:90], folds=3, class_weights=weights)
    tuned, fitted = train(Ordinal(), data)

    def expected(learnt, asked):
        ridge = Ridge(tuned.params["alpha"] * data.spread)
        ridge.fit(X[learnt], y[learnt] - np.average(y[:90], weights=weights[y[:90]]), weights[y[learnt]])
        return cumulative_logit(fitted.arrays["link"], ridge.predict(X[asked]))

    held, rest = np.flatnonzero(data.folds == 1), np.flatnonzero(data.folds != 1)
    np.testing.assert_allclose(tuned.memberships[held], expected(rest, held), atol=2e-3)
    found = predict(Ordinal, fitted, X[90:].astype(dtype)).memberships
    np.testing.assert_allclose(found, expected(slice(90), slice(90, None)), atol=2e-3)
    assert min(tuned.grid, key=lambda entry: entry["cv_log_loss"])["params"] == tuned.params


def test_constant_columns_give_the_prior_even_far_away():
    _, fitted = train(
        Ordinal(), training_set(np.ones((40, 2)), np.arange(40) % 4 // 2 * (np.arange(40) % 2 + 1), folds=2)
    )
    found = predict(Ordinal, fitted, np.array([[1.0, 1.0], [1e30, -1e30]])).memberships
    np.testing.assert_allclose(found, [[0.5, 0.25, 0.25]] * 2, atol=1e-4)
    assert predict(Ordinal, fitted, np.empty((0, 2))).memberships.shape == (0, 3)
