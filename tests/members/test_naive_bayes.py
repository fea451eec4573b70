import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import CategoricalNB, GaussianNB

from distclass.members.naive_bayes import NaiveBayes
from tests.members.harness import predict, train, training_set
from tests.samples import blobs


def memberships(X, y, queries, **how):
    return predict(NaiveBayes, train(NaiveBayes(), training_set(X, y, **how))[1], queries).memberships


def test_matches_gaussian_nb_in_the_fit_and_in_every_fold():
    X, y = blobs(140_000, 3)  # several logical blocks
    data = training_set(X[:-7], y[:-7])
    assert len(data.blocks) > 1
    tuned, fitted = train(NaiveBayes(), data)
    expected = GaussianNB().fit(X[:-7], y[:-7]).predict_proba(X[-500:])
    np.testing.assert_allclose(predict(NaiveBayes, fitted, X[-500:]).memberships, expected, atol=1e-7)
    held_out = cross_val_predict(
        GaussianNB(), X[:-7], y[:-7], cv=PredefinedSplit(data.folds), method="predict_proba"
    )
    np.testing.assert_allclose(tuned.memberships, held_out, atol=1e-7)


def test_mixed_columns_match_the_product_of_both_oracles():
    numbers, y = blobs(200, 2)
    codes = (np.random.default_rng(0).integers(0, 3, (200, 2)) + y[:, None]) % [3, 5]
    X = np.hstack([codes, numbers])
    categorical = CategoricalNB(min_categories=[3, 5]).fit(codes, y)
    np.testing.assert_allclose(
        memberships(X[:, :2], y, X[:, :2], levels=[3, 5]), categorical.predict_proba(codes)
    )
    joint = categorical.predict_joint_log_proba(codes) + GaussianNB().fit(numbers, y).predict_joint_log_proba(
        numbers
    )
    expected = softmax(joint - categorical.class_log_prior_, axis=1)
    np.testing.assert_allclose(memberships(X, y, X, levels=[3, 5, 0, 0]), expected, atol=1e-7)


def test_missing_values_are_left_out_worked_by_hand():
    X = np.array([[0, 0], [2, 0], [np.nan, 1], [4, 1], [8, np.nan]])
    y = [
        0,
        0,
        0,
        1,
        1,
    ]  # class 0: mean 1, deviation 1, category 0 in 2 of 3; class 1: mean 6, deviation 2, in 0 of 1
    found = memberships(X, y, np.array([[3, 0], [np.nan, 0], [np.nan, np.nan]]), levels=[0, 2], folds=2)
    prior, category = np.array([3 / 5, 2 / 5]), np.array([3 / 5, 1 / 3])
    expected = np.array([prior * category * norm.pdf(3, [1, 6], [1, 2]), prior * category, prior])
    np.testing.assert_allclose(found, expected / expected.sum(axis=1, keepdims=True), rtol=1e-6)


def test_class_weights_set_the_prior():
    X, y = blobs(90)
    y[:30] = 0
    expected = GaussianNB(priors=[1 / 3] * 3).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(memberships(X, y, X, class_weights=1 / np.bincount(y)), expected, atol=1e-7)


def test_one_wide_feature_does_not_smooth_the_others_away():
    X, y = blobs(90)
    np.testing.assert_allclose(
        memberships(X * [1e12, 1, 1e-9, 1], y, X * [1e12, 1, 1e-9, 1]), memberships(X, y, X), atol=1e-9
    )


@pytest.mark.parametrize("query", [0.0, 7.0, 1e90, np.nan])
def test_degenerate_columns_and_classes_give_probabilities(query):
    X, y = blobs(31)
    y[-1] = 3  # a class of one row
    X[:, 0], X[:, 1], X[y == 0, 2] = 7.0, np.nan, np.nan
    found = memberships(X, y, np.vstack([X, np.full(4, query)]))
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found.sum(axis=1), 1)
