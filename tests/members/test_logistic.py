"""The member `logistic` against scikit-learn's LogisticRegression."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import distclass
from distclass.compute import plan
from distclass.compute.plan import MB, Budget
from distclass.estimators import LogisticClassifier
from distclass.members.logistic import Logistic, member, search
from tests.members.harness import predict, train, training_set
from tests.samples import blobs

both_penalties = pytest.mark.parametrize("penalty", ["ridge", "lasso"])


def logistic(**settings):
    return Logistic(Logistic.Settings.parse(settings))


def oracle(penalty, C, weights=None):
    how = {"solver": "newton-cg"}
    if penalty == "lasso":
        how = {"solver": "saga", "l1_ratio": 1, "random_state": 0}
        if LogisticRegression().get_params().get("penalty") == "l2":  # before scikit-learn 1.8
            how["penalty"] = "elasticnet"
    weights = None if weights is None else dict(enumerate(weights))
    return LogisticRegression(C=C, class_weight=weights, tol=1e-9, max_iter=100_000, **how)


def uneven(rows, width, classes):
    """Correlated columns of several scales, off centre."""
    X, y = blobs(rows, width, classes, spread=1.5 / width**0.5)
    return (X + 0.7 * X[:, :1]) * np.geomspace(0.5, 2, width) + 0.5, y


def shifted(rows, shift):
    X, y = np.random.default_rng(0).normal(size=(rows, 1000)), np.arange(rows) % 2
    X[:, :8] += shift * y[:, None]
    return X, y


def memberships(fitted, X):
    return predict(Logistic, fitted, X).memberships


@both_penalties
@pytest.mark.parametrize("weights", [[1, 1], [0.5, 3], [1, 1, 1], [2, 0.5, 1, 3, 1]], ids=str)
@pytest.mark.parametrize(("rows", "width"), [(150, 8), (50, 90)], ids=["long", "wide"])
def test_the_fit_is_scikit_learns(rows, width, weights, penalty):
    X, y = uneven(rows, width, len(weights))
    _, fitted = train(logistic(), training_set(X, y, class_weights=weights), {"penalty": penalty, "C": 0.2})
    expected = oracle(penalty, 0.2, weights).fit(X, y)
    assert_allclose(fitted.arrays["coefficients"], expected.coef_, atol=1e-4)
    assert_array_equal(fitted.arrays["coefficients"] == 0, expected.coef_ == 0)
    assert_allclose(memberships(fitted, X[::-1] + 0.3), expected.predict_proba(X[::-1] + 0.3), atol=1e-4)


@pytest.mark.parametrize(
    ("width", "weights", "batch"),
    [(6, [1, 3], 2**18), (6, [2, 0.5, 1], 200), (130, [2, 0.5, 1], 2**18)],
    ids=["two classes", "folds in batches", "row space"],
)
def test_the_search_takes_the_least_weighted_held_out_loss(width, weights, batch, monkeypatch):
    monkeypatch.setattr(search, "BATCH_CELLS", batch)
    X, y = uneven(60, width, len(weights))
    data, row_weights = training_set(X, y, class_weights=weights, folds=4), np.array(weights)[y]
    tuned, _ = train(logistic(C=[0.4, 0.15]), data)
    tried = [{"penalty": penalty, "C": C} for penalty in ("ridge", "lasso") for C in (0.15, 0.4)]
    assert [entry["params"] for entry in tuned.grid] == tried
    folds = PredefinedSplit(data.folds)
    held_out = [
        cross_val_predict(
            oracle(**params, weights=weights).set_params(tol=1e-5), X, y, cv=folds, method="predict_proba"
        )
        for params in tried
    ]
    losses = [log_loss(y, each, sample_weight=row_weights) for each in held_out]
    assert_allclose([entry["cv_log_loss"] for entry in tuned.grid], losses, rtol=0.01)
    assert tuned.params == tried[np.argmin(losses)]
    answers = tuned.memberships.argmax(axis=1)
    assert tuned.cv_accuracy == pytest.approx(accuracy_score(y, answers, sample_weight=row_weights))
    monkeypatch.setattr(search, "_TOLERANCE", 1e-7)
    exact, _ = train(logistic(C=[0.4, 0.15]), data)
    assert_allclose(exact.memberships, held_out[np.argmin(losses)], atol=5e-3)


def test_the_lasso_finds_a_few_columns_among_many():
    X, y = shifted(1200, 0.9)
    tuned, fitted = train(logistic(), training_set(X[:200], y[:200]))
    assert tuned.params["penalty"] == "lasso"
    assert fitted.arrays["coefficients"][0, :8].all()
    assert roc_auc_score(y[200:], memberships(fitted, X[200:])[:, 1]) > 0.92


def test_on_noise_a_default_path_ends_early_and_a_given_one_does_not():
    X, y = shifted(200, 0)
    tuned, fitted = train(logistic(), training_set(X, y))
    assert max(entry["params"]["C"] for entry in tuned.grid) < 1
    assert_allclose(memberships(fitted, X), 0.5, atol=0.2)
    assert len(train(logistic(C=np.geomspace(1e-3, 100, 9)), training_set(X, y))[0].grid) == 18


@both_penalties
def test_a_path_crosses_a_plateau_to_the_signal_in_a_faint_direction(penalty):
    random, y = np.random.default_rng(0), np.arange(300) % 2
    X = random.normal(size=(300, 1)) + 0.003 * random.normal(size=(300, 4))
    X[:, 0] += 0.02 * y
    assert train(logistic(penalty=penalty), training_set(X, y))[0].cv_accuracy > 0.95


def awkward_tables():
    X, y = blobs(60, 4, spread=3)
    return {
        "separable": (1e3 * np.eye(3)[y], y),
        "constant columns": (np.column_stack([X, np.zeros(60), np.full(60, 0.1)]), y),
        "repeated columns": (np.tile(X, 40), y),
        "unscaled": (X * [1e-9, 1, 1e6, 1e13] + [0, 1e9, 0, 0], y),
        "unscaled float32": ((X * [1e-9, 1, 1e6, 1e13]).astype(np.float32), y),
        "an outlier": (np.column_stack([X, 1e15 * (np.arange(60) == 7)]), y),
    }


@both_penalties
@pytest.mark.parametrize("name", awkward_tables())
def test_awkward_tables_are_learnt(name, penalty):
    X, y = awkward_tables()[name]
    tuned, fitted = train(logistic(penalty=penalty), training_set(X, y))
    assert tuned.cv_accuracy > 0.9
    assert accuracy_score(y, memberships(fitted, X).argmax(axis=1)) > 0.9
    assert_allclose(memberships(fitted, np.full_like(X[:2], 1e15)).sum(axis=1), 1)


@both_penalties
@pytest.mark.parametrize("width", [1, 100])
def test_without_a_varying_column_it_gives_the_weighted_prior(width, penalty):
    X, y = np.full((40, width), 0.1), np.arange(40) % 4 // 3
    _, fitted = train(logistic(penalty=penalty), training_set(X, y, class_weights=[1, 2]))
    assert_allclose(memberships(fitted, X + 5), [[0.6, 0.4]] * 40, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_that_a_fold_never_saw_gets_nothing_there(classes):
    X, y = blobs(60, 4, classes, spread=3)
    folds = np.where(y == 0, 0, np.arange(60) // classes % 3)
    tuned, _ = train(logistic(), training_set(X, y, folds=folds))
    assert tuned.memberships[folds == 0, 0].max() < 1e-6
    assert_array_equal(tuned.memberships[y > 0].argmax(axis=1), y[y > 0])
    assert np.isfinite([entry["cv_log_loss"] for entry in tuned.grid]).all()


@pytest.fixture
def in_rounds(monkeypatch):
    monkeypatch.setattr(member, "_WHOLE_BYTES", 40_000)
    monkeypatch.setattr(plan, "_LOGICAL_BLOCK_ROWS", 700)


@both_penalties
@pytest.mark.parametrize("weights", [[1, 4], [2, 0.5, 1]], ids=str)
def test_rounds_over_blocks_reach_the_fit_of_all_rows(weights, penalty, in_rounds):
    X, y = uneven(2000, 6, len(weights))
    X = np.column_stack([X, np.isin(np.arange(2000), np.flatnonzero(y == 1)[:9])])  # rare in any sample
    params, data = {"penalty": penalty, "C": 0.5}, training_set(X, y, class_weights=weights)
    assert len(data.blocks) == 3
    _, fitted = train(logistic(), data, params)
    expected = oracle(penalty, 0.5, weights).set_params(tol=1e-7).fit(X, y)
    assert_allclose(memberships(fitted, X), expected.predict_proba(X), atol=2e-3)
    other = training_set(X, y, class_weights=weights, budget=Budget(threads=50, task_memory=MB))
    np.testing.assert_equal(train(logistic(), other, params)[1].arrays, fitted.arrays)


def test_too_few_rounds_are_reported(in_rounds, monkeypatch):
    monkeypatch.setattr(member, "_ROUNDS", 1)
    with pytest.warns(distclass.DistclassWarning, match="unconverged"):
        LogisticClassifier().fit(*blobs(2000, 20, spread=0.3))


def test_a_row_scores_the_same_in_any_block():
    X, y = uneven(90, 37, 3)
    X = X.astype(np.float32)
    _, fitted = train(logistic(), training_set(X, y), {"penalty": "ridge", "C": 1})
    parts = [memberships(fitted, part) for part in np.split(X, [0, 1, 8, 41])]
    assert_array_equal(np.concatenate(parts), memberships(fitted, X))


def test_a_search_that_no_worker_can_hold_is_refused():
    with pytest.raises(distclass.InputError, match=r"The search of logistic needs .* lower tune_rows"):
        train(logistic(), training_set(*blobs(2000, 100), budget=Budget(room=MB)))


def test_explain_names_the_columns_that_the_lasso_kept(client, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"edge": random.choice(["even", "lobed", "rough"], 300)})
    table[["noise", "size"]] = random.normal(size=(300, 2))
    table["label"] = np.where(3 * (table["edge"] == "rough") - table["size"] > 1, "yes", "no")
    settings = {"logistic.penalty": "lasso", "logistic.C": 0.1}
    distclass.train(table, tmp_path / "model", members="logistic", settings=settings, client=client)
    heading, *lines = distclass.inspect(tmp_path / "model", explain=["logistic"])["explained"]["logistic"]
    assert heading == "The lasso kept 2 of 5 columns."
    shown = {name: float(value) for name, value in (line.split(": yes ") for line in lines)}
    numbers = table[["noise", "size"]]
    dense = np.column_stack([(numbers - numbers.mean()) / numbers.std(ddof=0), pd.get_dummies(table["edge"])])
    expected = oracle("lasso", 0.1).fit(dense.astype(float), table["label"])
    values = {
        "edge=rough": expected.coef_[0, 4],
        "size": expected.coef_[0, 1],
        "(intercept)": expected.intercept_[0],
    }
    assert shown == pytest.approx(values, abs=2e-3)
