from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from distclass.compute.graph import Graph
from distclass.compute.plan import MB, Budget
from distclass.errors import InputError
from distclass.estimators import GBMClassifier
from distclass.members import GBM, folds
from distclass.members.protocol import Fitted
from distclass.store.schema import Schema
from tests.members.harness import compute, predict, train, training_set
from tests.samples import blobs, checkerboard

PLAIN = {
    "learning_rate": 0.2,
    "leaves": 8,
    "min_leaf": 5,
    "column_share": 1,
    "random_share": 0,
    "smoothing": 0,
}
LEVELS = [0, 0, 0, 6]


def gbm(**settings):
    return GBM(GBM.Settings(**settings))


def oracle(rounds, **more):
    same = {"learning_rate": 0.2, "num_leaves": 8, "min_child_samples": 5, "max_delta_step": 5}
    return lightgbm.LGBMClassifier(
        n_estimators=rounds, **same, min_data_in_bin=1, n_jobs=1, verbose=-1, **more
    )


def mixed(rows, classes, seed=0):
    """The last column is a category that matters in no order, and a tenth of the cells are missing."""
    (X, y), random = blobs(rows, 3, classes, seed, spread=0.6), np.random.default_rng(seed)
    X = np.c_[X, np.where(random.random(rows) < 0.6, (5 * y + 3) % 6, random.integers(0, 6, rows))]
    return np.where(random.random(X.shape) < 0.1, np.nan, X), y


@pytest.mark.parametrize("weights", [(1, 1), (1, 4), (2, 1, 0.5)])
def test_it_is_lightgbm_with_categories_missing_values_and_class_weights(weights):
    (X, y), (queries, _) = mixed(900, len(weights)), mixed(200, len(weights), seed=1)
    _, fitted = train(gbm(rounds=15, **PLAIN), training_set(X, y, LEVELS, class_weights=weights, folds=2))
    theirs = oracle(15, class_weight=dict(enumerate(weights))).fit(X, y, categorical_feature=[3])
    np.testing.assert_allclose(
        predict(GBM, fitted, queries).memberships, theirs.predict_proba(queries), atol=1e-6
    )
    estimator = GBMClassifier(
        15, learning_rate=0.2, num_leaves=8, min_child_samples=5, categorical_features=[3]
    )
    estimator.set_params(class_weight=dict(enumerate(weights))).fit(X, y)
    np.testing.assert_allclose(estimator.predict_proba(queries), theirs.predict_proba(queries), atol=1e-6)
    gains = theirs.booster_.feature_importance("gain")
    np.testing.assert_allclose(estimator.feature_importances_, gains / gains.sum(), atol=1e-3)
    assert predict(GBM, fitted, queries[:0]).memberships.shape == (0, len(weights))


def test_given_rounds_are_all_tried_and_score_as_cross_validated_lightgbm():
    X, y = blobs(300, 4, 3, spread=0.5)
    data = training_set(X, y, folds=3)
    tuned, fitted = train(gbm(rounds=[60, 5, 30, 90], **PLAIN), data)
    assert [entry["params"]["rounds"] for entry in tuned.grid] == [5, 30, 60, 90]
    for entry in tuned.grid[:2]:
        how = {"cv": PredefinedSplit(data.folds), "method": "predict_proba"}
        expected = cross_val_predict(oracle(entry["params"]["rounds"]), X, y, **how)
        assert entry["cv_log_loss"] == pytest.approx(log_loss(y, expected), abs=1e-5)
    assert fitted.params["rounds"] == 5
    assert log_loss(y, tuned.memberships) == pytest.approx(tuned.grid[0]["cv_log_loss"])


def test_default_rounds_end_early_on_noise_and_go_on_where_they_gain():
    noise, _ = train(gbm(), training_set(np.random.default_rng(0).normal(size=(200, 5)), np.arange(200) % 2))
    assert len(noise.grid) <= 5 and log_loss(np.arange(200) % 2, noise.memberships) > 0.68
    assert train(gbm(), training_set(*checkerboard(600, 2), folds=2))[0].params["rounds"] > 50


