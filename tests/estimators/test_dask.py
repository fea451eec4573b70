import gc
import os
import pickle
import signal
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import WorkerPlugin, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from distclass.compute import plan
from distclass.compute.clusters import local_client
from distclass.estimators import (
    C45Classifier,
    CombinedBayesClassifier,
    KNNClassifier,
    NaiveBayesClassifier,
    SVMClassifier,
)
from tests.estimators.samples import ESTIMATORS, frame, kind, numbers

X, y, QUERIES = numbers()
SMALL_SECONDS = plan._SMALL_JOB_SECONDS
NAMES = np.array(["low", "mid", "high"], object)[y]
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=kind)
CLUSTERS = ["client", pytest.param("two_workers", marks=pytest.mark.slow)]


def ragged(values):
    """Uneven, empty and unknown row chunks, and two column chunks."""
    array = da.from_array(values, ((0, 1, 0, 25, len(values) - 26), (2, 4)))
    return array[da.ones(len(values), dtype=bool, chunks=array.chunks[:1])]


def heavy(rows=8000):
    """Over the 10 MB at which Dask warns of a graph."""
    values = np.random.default_rng(0).normal(size=(rows, 400)).astype(np.float32)
    return values, (values[:, 0] > 0).astype(int)


def never_computed(*_, **__):
    raise AssertionError("something was computed")


@every_estimator
def test_predicts_lazily_on_any_chunks(estimator):
    fitted = clone(estimator).fit(X, NAMES)
    with dask.config.set(scheduler=never_computed):
        labels, shares = fitted.predict(ragged(QUERIES)), fitted.predict_proba(ragged(QUERIES))
    assert (labels.dtype, shares.shape[1]) == (object, 3)
    assert_array_equal(labels.compute(), fitted.predict(QUERIES))
    assert_allclose(shares.compute(), fitted.predict_proba(QUERIES), atol=1e-12)


@every_estimator
def test_fits_on_any_chunks(estimator):
    lazy = clone(estimator).fit(ragged(X), da.from_array(y, 70))
    assert_array_equal(lazy.predict_proba(QUERIES), clone(estimator).fit(X, y).predict_proba(QUERIES))


def test_neighbours_and_decisions_are_lazy():
    knn, svm, queries = (
        KNNClassifier().fit(X, y),
        SVMClassifier().fit(X, y > 0),
        da.from_array(QUERIES, (7, 4)),
    )
    assert_array_equal(dask.compute(*knn.kneighbors(queries)), knn.kneighbors(QUERIES))
    assert_allclose(svm.decision_function(queries)[9:30].compute(), svm.decision_function(QUERIES)[9:30])


def test_bad_dask_arrays_are_refused():
    fitted = KNNClassifier().fit(X, y)
    with pytest.raises(ValueError, match="expecting 6 features"):
        fitted.predict(da.zeros((4, 5)))
    with pytest.raises(ValueError, match="Reshape"):
        fitted.predict(da.zeros(6))
    with pytest.raises(ValueError, match="NaN"):
        fitted.predict(da.full((4, 6), np.nan)).compute()


def test_a_dask_dataframe_is_read_like_a_pandas_one():
    table, labels = frame()
    parts = dd.from_pandas(table, npartitions=3)
    assert_array_equal(C45Classifier(1).fit(parts, labels).predict(parts), labels)


def test_the_model_is_in_the_graph_once():
    rows, labels = heavy()
    lazy = KNNClassifier().fit(rows, labels).predict(da.zeros((1000, 400), chunks=(1, 400), dtype=np.float32))
    apart = sum(len(pickle.dumps(task)) for task in dict(lazy.dask).values())
    assert rows.nbytes < apart < 1.5 * rows.nbytes


@pytest.fixture(autouse=True)
def even_few_rows_go_to_the_cluster(monkeypatch):
    monkeypatch.setattr(plan, "_SMALL_JOB_SECONDS", 0)


