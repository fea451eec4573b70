"""The single members against scikit-learn's."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from distclass.estimators import (
    BayesNetClassifier,
    C45Classifier,
    KNNClassifier,
    LogisticClassifier,
    NaiveBayesClassifier,
    SVMClassifier,
)
from tests.estimators.samples import frame, numbers

X, y, QUERIES = numbers()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("weights", ["uniform", "distance", "inverse"])
def test_knn_agrees(metric, weights):
    theirs = (lambda distances: 1 / (1 + distances)) if weights == "inverse" else weights
    oracle = KNeighborsClassifier(4, metric=metric, weights=theirs).fit(X, y)
    ours = KNNClassifier(4, metric=metric, weights=weights).fit(X, y)
    assert_allclose(ours.predict_proba(QUERIES), oracle.predict_proba(QUERIES), atol=1e-9)
    for arguments in ((QUERIES,), (QUERIES, 9), ()):
        assert_allclose(ours.kneighbors(*arguments), oracle.kneighbors(*arguments), atol=1e-9)


def test_exact_matches_take_the_whole_vote_and_ties_go_to_the_earlier_row():
    fitted = KNNClassifier(4, weights="distance").fit([[0], [0], [0], [1]], [0, 1, 1, 0])
    assert_allclose(fitted.predict_proba([[0]]), [[1 / 3, 2 / 3]])
    assert fitted.kneighbors(n_neighbors=1, return_distance=False).tolist() == [[1], [0], [0], [0]]
    with pytest.raises(ValueError, match="4 training rows"):
        fitted.kneighbors([[0]], 5)


def test_knn_keeps_the_digits_of_a_wider_query():
    fitted = KNNClassifier(1).fit(np.array([[0], [2]], np.float32), [0, 1])
    assert fitted.predict([[1 + 1e-12]]).tolist() == [1]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"gamma": "auto", "C": 5, "class_weight": "balanced"},
        {"kernel": "linear", "C": 0.1, "class_weight": {1: 3}},
        {"kernel": "poly", "degree": 2, "coef0": 1},
        {"kernel": "sigmoid", "gamma": 0.01},
    ],
    ids=str,
)
def test_svm_agrees(parameters, classes):
    rows, labels, queries = numbers(classes=classes)
    rows, queries = (
        rows + np.arange(6) / 3,
        queries + np.arange(6) / 3,
    )  # "scale" counts the spread of the means
    oracle, ours = (
        SVC(**parameters, tol=1e-6).fit(rows, labels),
        SVMClassifier(**parameters).fit(rows, labels),
    )
    assert_array_equal(ours.predict(queries), oracle.predict(queries))
    assert_allclose(ours.decision_function(queries), oracle.decision_function(queries), atol=5e-3)
    assert len(set(ours.support_) ^ set(oracle.support_)) <= 2
    assert (np.diff(labels[ours.support_]) >= 0).all()


def test_svm_offers_probabilities_only_when_fitted_for_them():
    plain = SVMClassifier().fit(X, y)
    assert not hasattr(plain, "predict_proba")
    assert not hasattr(plain.set_params(probability=True), "predict_proba")
    calibrated = SVMClassifier(probability=True).fit(X, y)
    assert_allclose(calibrated.decision_function(QUERIES), plain.decision_function(QUERIES))
    grid = np.random.default_rng(0).normal(size=(2000, 6))
    assert (calibrated.predict(grid) != plain.predict(grid)).any()
    assert_array_equal(calibrated.predict(grid), calibrated.predict_proba(grid).argmax(axis=1))


def test_svm_calibrates_on_whole_groups():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 4)
    rows, labels = random.normal(size=(40, 8))[groups], random.integers(2, size=40)[groups]
    svm = SVMClassifier(C=100, gamma=1, probability=True)
    assert svm.fit(rows, labels).predict_proba(rows).max(axis=1).mean() > 0.9
    assert svm.fit(rows, labels, groups).predict_proba(rows).max(axis=1).mean() < 0.8


def test_gaussian_naive_bayes_agrees():
    expected = GaussianNB().fit(X, y).predict_proba(QUERIES)
    assert_allclose(NaiveBayesClassifier().fit(X, y).predict_proba(QUERIES), expected, atol=1e-6)


@pytest.mark.parametrize("columns", [[0, 1, 2], [True] * 3])
@pytest.mark.parametrize("wrap", [np.asarray, lambda values: da.from_array(values, (40, 2))])
def test_categorical_naive_bayes_agrees(columns, wrap):
    codes = np.random.default_rng(0).integers(4, size=(150, 3))
    values = wrap(10 * codes - 15)
    ours = NaiveBayesClassifier(alpha=0.5, categorical_features=columns).fit(values, y)
    assert_allclose(ours.predict_proba(values), CategoricalNB(alpha=0.5).fit(codes, y).predict_proba(codes))


@pytest.mark.parametrize("kind", [NaiveBayesClassifier, BayesNetClassifier, C45Classifier])
def test_categories_are_matched_by_value_and_an_unseen_one_is_missing(kind):
    table, labels = frame()
    before = table.copy()
    fitted = kind().fit(table, labels)
    assert_array_equal(fitted.predict(table[::-1].astype({"shape": "category"})), labels[::-1])
    assert_array_equal(*(fitted.predict_proba(table.assign(shape=value)) for value in ("square", None)))
    named = kind(categorical_features=["shape", "margin"]).fit(table.astype({"margin": int}), labels)
    assert_array_equal(named.predict_proba(table), fitted.predict_proba(table))
    assert table.equals(before)


@pytest.mark.parametrize("classes", [2, 4])
def test_logistic_agrees(classes):
    rows, labels, queries = numbers(classes=classes)
    parameters = {"C": 0.3, "class_weight": {1: 3}}
    oracle = LogisticRegression(**parameters, solver="newton-cg", tol=1e-10).fit(rows, labels)
    ours = LogisticClassifier(**parameters).fit(rows, labels)
    assert_allclose(ours.coef_, oracle.coef_, atol=1e-4)
    assert_allclose(ours.predict_proba(queries), oracle.predict_proba(queries), atol=1e-5)
