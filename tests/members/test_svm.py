import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.svm import SVC

from distclass.compute.graph import Graph
from distclass.compute.plan import MB, Budget
from distclass.errors import InputError
from distclass.members.svm import SVM
from distclass.members.svm.exact import decisions
from distclass.members.svm.grid import SVMSettings, paths
from tests.members.harness import compute, predict, train, training_set
from tests.samples import blobs

KERNELS = [
    {"kernel": "linear", "C": 2.0},
    {"kernel": "poly", "C": 1.0, "gamma": 0.2, "degree": 3, "coef0": 1.0},
    {"kernel": "rbf", "C": 8.0, "gamma": 0.25},
    {"kernel": "sigmoid", "C": 1.0, "gamma": 0.02, "coef0": -0.5},
]


def svm(**settings):
    return SVM(SVMSettings(**settings))


def decision_values(fitted, X):
    graph = Graph()
    return compute(graph, decisions(graph, fitted, graph.constant("block", X)))


@pytest.mark.parametrize("weights", [None, (3.0, 1.0, 0.5, 1.0)])
@pytest.mark.parametrize("params", KERNELS, ids=lambda params: params["kernel"])
def test_decisions_and_votes_match_libsvm(params, weights):
    (X, y), (queries, _) = blobs(320, 5, 4, spread=0.9), blobs(300, 5, 4, seed=1, spread=0.9)
    _, fitted = train(svm(**params), training_set(X, y, class_weights=weights))
    class_weight = weights and dict(enumerate(weights))
    oracle = SVC(**params, class_weight=class_weight, decision_function_shape="ovo", tol=1e-6).fit(X, y)
    expected = oracle.decision_function(queries)
    np.testing.assert_allclose(decision_values(fitted, queries), expected, atol=0.02, rtol=2e-3)
    clear = np.abs(expected).min(axis=1) > 0.02
    assert clear.mean() > 0.9
    np.testing.assert_array_equal(predict(SVM, fitted, queries).labels[clear], oracle.predict(queries)[clear])


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e3), (np.float64, 1e8)])
@pytest.mark.parametrize(
    "params", [{"kernel": "linear", "C": 0.01}, {"kernel": "rbf", "C": 4.0, "gamma": 0.005}]
)
def test_an_offset_changes_nothing(params, dtype, offset):
    X, y = blobs(200, 130, 2, spread=0.15)
    X = (X + offset).astype(dtype)
    _, fitted = train(svm(**params), training_set(X[:150], y[:150]))
    exact = X.astype(np.float64) - offset
    expected = SVC(**params, tol=1e-6).fit(exact[:150], y[:150]).decision_function(exact[150:])
    np.testing.assert_allclose(-decision_values(fitted, X[150:])[:, 0], expected, atol=0.01)


@pytest.mark.parametrize("classes", [2, 5])
def test_grid_scores_match_cross_validated_libsvm(classes):
    X, y = blobs(400, 6, classes, spread=0.7)
    data = training_set(X, y)
    tuned, _ = train(svm(kernel=["linear", "rbf"], C=[0.1, 1, 10], gamma=[0.05, 0.5]), data)
    assert len(tuned.grid) == 9
    for entry in tuned.grid:
        expected = (
            cross_val_predict(SVC(**entry["params"]), X, y, cv=PredefinedSplit(data.folds)) == y
        ).mean()
        assert entry["cv_accuracy"] == pytest.approx(expected, abs=1.5 / len(y))


def test_the_sigmoid_is_fitted_on_held_out_rows():
    # This machine separates any training set, so only held-out scores can show that the labels are noise.
    X, y = np.random.default_rng(0).normal(size=(200, 10)), np.arange(200) % 2
    _, fitted = train(svm(C=100, gamma=0.3), training_set(X, y))
    verdict = predict(SVM, fitted, X)
    assert (verdict.labels == y).all()
    assert verdict.memberships.max() < 0.8


def test_a_pair_too_large_for_its_gram_matrix_gives_the_same_machine():
    (X, y), (queries, _) = blobs(2400, 4, 2, spread=0.8), blobs(200, 4, 2, seed=1, spread=0.8)
    data = training_set(X, y, folds=2, budget=Budget(threads=2, task_memory=8 * MB))
    tuned, fitted = train(svm(C=[1, 4], gamma=0.3), data)
    held_out = cross_val_predict(SVC(**tuned.params), X, y, cv=PredefinedSplit(data.folds))
    assert tuned.cv_accuracy == pytest.approx((held_out == y).mean(), abs=1e-3)
    expected = SVC(**tuned.params, tol=1e-6).fit(X, y).decision_function(queries)
    np.testing.assert_allclose(-decision_values(fitted, queries)[:, 0], expected, atol=0.01)


@pytest.mark.parametrize("huge", [100.0, 1e9], ids=["iteration limit", "overflow"])
def test_an_unconverged_setting_ends_is_reported_and_cannot_win(huge):
    X, y = blobs(120, 2, 2, spread=0.5)
    tuned, _ = train(svm(kernel="poly", degree=7, C=1, gamma=[1e-9, huge]), training_set(X, y, folds=2))
    assert [entry["converged"] for entry in tuned.grid] == [True, False]
    assert tuned.params["gamma"] == 1e-9
    assert "unconverged" in tuned.warnings[0]