def test_a_small_scoring_spares_the_scheduler(client, monkeypatch):
    fitted, answers = KNNClassifier().fit(X, y), []
    for limit in (0, SMALL_SECONDS):
        monkeypatch.setattr(plan, "_SMALL_JOB_SECONDS", limit)
        # The stream is cut by the clock, so it may hold the last task of the round before.
        before = {task["key"] for task in client.get_task_stream()}
        with dask.config.set(scheduler=client), get_task_stream(client) as stream:
            answers.append(fitted.predict_proba(QUERIES))
        assert bool({task["key"] for task in stream.data} - before) == (not limit)
    assert_array_equal(*answers)


@every_estimator
@pytest.mark.parametrize("cluster", CLUSTERS)
def test_a_cluster_gives_the_same_answers(estimator, cluster, request):
    expected = clone(estimator).fit(X, y).predict_proba(QUERIES)
    with dask.config.set(scheduler=request.getfixturevalue(cluster)):
        fitted = clone(estimator).fit(X, y)
        assert_allclose(fitted.predict_proba(QUERIES), expected, atol=1e-12)
        assert_allclose(fitted.predict_proba(ragged(QUERIES)).compute(), expected, atol=1e-12)
    assert_allclose(pickle.loads(pickle.dumps(fitted)).predict_proba(QUERIES), expected, atol=1e-12)


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_large_arrays_stay_out_of_the_graph(cluster, request):
    rows, labels = heavy()
    expected = NaiveBayesClassifier().fit(rows, labels).predict_proba(rows)
    with dask.config.set(scheduler=request.getfixturevalue(cluster)), warnings.catch_warnings():
        warnings.filterwarnings("error", "Sending large graph")
        assert_array_equal(NaiveBayesClassifier().fit(rows, labels).predict_proba(rows), expected)
        knn = KNNClassifier(1).fit(rows, labels)
        assert_array_equal(knn.predict(rows[:50]), labels[:50])
        lazy = knn.predict(da.from_array(rows[:50], (5, 400)))
        del knn
        gc.collect()
        assert_array_equal(lazy.compute(), labels[:50])


def test_a_fit_on_persisted_rows_outlives_them(client):
    with dask.config.set(scheduler=client):
        rows = da.from_array(X, (40, 6)).persist()
        fitted = CombinedBayesClassifier(["knn"]).fit(rows, y)
        client.cancel(rows)
    expected = CombinedBayesClassifier(["knn"]).fit(X, y).predict_proba(QUERIES)
    assert_array_equal(fitted.predict_proba(QUERIES), expected)


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_tasks_that_fill_every_thread_can_fit_and_predict(cluster, request):
    def task(_):
        return SVMClassifier().fit(ragged(X), y).predict(QUERIES)

    client, expected = request.getfixturevalue(cluster), task(0)
    with dask.config.set(scheduler=client):
        for future in client.map(task, range(4), pure=False):
            assert_array_equal(future.result(timeout=90), expected)


@pytest.mark.parametrize("backend", ["threading", pytest.param("loky", marks=pytest.mark.slow)])
def test_works_in_joblib_workers(backend):
    from joblib import parallel_config

    with parallel_config(backend):
        scores = cross_val_score(KNNClassifier(), X, y, n_jobs=2, error_score="raise")
    assert_array_equal(scores, cross_val_score(KNNClassifier(), X, y))


@pytest.mark.slow
def test_a_call_survives_the_loss_of_the_worker_that_holds_its_rows(tmp_path):
    class DieOnce(WorkerPlugin):
        def setup(self, worker):
            self.is_first = not marker.exists()

        def transition(self, key, start, finish, **_):
            if self.is_first and finish == "executing" and "knn-search" in str(key):
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    rows, labels = heavy()
    fitted, marker = KNNClassifier(1).fit(rows, labels), tmp_path / "killed"
    with local_client(workers=1, threads=1) as client, client.as_current():
        client.register_plugin(DieOnce())
        assert_array_equal(fitted.predict(rows[:50]), labels[:50])
    assert marker.exists()