@pytest.mark.parametrize("has_held_out", [False, True])
def test_far_more_rows_than_the_sample_get_the_rounds_that_they_bear(has_held_out, monkeypatch):
    monkeypatch.setattr(folds, "_HOLDOUT_FROM_ROWS", 0)
    data, others = training_set(*checkerboard(3000, 5), folds=2), training_set(*checkerboard(500, 5, seed=1))
    data, sample = replace(data, held_out=others if has_held_out else None), data.select(np.arange(60))
    member, graph = gbm(**PLAIN), Graph()
    small, state = compute(graph, member.tune(graph, sample), member.train(graph, data, sample)[1])
    assert state.params["rounds"] > 8 * small.params["rounds"]
    assert state.arrays["trees"] == state.params["rounds"]


def test_past_max_rows_it_averages_models_of_disjoint_shards(caplog):
    X, y = blobs(600, 4, 2, spread=0.6)
    with caplog.at_level("INFO", "distclass"):
        _, fitted = train(gbm(rounds=10, max_rows=250, **PLAIN), training_set(X, y, folds=2))
    assert "averages 3 models" in caplog.text
    shards = [np.sort(np.argsort(y, kind="stable")[first::3]) for first in range(3)]
    expected = np.mean([oracle(10).fit(X[rows], y[rows]).predict_proba(X) for rows in shards], axis=0)
    np.testing.assert_allclose(predict(GBM, fitted, X).memberships, expected, atol=1e-6)


def test_a_rare_class_does_not_blow_up():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(8000, 4)), np.arange(8000) % 1000 == 0
    _, fitted = train(gbm(rounds=10, **PLAIN), training_set(X[:6000], y[:6000], folds=2))
    assert log_loss(y[6000:], predict(GBM, fitted, X[6000:]).memberships) < 0.02


@pytest.mark.parametrize("value", [1.0, np.nan])
def test_columns_that_say_nothing_give_the_prior(value):
    X, y = np.full((40, 2), value), np.arange(40) % 4 // 3
    _, fitted = train(gbm(), training_set(X, y))
    np.testing.assert_allclose(predict(GBM, fitted, X[:1]).memberships, [[0.75, 0.25]])
    assert "0 of 2 columns" in GBM.explain(fitted, Schema.positional(2), "ab")[0]


def test_the_same_seed_gives_the_same_text_and_damaged_text_is_named():
    X, y = blobs(200, 6, 2, spread=0.5)
    first, again, other = (train(gbm(rounds=8), training_set(X, y, seed=seed))[1] for seed in (0, 0, 1))
    assert bytes(first.arrays["text"]) == bytes(again.arrays["text"]) != bytes(other.arrays["text"])
    damaged = Fitted(first.params, first.arrays | {"text": np.frombuffer(b"no trees", np.uint8)})
    with pytest.raises(InputError, match="gbm trees cannot be read"):
        predict(GBM, damaged, X)


def test_what_does_not_fit_is_refused_with_the_cure():
    data = training_set(*blobs(2000, 50), budget=Budget(room=MB))
    with pytest.raises(InputError, match=r"lower gbm\.max_rows"):
        train(gbm(), data)


def test_on_many_rows_the_first_fold_ends_the_rounds_of_all(monkeypatch):
    data = training_set(*blobs(400, 4, 2, spread=0.5), folds=3)
    together, _ = train(gbm(), data)
    monkeypatch.setattr("distclass.members.gbm.member._SCOUT_ROWS", 0)
    led, _ = train(gbm(), data)
    shared = min(len(led.grid), len(together.grid))
    assert shared > 2 and len(led.grid) < 15 and led.grid[:shared] == together.grid[:shared]
