"""scikit-learn classifiers as members, and groups under a search."""

import pickle

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import distclass
from distclass.estimators import CombinedBayesClassifier
from tests.samples import blobs, cases, read


@pytest.mark.parametrize("rule", ["none", "balanced"])
def test_its_memberships_are_those_of_the_classifier_on_the_dense_rows(rule, client, tmp_path):
    (X, y), (queries, truth) = blobs(150, spread=0.7), blobs(30, seed=1, spread=0.7)
    y = np.where(np.arange(150) < 40, 0, y)
    forest = RandomForestClassifier(5, random_state=3)
    how = {"y": y, "test": queries, "test_y": truth, "settings": {"class_weight": rule}, "client": client}
    members = ["nb", forest, RandomForestClassifier(2)]
    result = distclass.evaluate(X, tmp_path / "report", members=members, memberships=True, **how)
    assert list(result["members"]) == ["nb", "randomforestclassifier", "randomforestclassifier_2"]
    assert not hasattr(forest, "classes_")
    scaler = StandardScaler().fit(X)
    expected = clone(forest).fit(scaler.transform(X), y).predict_proba(scaler.transform(queries))
    expected /= np.bincount(y) if rule == "balanced" else 1
    found = read(tmp_path / "report" / "predictions").filter(like="randomforestclassifier_p_")
    np.testing.assert_allclose(found, expected / expected.sum(axis=1, keepdims=True))


def test_it_takes_text_and_gaps_is_seeded_and_cannot_be_stored(client, tmp_path):
    table = cases()
    X, y = table.drop(columns=["label", "id"]), table["label"]
    model = CombinedBayesClassifier(["knn", RandomForestClassifier(4)], cv=2).fit(X, y)
    assert model.score(X, y) > 0.8
    for same in (clone(model).fit(X, y), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(same.predict_proba(X), model.predict_proba(X))
    with pytest.raises(distclass.InputError, match=r"'randomforestclassifier' cannot be stored.*pickle"):
        model.save(tmp_path / "model")
    with pytest.raises(distclass.InputError, match="cannot be stored"):
        distclass.train(table, tmp_path / "model", members=RandomForestClassifier(), client=client)
    assert not list(tmp_path.iterdir())


def test_a_classifier_that_learns_by_heart_gets_no_credit_for_a_groups_copies():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(60), 3)
    X, y = random.normal(size=(60, 4))[groups], random.integers(0, 2, 60)[groups]
    model = CombinedBayesClassifier(RandomForestClassifier(5), cv=3)
    assert model.fit(X, y).members_["randomforestclassifier"]["cv_accuracy"] < 0.65
    X = X + random.normal(scale=1e-3, size=X.shape)  # now only the groups tell
    assert model.fit(X, y).members_["randomforestclassifier"]["cv_accuracy"] > 0.8
    assert model.fit(X, y, groups=groups).members_["randomforestclassifier"]["cv_accuracy"] < 0.65


@pytest.mark.filterwarnings("ignore")
def test_a_class_that_a_fold_lacks():
    X, y = blobs(60, classes=2)
    model = CombinedBayesClassifier(LinearDiscriminantAnalysis()).fit(X, np.r_[-1, y[1:]])
    assert model.predict_proba(X).shape == (60, 3) and model.score(X[1:], y[1:]) > 0.8


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (LinearSVC(), "no predict_proba"),
        (Ridge(), "should be a name, or a scikit-learn classifier"),
        (RandomForestClassifier, "such as RandomForestClassifier"),
        (("forest", RandomForestClassifier()), "should be a name"),
        (RandomForestClassifier(class_weight={1: 50}), "weights classes by name"),
        (MultinomialNB(), r"MultinomialNB\(\) could not be fitted: Negative"),
    ],
)
def test_what_cannot_be_a_member_is_named(member, message):
    with pytest.raises(distclass.InputError, match=message):
        CombinedBayesClassifier(["nb", member]).fit(*blobs())


@pytest.mark.parametrize("is_routed", [False, True])
def test_groups_reach_the_inner_folds_of_a_search_only_by_routing(is_routed):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(60), 3)
    X, y = random.normal(size=(60, 4))[groups], random.integers(0, 2, 60)[groups]
    X = X + random.normal(scale=1e-3, size=X.shape)
    model = CombinedBayesClassifier("knn", settings={"knn.k": 1})
    with sklearn.config_context(enable_metadata_routing=is_routed):
        model = model.set_fit_request(groups=True) if is_routed else model
        search = GridSearchCV(model, {"cv": [3]}, cv=GroupKFold(2)).fit(X, y, groups=groups)
    assert (search.best_estimator_.members_["knn"]["cv_accuracy"] < 0.7) == is_routed
