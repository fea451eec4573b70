"""Jobs on one long-lived cluster of two workers, whose nannies restart them."""

import os
import signal

import pytest
from pandas.testing import assert_frame_equal

import distclass
from distclass.errors import DistclassError
from tests.compute.nodes import only_error, result_of, until
from tests.compute.traps import freezing, killing
from tests.samples import cases, read

pytestmark = pytest.mark.slow
WORKERS = ["first", "second"]
SMALL_PARTS = ("--set", "chunk_rows=20", "--quiet")


@pytest.fixture(scope="module")
def started(scheduler):
    for name in WORKERS:
        scheduler.start_worker(name, "--nanny")
    return scheduler


@pytest.fixture
def nodes(started):
    started.await_workers(2)
    return started


def assert_both_were_replaced(nodes, trap):
    assert sorted(trap.sprung()) == WORKERS
    nodes.await_workers(2)
    assert not set(nodes.client.run(os.getpid).values()) & set(trap.sprung().values())


def test_each_worker_killed_during_train_gives_the_same_model(nodes, undisturbed, work, tmp_path):
    with killing(nodes, tmp_path / "trap", WORKERS, after=6) as trap:
        arguments = (undisturbed.store, work / "model", "--scheduler", nodes.address, "--json")
        result = result_of(nodes.start_command("train", *arguments))
        assert_both_were_replaced(nodes, trap)
    assert result["model_id"] == undisturbed.model_id


def test_each_worker_killed_during_predict_gives_the_same_rows(nodes, undisturbed, work, tmp_path):
    with killing(nodes, tmp_path / "trap", WORKERS, task="fuse-and-deliver", after=2) as trap:
        arguments = (undisturbed.model, undisturbed.store, work / "out", "--scheduler-file", nodes.file)
        result_of(nodes.start_command("predict", *arguments, *SMALL_PARTS, "--json"))
        assert_both_were_replaced(nodes, trap)
    assert_frame_equal(read(work / "out"), undisturbed.rows, check_exact=True)
    parts = [f"part-{number:08d}.parquet" for number in range(30)]
    assert sorted(path.name for path in (work / "out").iterdir()) == ["_SUCCESS", *parts]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_no_tasks_and_only_what_the_next_attempt_takes_over(
    nodes, undisturbed, work, tmp_path, number, status
):
    with freezing(nodes, tmp_path / "trap", "first", task="fuse-and-deliver") as trap:
        arguments = (undisturbed.model, undisturbed.store, work / "out", "--scheduler", nodes.address)
        command = nodes.start_command("predict", *arguments, *SMALL_PARTS)
        until(trap.sprung, "the job to be under way")
        assert nodes.task_count() > 0
        command.send_signal(number)
        assert "Interrupted" in only_error(command, status)
        until(lambda: nodes.task_count() == 0, "the scheduler to forget the tasks")
    until(lambda: not any(nodes.client.run(_tasks_held).values()), "the thawed worker to end its task")
    finished = [len(read(part)) for part in work.glob(".distclass-partial-*/part-*.parquet")]
    assert len(list(work.iterdir())) == bool(finished)
    again = result_of(nodes.start_command("predict", *arguments, *SMALL_PARTS, "--json"))
    assert (again["resumed"], [path.name for path in work.iterdir()]) == (sum(finished), ["out"])
    assert_frame_equal(read(work / "out"), undisturbed.rows, check_exact=True)


def _tasks_held(dask_worker):
    return len(dask_worker.state.tasks)


def test_two_jobs_share_the_cluster_from_other_folders(nodes, undisturbed, work, tmp_path):
    """Paths are relative to each client's folder, which is not the workers'."""

    def start(name):
        (work / name).mkdir()
        (work / name / "model").symlink_to(undisturbed.model)
        (work / name / "store").symlink_to(undisturbed.store)
        arguments = ("predict", "model", "store", "out", *SMALL_PARTS, "--json")
        return nodes.start_command(*arguments, cwd=work / name, DASK_SCHEDULER_ADDRESS=nodes.address)

    with freezing(nodes, tmp_path / "trap", "first", task="fuse-and-deliver") as trap:
        early = start("early")
        until(trap.sprung, "the first job to be under way")
        early.send_signal(signal.SIGSTOP)  # it keeps its tasks on the cluster while the other job runs
    result_of(start("late"))
    assert nodes.task_count() > 0
    early.send_signal(signal.SIGCONT)
    result_of(early)
    for name in ("early", "late"):
        assert_frame_equal(read(work / name / "out"), undisturbed.rows, check_exact=True)
    assert not (nodes.folder / "out").exists()
    until(lambda: nodes.task_count() == 0, "the scheduler to forget the tasks")


def test_a_worker_that_cannot_see_the_store_fails_the_job_early(nodes, undisturbed, work, monkeypatch):
    monkeypatch.chdir(undisturbed.store.parent)
    unshared = "/proc/self/cwd/store"  # one path, and another folder in each process
    with pytest.raises(DistclassError, match=rf"Worker tcp://127.0.0.1:\d+ cannot see '{unshared}"):
        distclass.train(unshared, work / "model", scheduler=nodes.address)
    assert not list(work.iterdir())


def test_a_worker_whose_writes_do_not_arrive_fails_the_job_early(nodes, undisturbed):
    unshared = "memory://unshared/out"
    with pytest.raises(DistclassError, match=r"Worker tcp://127.0.0.1:\d+ cannot write to 'memory:"):
        distclass.predict(undisturbed.model, undisturbed.store, unshared, scheduler=nodes.address)


def test_the_client_reads_a_table_that_the_workers_cannot_see(nodes, cases_model, work, monkeypatch, caplog):
    monkeypatch.chdir(work)
    cases().to_parquet("cases.parquet")
    with caplog.at_level("INFO", "distclass"):
        unshared = "/proc/self/cwd/cases.parquet"
        distclass.predict(cases_model, unshared, work / "out", scheduler=nodes.address)
    assert "The workers cannot see" in caplog.text
    distclass.predict(cases_model, "cases.parquet", work / "alone")
    assert_frame_equal(read(work / "out"), read(work / "alone"), check_exact=True)
