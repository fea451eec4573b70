"""`Workspace.map`, on threads and on a cluster: results in order, through a bounded window."""

import threading
import time
import warnings
from collections.abc import Sequence
from contextlib import closing
from contextvars import ContextVar
from functools import partial
from itertools import count, islice, pairwise

import pytest
from dask.system import cpu_count

from distclass.compute.clusters import local_client
from distclass.compute.graph import each
from distclass.compute.runner import ClusterRunner
from distclass.compute.workspace import Workspace
from distclass.messages import gathering, warn
from tests.compute.nodes import HANG_GUARD, until

BATCH = 32  # for the two threads of `client`

# In-process workers share these with the test.
go_on, ran, callers = threading.Event(), set(), ContextVar("callers", default="unset")


@pytest.fixture(autouse=True)
def _fresh():
    go_on.clear()
    ran.clear()
    yield
    go_on.set()


@pytest.fixture
def on_cluster(client, work):
    with Workspace(work, {"client": client}) as workspace:
        yield workspace


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request, client, work):
    with Workspace(work, {"client": client} if request.param == "cluster" else {}) as workspace:
        yield workspace


def held(number):
    assert go_on.wait(HANG_GUARD)
    return number


def our_tasks(client, name):
    return client.run_on_scheduler(
        lambda dask_scheduler: sum(name in str(key) for key in dask_scheduler.tasks)
    )


class Counted(Sequence):
    """More numbers than could ever be run, which know how many were asked for."""

    pulled = 0

    def __len__(self):
        return 10**15

    def __getitem__(self, at):
        self.pulled = max(self.pulled, at + 1)
        return at


@pytest.mark.parametrize("items", [0, 1, 3 * BATCH + 1])
def test_results_come_in_order(anywhere, items):
    assert list(anywhere.map("negate", int.__neg__, range(items))) == [-number for number in range(items)]


def complain(number):
    warn(f"Item {number % 2} is odd.")
    return callers.get()


@pytest.mark.parametrize("items", [1, 5])
def test_the_client_says_the_tasks_warnings_and_tasks_see_none_of_its_context(anywhere, items):
    before = callers.set("the caller's")
    with gathering() as journal, warnings.catch_warnings(record=True, action="always") as said:
        assert set(anywhere.map("complain", complain, range(items))) == {"unset"}
    callers.reset(before)
    expected = ["Item 0 is odd.", "Item 1 is odd."][:items]
    assert journal.warnings == [str(each.message) for each in said] == expected


def test_one_small_item_starts_no_thread(work):
    with Workspace(work, {}) as workspace:
        assert list(workspace.map("where", lambda _: threading.get_ident(), [0])) == [threading.get_ident()]


def fail_beside_a_slow_one(number):
    if number:
        assert go_on.wait(HANG_GUARD)
        raise KeyError(number)
    go_on.set()
    time.sleep(0.1)
    ran.add(number)


@pytest.mark.skipif(cpu_count() < 2, reason="one core gives one thread")
def test_no_task_outlives_a_failure_on_threads(work):
    with Workspace(work, {}) as workspace, pytest.raises(KeyError):
        list(workspace.map("fail", fail_beside_a_slow_one, [0, 1]))
    assert ran == {0}


def test_items_are_pulled_lazily(anywhere):
    items = Counted()
    with closing(anywhere.map("endless", abs, items)) as results:
        assert items.pulled == 0
        assert list(islice(results, 3)) == [0, 1, 2]
        assert items.pulled <= 9 * 16 * anywhere.runner.budget.threads


def test_closing_cancels_the_rest(on_cluster, client):
    with closing(on_cluster.map("endless", lambda at: at if at < BATCH else held(at), Counted())) as results:
        assert list(islice(results, BATCH)) == list(range(BATCH))
        until(lambda: our_tasks(client, "endless") >= BATCH, "the scheduler to hold the window")
        assert our_tasks(client, "endless") <= 2 * BATCH
    until(lambda: not our_tasks(client, "endless"), "the scheduler to forget the tasks")


def first_waits_for(last, number):
    ran.add(number)
    if len(ran) > last:
        go_on.set()
    return held(number) if number == 0 else number


def test_a_straggler_holds_back_no_work_and_only_so_many_results(on_cluster):
    items, last = Counted(), 8 * BATCH - 1
    with closing(on_cluster.map("lag", partial(first_waits_for, last), items)) as results:
        assert next(results) == 0
        assert items.pulled <= 9 * BATCH
        assert list(islice(results, last)) == list(range(1, last + 1))


def test_a_failure_behind_a_straggler_ends_the_map(on_cluster, client):
    with pytest.raises(ZeroDivisionError):
        list(on_cluster.map("failing", lambda at: 1 / (at - 3 * BATCH) if at else held(0), range(5 * BATCH)))
    until(lambda: not our_tasks(client, "failing"), "the scheduler to forget the tasks")


def test_the_window_is_bounded_in_tasks(client, monkeypatch):
    def build(graph, number):
        return graph.add("sum", sum, each([graph.add("part", abs, number) for _ in range(9)]))

    monkeypatch.setattr("distclass.compute.runner._BATCH_TASKS", 20)
    items = count()
    with closing(ClusterRunner(client).stream(build, items)) as results:
        assert next(results) == 0
        assert next(items) <= 9 * 2 < BATCH


class Adder:
    """Notes how far the items had come each time that the client pickled it. Copies are plain functions."""

    def __init__(self, items):
        self.items, self.sent_at = items, set()

    def __reduce__(self):
        self.sent_at.add(self.items.pulled)
        return partial, (int.__add__, 1000)


def test_the_function_is_sent_once_and_outlives_every_worker(work):
    function = Adder(items := Counted())
    with local_client(threads=1) as client, Workspace(work, {"client": client}) as workspace:
        with closing(workspace.map("add", function, items)) as results:
            found = [next(results)]
            [first] = client.cluster.workers.values()
            client.sync(first.close)
            client.cluster.scale(2)
            assert [*found, *islice(results, 199)] == list(range(1000, 1200))
        assert first.address not in client.nthreads()
        until(lambda: not our_tasks(client, "function"), "the scheduler to forget the function")
    assert len(function.sent_at) == 1


def test_the_window_grows_with_the_cluster(work):
    with local_client(threads=1) as client, Workspace(work, {"client": client}) as workspace:
        items = Counted()
        with closing(workspace.map("grow", abs, items)) as results:
            next(results)
            client.cluster.scale(4)
            client.wait_for_workers(4)
            pulled = [items.pulled for _ in islice(results, 200)]
    assert max(after - before for before, after in pairwise(pulled)) >= 4 * 16


def test_progress_counts_the_items_that_end_behind_a_straggler(client):
    ended = []

    def done(number):
        ended.append(number)
        if len(ended) == 2:
            go_on.set()

    results = ClusterRunner(client).stream(
        lambda graph, at: graph.add("lag", abs if at else held, at), range(3), done
    )
    assert list(results) == [0, 1, 2]
    assert ended[-1] == 0 and sorted(ended) == [0, 1, 2]