def test_a_grid_that_only_overflows_is_refused():
    with pytest.raises(InputError, match=r"overflows with poly C=1 gamma=1e\+09"):
        train(svm(kernel="poly", degree=7, C=1, gamma=1e9), training_set(*blobs(30)))


@pytest.mark.parametrize("weights", [None, (2.0, 0.5, 1.0)])
def test_equal_rows_are_merged_and_give_libsvms_machine(weights):
    random = np.random.default_rng(0)
    X = random.integers(0, 3, (600, 3)).astype(float)  # 27 distinct rows, most of them in every class
    y = (X.sum(axis=1) + random.normal(size=600)).astype(int) % 3
    data, params = training_set(X, y, class_weights=weights), {"C": 2.0, "gamma": 0.5}
    tuned, fitted = train(svm(**params), data)
    oracle = SVC(**params, class_weight=weights and dict(enumerate(weights)), decision_function_shape="ovo")
    oracle.set_params(tol=1e-6).fit(X, y)
    np.testing.assert_allclose(decision_values(fitted, X), oracle.decision_function(X), atol=0.01)
    assert fitted.kept.rows <= 81 < len(oracle.support_)
    right = cross_val_predict(oracle, X, y, cv=PredefinedSplit(data.folds)) == y
    assert tuned.cv_accuracy == pytest.approx(np.average(right, weights=data.class_weights[y]), abs=0.01)


def test_a_default_path_ends_where_it_stops_gaining_and_a_given_one_does_not():
    X, y = blobs(500, 4, 2, spread=0.4)
    data = training_set(X, y)
    whole = [params for path in paths(SVMSettings(), data.spread, 500) for params in path.settings]
    tuned, _ = train(svm(), data)
    assert len(tuned.grid) < 0.7 * len(whole)
    given, _ = train(svm(kernel=["linear", "rbf"]), data)
    assert [entry["params"] for entry in given.grid] == whole
    for entry in tuned.grid:
        assert entry["cv_accuracy"] == given.grid[whole.index(entry["params"])]["cv_accuracy"]
    assert given.cv_accuracy == max(entry["cv_accuracy"] for entry in given.grid)


def test_the_default_grid_is_judged_by_the_log_loss_of_libsvms_calibrated_decisions():
    X, y = blobs(300, 4, 2, spread=0.6)
    data = training_set(X, y)
    tuned, _ = train(svm(), data)
    for entry in tuned.grid[::6]:
        how = {"cv": PredefinedSplit(data.folds), "method": "decision_function"}
        values = cross_val_predict(SVC(**entry["params"]), X, y, **how)[:, None]
        targets = np.where(y, 151 / 152, 1 / 152)  # Platt's, as two weighted copies of each row
        twice = np.vstack([values, values]), np.repeat([1, 0], 300)
        weights = np.r_[targets, 1 - targets]
        sigmoid = LogisticRegression(C=1e9, tol=1e-8).fit(*twice, sample_weight=weights)
        expected = log_loss(twice[1], sigmoid.predict_proba(twice[0]), sample_weight=weights)
        assert entry["cv_log_loss"] == pytest.approx(expected, abs=2e-3)
    best = max(entry["cv_accuracy"] for entry in tuned.grid)
    near = [entry for entry in tuned.grid if entry["cv_accuracy"] >= best - (best * (1 - best) / 300) ** 0.5]
    assert tuned.params == min(near, key=lambda entry: entry["cv_log_loss"])["params"]


def test_how_the_default_search_is_cut_changes_nothing():
    X, y = blobs(450, 3, 3, spread=0.4)
    one, many = (train(svm(), training_set(X, y, budget=Budget(threads)))[0] for threads in (1, 64))
    assert one.grid == many.grid


def test_the_default_grid_has_the_linear_kernel_and_follows_the_scale():
    near, far = paths(SVMSettings(), 1.0, 100), paths(SVMSettings(), 1024.0, 100)
    assert {path.kernel.kernel for path in near} == {"linear", "rbf"}
    assert [path.kernel.gamma for path in near] == [1024 * path.kernel.gamma for path in far]


def test_few_rows_add_high_costs_to_the_smooth_kernels():
    assert [max(path.costs) for path in paths(SVMSettings(kernel="rbf"), 1.0, 2000)] == [1024] * 2 + [64] * 5
    assert {max(path.costs) for path in paths(SVMSettings(kernel="rbf"), 1.0, 2001)} == {64}


def test_a_key_that_is_set_is_never_searched_further():
    assert [path.settings for path in paths(SVMSettings(C=2, gamma=0.5), 9.0, 100)] == [
        [{"kernel": "rbf", "C": 2, "gamma": 0.5}]
    ]
    assert {path.costs for path in paths(SVMSettings(C=3), 9.0, 100)} == {(3,)}
    assert {path.kernel.coef0 for path in paths(SVMSettings(kernel="poly"), 9.0, 100)} == {1}
    assert {path.kernel.coef0 for path in paths(SVMSettings(kernel="sigmoid"), 9.0, 100)} == {0}
