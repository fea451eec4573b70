import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from distclass import estimators
from distclass.estimators import (
    BayesNetClassifier,
    C45Classifier,
    CombinedBayesClassifier,
    KNNClassifier,
    LogisticClassifier,
    NaiveBayesClassifier,
    SVMClassifier,
)
from tests.estimators.samples import ESTIMATORS, kind, numbers

X, y, QUERIES = numbers()
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=kind)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [*(getattr(estimators, name)() for name in estimators.__all__), SVMClassifier(probability=True)],
    ids=repr,
)
def test_passes_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    check_dataframe_column_names_consistency(kind(estimator), estimator)


@every_estimator
def test_owns_what_it_learnt(estimator):
    rows, labels = X.copy(), y.copy()
    fitted = clone(estimator).fit(rows, labels)
    before = fitted.predict_proba(QUERIES)
    rows[:], labels[:] = 0, 0
    assert_array_equal(fitted.predict_proba(QUERIES), before)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(QUERIES), before)
    assert_array_equal(fitted.predict(QUERIES), before.argmax(axis=1))
    assert fitted.predict_proba(QUERIES[:0]).shape == (0, 3)


@every_estimator
def test_takes_nan_only_where_the_member_does_and_never_infinity(estimator):
    holed, infinite = X.copy(), X.copy()
    holed[::7, 2], infinite[5, 3] = np.nan, np.inf
    fitted = clone(estimator).fit(X, y)
    if get_tags(estimator).input_tags.allow_nan:
        assert np.allclose(clone(estimator).fit(holed, y).predict_proba(holed).sum(axis=1), 1)
    else:
        with pytest.raises(ValueError, match="NaN"):
            fitted.predict(holed)
    with pytest.raises(ValueError, match=r"infinity.*column 3"):
        fitted.predict(infinite)
    with pytest.raises(ValueError, match=r"infinity.*column 3"):
        fitted.fit(infinite, y)
    with pytest.raises(NotFittedError):
        fitted.predict(X)


@pytest.mark.parametrize(
    ("estimator", "name", "values"),
    [
        (KNNClassifier(), "n_neighbors", [90, 3]),
        (SVMClassifier(), "gamma", [1e3, "scale"]),
        (NaiveBayesClassifier(), "var_smoothing", [1e9, 1e-9]),
        (BayesNetClassifier(), "smoothing", [1e9, 4]),
        (C45Classifier(2), "min_samples_leaf", [60, 2]),
        (CombinedBayesClassifier(["knn"], cv=2), "settings", [{"knn.k": 45}, {"knn.k": 5}]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_grid_search_over_a_pipeline_finds_the_sensible_value(estimator, name, values):
    key = f"{kind(estimator).lower()}__{name}"
    search = GridSearchCV(
        make_pipeline(StandardScaler(), estimator), {key: values}, cv=3, error_score="raise"
    )
    assert search.fit(X, y).best_params_ == {key: values[1]}


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (KNNClassifier(0), "n_neighbors"),
        (KNNClassifier([1, 3]), "n_neighbors"),
        (KNNClassifier(metric="chebyshev"), "metric"),
        (KNNClassifier(weights="near"), "weights"),
        (SVMClassifier(C=-1), "C"),
        (SVMClassifier(C=None), "C"),
        (SVMClassifier(gamma="large"), "gamma"),
        (SVMClassifier(probability="no"), "probability"),
        (SVMClassifier(class_weight={0: 0}), "class_weight"),
        (LogisticClassifier(C=0), "C"),
        (LogisticClassifier(penalty="l2"), "penalty"),
        (NaiveBayesClassifier(var_smoothing=np.nan), "var_smoothing"),
        (NaiveBayesClassifier(categorical_features=[6]), "categorical_features"),
        (NaiveBayesClassifier(categorical_features=["age"]), "categorical_features"),
        (BayesNetClassifier(n_bins=1), "n_bins"),
        (C45Classifier(2.5), "n_estimators"),
        (C45Classifier(confidence=0.9), "confidence"),
        (CombinedBayesClassifier(cv=1), "cv"),
        (CombinedBayesClassifier(5), "members"),
        (CombinedBayesClassifier(settings="svm.C=1"), "settings"),
        (CombinedBayesClassifier(class_weight="even"), "class_weight"),
        (CombinedBayesClassifier(random_state=-1), "random_state"),
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(estimator, name):
    with pytest.raises(ValueError, match=f"^{name} cannot be"):
        estimator.fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, y[1:]), "y has 149"),
        ((X, y, y[1:]), "groups has 149"),
        ((X, 0 * y), "one class"),
        ((X, np.array(["a", None, "b"] * 50)), "missing label"),
        ((X, np.array(["a", 1, "b"] * 50, object)), "Unknown label type"),
        ((X[:0], y[:0]), "nothing to learn"),
    ],
)
def test_bad_training_data_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        NaiveBayesClassifier().fit(*arguments)


def test_integer_labels_may_be_objects():
    assert_array_equal(KNNClassifier(1).fit(X, y.astype(object)).predict(X), y)
