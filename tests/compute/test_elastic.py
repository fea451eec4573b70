"""Clusters whose workers come, go and pause while a job runs."""

import threading
import time
from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster, Status, get_worker
from distributed.system import MEMORY_LIMIT
from pandas.testing import assert_frame_equal
from PIL import Image

import distclass
from distclass.compute import watchdog
from distclass.compute.clusters import local_client
from distclass.compute.graph import Graph
from distclass.compute.runner import ClusterRunner
from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError
from distclass.store.location import Location
from tests.compute.nodes import HANG_GUARD, kill_tree, outcome, result_of, until, where
from tests.compute.traps import killing
from tests.samples import read

go_on, met = threading.Event(), set()  # in-process workers share these with the test


@pytest.fixture(autouse=True)
def _hurried(monkeypatch):
    monkeypatch.setattr(watchdog, "POLL_SECONDS", 0.05)
    go_on.clear()
    met.clear()
    yield
    go_on.set()


@contextmanager
def cluster_of(workers, memory_limit=0):
    """Workers in this process, of one thread each, named 0, 1 and so on as they start."""
    on_loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    shape = {"n_workers": workers, "threads_per_worker": 1, "memory_limit": memory_limit, "processes": False}
    with (
        LocalCluster(**shape, **on_loopback, scheduler_kwargs={"dashboard": False}) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield cluster, client


def locate(graph, _item):
    return graph.add("where", where)


def test_an_adaptive_cluster_starts_from_zero_and_again_in_the_middle_of_a_job(work):
    with cluster_of(0) as (cluster, client):
        cluster.adapt(minimum=0, maximum=1, interval="20ms", wait_count=1)
        with Workspace(work, {"client": client}) as job:
            [first] = job.map("where", where, [0])
            until(lambda: not cluster.scheduler.workers, "the cluster to scale to zero")
            assert list(job.map("where", where, [0], reads=[Location.of(__file__)])) != [first]
        until(lambda: not cluster.scheduler.tasks, "the scheduler to forget the tasks")


def meet(workers):
    """No task ends until so many workers have started one."""
    met.add(where())
    if len(met) >= workers:
        go_on.set()
    assert go_on.wait(HANG_GUARD)
    return where()


def test_the_window_makes_an_adaptive_cluster_grow(work):
    with cluster_of(0) as (cluster, client):
        cluster.adapt(minimum=0, maximum=3, interval="20ms")
        with Workspace(work, {"client": client}) as job:
            assert len(set(job.map("meet", meet, [3] * 100))) >= 3


@pytest.mark.slow
def test_a_verb_calls_up_its_min_workers_on_an_adaptive_cluster(undisturbed, work):
    with cluster_of(0) as (cluster, client):
        cluster.adapt(minimum=0, maximum=2, interval="20ms")
        how = {"settings": {"chunk_rows": 300}, "client": client, "min_workers": 2}
        distclass.predict(undisturbed.model, undisturbed.store, work / "out", **how)
    assert_frame_equal(read(work / "out"), undisturbed.rows)


def test_the_wait_for_workers_that_never_come_ends_and_leaves_no_tasks():
    with cluster_of(0) as (cluster, client):
        cluster.adapt(minimum=0, maximum=0)
        with pytest.raises(DistclassError, match=r"has 0 workers after 0\.2 s") as _kept_with_its_frames:
            ClusterRunner(client, timeout=0.2)
        until(lambda: not cluster.scheduler.tasks, "the scheduler to forget the tasks")


@pytest.mark.slow
def test_a_joiner_is_not_asked_for_folders_that_the_job_has_removed_and_leaves_no_probe(own_scheduler, work):
    nodes, gone = own_scheduler, work / "gone"
    first = nodes.start_worker("first")
    gone.mkdir()
    with Workspace(work, {"scheduler": nodes.address}) as job:
        folders = [Location.of(work), Location.of(gone)]
        [used] = job.map("where", where, [0], reads=folders, writes=folders)
        gone.rmdir()
        kill_tree(first)
        nodes.start_worker("late")
        assert list(job.map("where", where, [0])) != [used]
    assert not list(work.iterdir())


@pytest.mark.slow
def test_a_joiner_with_an_empty_mount_fails_the_job_by_name_and_spoils_no_image(scheduler, work, tmp_path):
    mounted, unmounted = tmp_path / "mounted", tmp_path / "unmounted"
    for node in (mounted, unmounted):
        (node / "scans").mkdir(parents=True)
    for number in range(60):
        Image.new("L", (32, 32), number).save(mounted / "scans" / f"{number}.png")
    scans = "/proc/self/cwd/scans"  # one path, and another folder in each process
    first = scheduler.start_worker("first", cwd=mounted)
    scheduler.await_workers(1)
    arguments = (scans, work / "store", "--set", "chunk_rows=2", "--scheduler", scheduler.address, "--json")
    with killing(scheduler, tmp_path / "trap", ["first"], task="ingest", after=0) as trap:
        command = scheduler.start_command("ingest", *arguments, cwd=mounted)
        until(lambda: trap.sprung() or command.poll() is not None, "the job to be under way")
        kill_tree(first)
        scheduler.await_workers(0)
        joiner = scheduler.start_worker("late", cwd=unmounted)
        late = scheduler.await_workers(1)["late"]
        status, lines = outcome(command)
    assert status == 1 and f"Worker {late} cannot see" in lines[-1] and "same path or URL" in lines[-1]
    kill_tree(joiner)
    scheduler.await_workers(0)
    scheduler.start_worker("mended", cwd=mounted)
    result = result_of(scheduler.start_command("ingest", *arguments, cwd=mounted))
    assert (result["rows"], result["failed"]) == (60, 0)


def test_workers_paused_for_memory_end_the_job():
    with cluster_of(1, memory_limit="10MB") as (cluster, client):
        until(lambda: not cluster.scheduler.running, "the worker to pause")
        with pytest.raises(
            DistclassError, match=r"Worker tcp:\S+ has been paused for 0.2 s.* limit of 9.54 MiB"
        ):
            ClusterRunner(client, timeout=0.2).map(locate, [0])


def pause_own_worker():
    """As Dask does for memory, once the other task has arrived."""
    worker = get_worker()
    until(lambda: worker.state.ready and worker.state.executing_count == 1, "the other task")
    worker.loop.add_callback(setattr, worker, "status", Status.paused)
    until(lambda: worker.status == Status.paused, "the pause")


def test_one_paused_worker_that_holds_a_task_ends_the_job():
    with cluster_of(2) as (cluster, client):
        graph, victim = Graph(), cluster.workers[0].address
        tasks = [graph.add("pause", pause_own_worker) for _ in range(2)]
        with (
            dask.annotate(workers=[victim]),
            pytest.raises(DistclassError, match=f"{victim} has been paused"),
        ):
            ClusterRunner(client, timeout=0.2).compute(graph, tasks)


def pause_for_a_while(_item):
    """Pause this worker as Dask does for memory, and go on running for several timeouts."""
    worker = get_worker()
    worker.loop.add_callback(worker.heartbeat)
    worker.loop.add_callback(setattr, worker, "status", Status.paused)
    time.sleep(1)
    return worker.status


@pytest.mark.slow
def test_a_paused_worker_whose_task_still_runs_is_not_stalled(work):
    with cluster_of(1) as (_, client), Workspace(work, {"client": client, "timeout": 0.3}) as job:
        assert list(job.map("pause", pause_for_a_while, [0])) == [Status.paused]


def test_a_worker_in_this_process_may_use_the_whole_machine_with_one_thread():
    with local_client(threads=1) as client:
        [worker] = client.scheduler_info()["workers"].values()
    assert worker["memory_limit"] == MEMORY_LIMIT
