"""The private local cluster when a worker dies, or a job ends while tasks run."""

import os
import signal
import threading
from contextlib import contextmanager

import dask
import pytest

from distclass.compute.clusters import local_client
from distclass.compute.graph import Graph
from distclass.compute.runner import ClusterRunner
from tests.compute.nodes import HANG_GUARD, until

# In-process workers share these with the test.
started, may_end, ended = threading.Event(), threading.Event(), threading.Event()


def linger():
    started.thread = threading.current_thread()
    started.set()
    may_end.wait(HANG_GUARD)
    ended.set()


@pytest.fixture
def lingering():
    """A graph of one task that runs until the test is over, and of one that waits for it."""
    for event in (started, may_end, ended):
        event.clear()
    graph = Graph()
    yield graph, [graph.add("next", str, graph.add("linger", linger))]
    may_end.set()
    assert ended.wait(HANG_GUARD)


@contextmanager
def ctrl_c_once_started():
    def interrupt():
        assert started.wait(HANG_GUARD)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # A shell starts its background jobs with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with pytest.raises(KeyboardInterrupt) as kept_with_its_frames:
            yield kept_with_its_frames
    finally:
        signal.signal(signal.SIGINT, handler)


def test_ctrl_c_cancels_our_tasks_on_a_client_that_stays_open(client, lingering):
    graph, nodes = lingering
    theirs = client.submit(abs, -1, key="somebody-elses")

    def known():
        return client.run_on_scheduler(lambda dask_scheduler: str(list(dask_scheduler.tasks)))

    with ctrl_c_once_started() as _failure:
        ClusterRunner(client).compute(graph, nodes, "Lingering")
    until(lambda: graph.token not in known(), "the scheduler to forget the tasks")
    assert theirs.result() == 1


def test_closing_does_not_wait_for_a_running_task(lingering, monkeypatch):
    joined, join = [], threading.Thread.join
    monkeypatch.setattr(
        threading.Thread,
        "join",
        lambda thread, timeout=None: (joined.append(thread), join(thread, timeout)),
    )
    with ctrl_c_once_started(), local_client() as client:
        ClusterRunner(client).compute(*lingering, "Lingering")
    assert not ended.is_set()
    assert started.thread not in joined


def http_routes():
    return dask.config.get("distributed.worker.http.routes")


@pytest.mark.slow
def test_a_killed_worker_is_restarted_however_slowly():
    """Dask would drop it for good after `lost-worker-timeout`: here before any process could start."""
    impatient = {"distributed.deploy.lost-worker-timeout": "1ms"}
    with dask.config.set(impatient), local_client(workers=1, threads=1) as client:
        runner, graph = ClusterRunner(client, timeout=HANG_GUARD), Graph()
        [killed] = client.run(os.getpid).values()
        os.kill(killed, signal.SIGKILL)
        [restarted] = runner.compute(graph, [graph.add("pid", os.getpid)])
        assert restarted != killed
        assert list(client.run(http_routes).values()) == [[]]
        assert set(client.restart_workers(list(client.nthreads()), timeout=HANG_GUARD).values()) == {"OK"}
        assert client.submit(os.getpid).result(HANG_GUARD) != restarted
