"""On a worker with no nanny, nothing but our own code limits the libraries' threads."""

import threading
import time

import numpy as np
import psutil
import pytest
from dask.system import cpu_count

import distclass
from distclass.kernels.svm import smo
from tests.compute.nodes import HANG_GUARD, Nodes
from tests.samples import blobs

pytestmark = pytest.mark.slow
TTL = 5  # the shortest that Dask heeds
MANY_THREADS = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "4")
# Importing holds the GIL too, and on a busy machine for as long as that.
PRELOAD = ("--preload", "distclass.pipeline.train", "--preload", "distclass.pipeline.predict")


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with Nodes(tmp_path_factory.mktemp("nodes"), DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL=f"{TTL}s") as nodes:
        nodes.start_worker("only", "--no-nanny", *PRELOAD, **MANY_THREADS)
        nodes.await_workers(1)
        yield nodes


def cpu_seconds():
    """Of the task thread, and of all the threads that libraries have started behind Python's back."""
    names = {thread.native_id: thread.name for thread in threading.enumerate()}
    seconds = {thread.id: thread.user_time + thread.system_time for thread in psutil.Process().threads()}
    in_tasks = sum(seconds.get(id, 0) for id, name in names.items() if "Dask-Default" in name)
    return np.array([in_tasks, sum(spent for id, spent in seconds.items() if id not in names)])


def share_of_hidden_threads(nodes, work):
    [before] = nodes.client.run(cpu_seconds).values()
    work()
    [after] = nodes.client.run(cpu_seconds).values()
    in_tasks, hidden = after - before
    return hidden / in_tasks


def multiply():
    return (np.ones((3000, 3000)) @ np.ones((3000, 3000))).sum()


@pytest.mark.skipif(cpu_count() < 2, reason="libraries start no threads on one core")
def test_one_thread_works_and_the_limit_is_lifted_afterwards(nodes, work):
    X, y = blobs(2000, width=400, spread=0.1)
    settings = {"svm.C": 1, "svm.kernel": "rbf", "svm.gamma": 0.002, "knn.metric": "euclidean"}

    def job():
        distclass.ingest(X, work / "store", y=y, client=nodes.client)
        distclass.train(
            work / "store", work / "model", members="knn,svm", settings=settings, client=nodes.client
        )
        distclass.predict(work / "model", work / "store", work / "out", client=nodes.client)

    assert share_of_hidden_threads(nodes, job) < 0.03
    assert share_of_hidden_threads(nodes, lambda: nodes.client.submit(multiply).result()) > 0.3


def seconds_in_solver(steps):
    """One call of the SVM's solver, on a problem that it cannot finish: noise, and no limit to the cost."""
    X = np.random.default_rng(0).normal(size=(1000, 5)).astype(np.float32)
    signs = np.resize([1.0, -1.0], len(X))
    lower, upper, started = np.minimum(signs * 1e12, 0), np.maximum(signs * 1e12, 0), time.monotonic()
    state = np.array([lower, upper, np.zeros(len(X)), signs])
    assert smo.optimise(X @ X.T, state, smo.TOLERANCE, steps) >= steps
    return time.monotonic() - started


def test_the_longest_kernel_outlasts_a_short_worker_ttl(nodes):
    """The scheduler looks once in each TTL, so it cannot miss a silence of two."""
    workers, steps = nodes.await_workers(1), 100_000
    while (seconds := nodes.client.submit(seconds_in_solver, steps).result(HANG_GUARD)) < 2 * TTL:
        steps = int(steps * min(10, 2.5 * TTL / seconds))
    assert nodes.await_workers(1) == workers
