import numpy as np
import pytest
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from distclass.compute.graph import Graph
from distclass.compute.plan import Budget
from distclass.members.knn import KNN, KNNSettings
from tests.members.harness import predict, train, training_set
from tests.samples import blobs

SMALL = Budget(threads=3, task_memory=800)  # a few reference rows a block


def oracle(k, metric, weights):
    votes = "uniform" if weights == "uniform" else lambda distances: 1 / (1 + distances)
    return KNeighborsClassifier(k, metric=metric, weights=votes, algorithm="brute")


@pytest.mark.parametrize("weights", ["inverse", "uniform"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_memberships_match_scikit_learn(metric, weights):
    (X, y), (queries, _) = blobs(150), blobs(40, seed=1)
    _, fitted = train(KNN(), training_set(X, y), {"k": 12, "metric": metric, "weights": weights})
    expected = oracle(12, metric, weights).fit(X, y).predict_proba(queries)
    np.testing.assert_allclose(predict(KNN, fitted, queries).memberships, expected, atol=1e-9)
    np.testing.assert_allclose(predict(KNN, fitted, queries, SMALL).memberships, expected, atol=1e-9)


def test_a_small_budget_cuts_the_reference_into_a_tree_of_merges():
    _, fitted = train(KNN(), training_set(*blobs(150)), {"k": 3, "metric": "euclidean", "weights": "inverse"})
    graph = Graph()
    KNN.predict(graph, fitted, graph.constant("block", np.zeros((1, 4))), SMALL)
    names = [name for name, _ in graph.tasks]
    assert sum(name.startswith("knn-search") for name in names) > 8
    assert sum(name.startswith("knn-merge") for name in names) > 2


def test_one_search_scores_every_setting_as_cross_validation_does():
    X, y = blobs(200, spread=0.8)
    data = training_set(X, y)
    tuned, _ = train(KNN(KNNSettings(k=[1, 4, 9], metric=["euclidean", "cosine"])), data)
    assert len(tuned.grid) == 6
    for entry in tuned.grid:
        held_out = cross_val_predict(
            oracle(**entry["params"]), X, y, cv=PredefinedSplit(data.folds), method="predict_proba"
        )
        assert entry["cv_accuracy"] == pytest.approx((held_out.argmax(axis=1) == y).mean())
        if entry["params"] == tuned.params:
            np.testing.assert_allclose(tuned.memberships, held_out, atol=1e-9)
    assert tuned.cv_accuracy == max(entry["cv_accuracy"] for entry in tuned.grid)


def test_a_tied_vote_goes_to_the_first_class():
    X, y = np.array([[1.0], [-1], [50], [60]]), [1, 0, 0, 1]
    _, fitted = train(
        KNN(), training_set(X, y, folds=2), {"k": 2, "metric": "euclidean", "weights": "uniform"}
    )
    assert predict(KNN, fitted, np.zeros((1, 1))).labels.tolist() == [0]


def test_k_beyond_the_rows_lets_all_vote_and_says_so():
    X, y = blobs(15)
    tuned, fitted = train(KNN(KNNSettings(k=10**9, weights="uniform")), training_set(X, y))
    assert "knn.k=1000000000" in tuned.warnings[0]
    np.testing.assert_allclose(predict(KNN, fitted, X).memberships, 1 / 3)


def test_novelty_is_a_percentile_of_the_training_rows_own_distances():
    X, y = np.array([[0.0], [1], [3], [7]]), [0, 1, 0, 1]  # their nearest others lie 1, 1, 2 and 4 away
    _, fitted = train(
        KNN(), training_set(X, y, folds=2), {"k": 1, "metric": "euclidean", "weights": "inverse"}
    )
    extras = predict(KNN, fitted, np.array([[0.25], [8.5], [10], [99]])).extras
    assert extras["novelty"].tolist() == [0, 50, 75, 100]
    assert extras["nearest"][0].tolist() == [0, 1, 2]


def test_novelty_does_not_count_a_patients_own_copies_as_neighbours():
    (X, y), (fresh, _) = blobs(200), blobs(300, seed=1)
    data = training_set(np.vstack([X, X]), np.tile(y, 2), groups=np.tile(np.arange(200, dtype=np.int32), 2))
    _, fitted = train(KNN(), data, {"k": 1, "metric": "euclidean", "weights": "inverse"})
    assert 35 < np.median(predict(KNN, fitted, fresh).extras["novelty"]) < 65


def test_on_a_sample_the_slower_metric_must_win_clearly_unless_it_was_asked_for():
    X, y = blobs(900, 6, 2, seed=1, spread=0.5)
    sample = training_set(X, y).select(np.arange(500))
    asked, _ = train(KNN(KNN.Settings(metric=["euclidean", "manhattan"])), sample)
    default, _ = train(KNN(), sample)
    assert (asked.params["metric"], default.params["metric"]) == ("manhattan", "euclidean")
    assert 0 < asked.cv_accuracy - default.cv_accuracy < 0.02
