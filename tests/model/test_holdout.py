"""Many rows: the fusion is fitted on the answers of the final members."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.naive_bayes import GaussianNB

import distclass
from distclass.members import folds
from distclass.members.folds import holdout
from distclass.model.files import open_model
from distclass.store.location import Location
from tests.samples import blobs, checkerboard, posteriors, read


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([None, 1, 5]), st.integers(2, 5))
def test_a_tenth_of_each_class_is_held_out_in_whole_groups(seed, size, classes):
    random = np.random.default_rng(seed)
    labels = np.minimum(random.geometric(0.4, 8000) - 1, classes - 1)
    groups = size and random.permutation(2 * (np.arange(8000) // size))
    rows = holdout(labels, groups, 1000, seed)
    assert np.bincount(labels[rows]) / np.bincount(labels) == pytest.approx(0.1, abs=0.03)
    assert groups is None or not set(groups[rows]) & set(np.delete(groups, rows))


def test_nothing_is_held_out_where_the_sample_would_judge_better():
    labels = np.arange(200_000) % 2
    assert len(holdout(labels, None, 5000, 0)) == 10_000
    assert not len(holdout(labels[:19_999], None, 5000, 0))
    assert not len(holdout(labels, np.arange(200_000) // 10_000, 5000, 0))  # twenty sites
    assert not len(holdout((np.arange(200_000) < 30).astype(int), None, 5000, 0))


def test_a_member_that_only_many_rows_teach_gets_its_weight(client, tmp_path):
    (X, y), (queries, truth) = checkerboard(8000, 16), checkerboard(1000, 16, seed=1)
    how = {"y": y, "client": client, "settings": {"tune_rows": 100, "knn.k": 5}}
    result = distclass.train(X, tmp_path / "model", members="knn,nb", **how)
    assert result["held_out_rows"] == pytest.approx(800, abs=1)
    assert result["members"]["knn"]["grid"][0]["cv_accuracy"] < 0.65
    scored = distclass.predict(tmp_path / "model", queries, tmp_path / "out", y=truth, client=client)
    assert scored["accuracy"] > 0.85
    assert posteriors(tmp_path / "out").max(axis=1).mean() == pytest.approx(scored["accuracy"], abs=0.04)
    for score in (result["cv_accuracy"], result["members"]["knn"]["cv_accuracy"]):
        assert score == pytest.approx(scored["accuracy"], abs=0.04)
    assert distclass.train(X, tmp_path / "one", members="knn", **how)["held_out_rows"] == 0


@pytest.mark.slow
def test_held_out_rows_teach_only_knn_and_no_cluster_changes_the_model(
    client, two_workers, tmp_path, monkeypatch
):
    monkeypatch.setattr(folds, "_HOLDOUT_FROM_ROWS", 0)
    X, y = blobs(900, 3, 3, spread=0.8)
    few = {"tune_rows": 150, "svm.max_rows": 400, "svm.C": 1, "svm.gamma": 0.3, "gbm.max_rows": 500}
    how = {"y": y, "members": "knn,svm,nb,gbm", "settings": few}
    how["nearest"] = True
    here = distclass.train(X, tmp_path / "model", client=client, **how)
    assert distclass.train(X, tmp_path / "there", client=two_workers, **how)["model_id"] == here["model_id"]
    assert all(
        each["params"] in [entry["params"] for entry in each["grid"]] for each in here["members"].values()
    )
    rest = np.delete(np.arange(900), holdout(y, None, 150, 0))
    stored = open_model(Location.of(tmp_path / "model")).members["nb"]
    np.testing.assert_allclose(stored.arrays["mean"], GaussianNB().fit(X[rest], y[rest]).theta_)
    distclass.predict(tmp_path / "model", X, tmp_path / "out", client=two_workers)
    assert [nearest[0] for nearest in read(tmp_path / "out")["nearest"]] == list(range(900))
    explained = distclass.inspect(tmp_path / "model", explain="svm,gbm", verify=True)["explained"]
    assert "clusters" in explained["svm"][0] and len(explained["gbm"]) == 4
    plan = distclass.train(X, tmp_path / "plan", client=client, dry_run=True, **how)
    assert all(step["tasks"] for step in plan["steps"])


def test_a_rare_class_keeps_its_prior_though_more_of_it_is_held_out(client, tmp_path, monkeypatch):
    monkeypatch.setattr(folds, "_MOST_HELD_OUT", 100)
    X, y = np.random.default_rng(0).normal(size=(10_000, 2)), np.arange(10_000) < 100
    how = {"members": "nb,logistic", "settings": {"tune_rows": 200}, "client": client}
    assert distclass.train(X, tmp_path / "model", y=y, **how)["held_out_rows"] == 109
    distclass.predict(tmp_path / "model", X[:200], tmp_path / "out", client=client)
    assert posteriors(tmp_path / "out")[:, 1].mean() == pytest.approx(0.01, abs=0.004)
