"""The SVM past `svm.max_rows`."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from sklearn.svm import SVC

from distclass.compute.graph import Graph
from distclass.compute.plan import Budget
from distclass.kernels.svm.clusters import Clusters
from distclass.members.svm import SVM, divided, sizing
from tests.members.harness import compute, predict, train, training_set
from tests.samples import blobs, checkerboard


def svm(**settings):
    return SVM(SVM.Settings(**settings))


def clusters_of(fitted, X):
    return Clusters(fitted.arrays["directions"], fitted.arrays["cuts"]).of(X)


@pytest.mark.parametrize("count", [2, 7, 16])
def test_clusters_are_of_one_size_whatever_the_outliers(count):
    X = np.random.default_rng(0).standard_cauchy((1120, 3))
    assert np.ptp(np.bincount(Clusters.fit(X, count, 0).of(X), minlength=count)) <= 2


def test_no_query_reaches_a_cluster_without_rows():
    X = np.repeat([[0.0, 0], [1, 1], [1, 2]], [10, 10, 200], axis=0)
    tree = Clusters.fit(X, 8, 0)
    assert set(tree.of(np.random.default_rng(0).normal(size=(500, 2)) * 5)) <= set(tree.of(X))


@pytest.mark.parametrize("weights", [None, (3.0, 1.0, 0.5, 1.0, 2.0)])
def test_a_query_gets_the_vote_of_libsvm_fitted_on_its_cluster(weights, caplog):
    (X, y), (queries, _) = blobs(900, 2, 5, spread=3), blobs(400, 2, 5, seed=1, spread=3)
    with caplog.at_level("INFO", "distclass"):
        _, fitted = train(svm(C=4, gamma=0.5, max_rows=300), training_set(X, y, class_weights=weights))
    assert "6 clusters of about 150 of the 900 rows" in caplog.text
    verdict, expected, sizes = predict(SVM, fitted, queries), np.empty(400), set()
    for cluster in range(6):
        rows, asked = clusters_of(fitted, X) == cluster, clusters_of(fitted, queries) == cluster
        classes = np.unique(y[rows])
        oracle = SVC(C=4, gamma=0.5, class_weight=weights and {label: weights[label] for label in classes})
        expected[asked] = (
            oracle.fit(X[rows], y[rows]).predict(queries[asked]) if len(classes) > 1 else classes
        )
        assert verdict.memberships[asked][:, classes].sum(axis=1) == pytest.approx(1, abs=1e-5)
        sizes.add(len(classes))
    assert len(sizes) > 1 and (verdict.labels == expected).mean() > 0.99


def test_it_learns_a_pattern_that_a_sample_cannot_show_and_knows_how_well():
    (X, y), (queries, truth) = checkerboard(5000, 16), checkerboard(1000, 16, seed=1)
    tuned, fitted = train(svm(max_rows=600), training_set(X, y))
    verdict = predict(SVM, fitted, queries)
    right = (verdict.labels == truth).mean()
    of_a_sample = max(SVC(C=64, gamma=g).fit(X[:600], y[:600]).score(queries, truth) for g in (30, 300, 1000))
    assert right > 0.85 and of_a_sample < 0.75
    assert right - 0.06 < tuned.cv_accuracy < right + 0.02
    assert (tuned.memberships.argmax(axis=1) == y).mean() == pytest.approx(tuned.cv_accuracy, abs=0.02)
    assert verdict.memberships.max(axis=1).mean() == pytest.approx(right, abs=0.08)


def test_copies_within_a_group_do_not_flatter_it():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(200, dtype=np.int32), 4)
    X, y = random.normal(size=(200, 3))[groups], random.integers(0, 2, 200)[groups]
    member = svm(C=100, gamma=20, max_rows=400)
    assert train(member, training_set(X, y))[0].cv_accuracy > 0.85
    assert train(member, training_set(X, y, groups=groups))[0].cv_accuracy < 0.62


def test_neither_blocks_nor_workers_change_an_answer(monkeypatch):
    X, y = blobs(600, 40, 3, spread=0.3)
    member, data = svm(C=2, gamma=0.02, max_rows=200), training_set(X, y)
    _, fitted = train(member, data)
    whole, graph = predict(SVM, fitted, X).memberships, Graph()
    blocks = [
        SVM.predict(graph, fitted, graph.constant("block", X[start:stop]), Budget(), start)
        for start, stop in pairwise([0, 1, 50, 50, 433, 600])
    ]
    np.testing.assert_array_equal(np.vstack([each.memberships for each in compute(graph, *blocks)]), whole)
    monkeypatch.setattr(divided, "_CLUSTER_BYTES", 100 * 320)  # many blocks, and a batch a cluster
    _, pieced = train(member, data)
    _, on_many = train(member, replace(data, budget=Budget(threads=50)))
    whole = predict(SVM, pieced, X).memberships
    monkeypatch.setattr(sizing, "_SUPPORT_BLOCK_BYTES", 50 * 320)
    np.testing.assert_allclose(predict(SVM, on_many, X).memberships, whole, atol=1e-5)


@pytest.mark.parametrize("kind", ["all equal", "pure clusters", "tiny clusters", "one group a cluster"])
def test_degenerate_clusters(kind):
    y = np.arange(40) % 2
    X = {"all equal": np.ones((40, 2))}.get(kind, np.c_[100.0 * y + np.arange(40), y])
    X = np.random.default_rng(0).normal(size=(40, 2)) if kind == "tiny clusters" else X
    groups = (X[:, 0] // 10).astype(np.int32) if kind == "one group a cluster" else None
    data = training_set(X, y, groups=groups, folds=2)
    _, fitted = train(svm(max_rows=1 if kind == "tiny clusters" else 20), data)
    verdict = predict(SVM, fitted, X)
    np.testing.assert_allclose(verdict.memberships.sum(axis=1), 1)
    if kind in ("pure clusters", "one group a cluster"):
        np.testing.assert_array_equal(verdict.labels, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_heaps_of_equal_rows_do_not_set_the_scale(dtype):
    (X, y), (queries, truth) = checkerboard(1500, 2), checkerboard(300, 2, seed=1)
    X[:1200], y[:1200] = X[np.arange(1200) % 4], np.random.default_rng(0).integers(0, 2, 1200)
    _, fitted = train(svm(max_rows=1000), training_set(X.astype(dtype), y))
    assert (predict(SVM, fitted, queries.astype(dtype)).labels == truth).mean() > 0.85


@pytest.mark.parametrize("count", [2, 8])
def test_groups_that_fill_clusters_are_still_held_out_whole(count):
    random, groups = np.random.default_rng(0), np.arange(800, dtype=np.int32) % count
    X = random.normal(size=(800, 9))
    y = X[np.arange(800), 1 + groups] > 0  # each group has a rule of its own
    X[:, 0] = 20 * groups
    tuned, _ = train(svm(C=4, gamma=0.1, max_rows=400), training_set(X, y, groups=groups, folds=2))
    assert tuned.cv_accuracy < 0.6
