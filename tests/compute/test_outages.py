"""A cluster that stops serving ends the job: status 1, one message, nothing published and the lease free."""

import json
import shutil
import signal
from functools import partial

import pytest
from pandas.testing import assert_frame_equal

from tests.compute.nodes import kill_tree, only_error, result_of, until
from tests.compute.traps import freezing, killing
from tests.samples import read

pytestmark = pytest.mark.slow


@pytest.fixture
def job(undisturbed, work):
    path = work / "job.toml"
    path.write_text(
        f'[predict]\nmodel = "{undisturbed.model}"\ndata = "{undisturbed.store}"\noutput = "scores"\n'
        "settings = { chunk_rows = 20 }\n"
    )
    return path


def start_run(nodes, job, timeout):
    return nodes.start_command("run", job, "--scheduler", nodes.address, "--timeout", timeout, "--quiet")


def assert_ended_cleanly(job):
    scores = job.parent / "scores"
    assert not (scores / "latest.json").exists()
    assert not list(scores.glob("runs/*"))
    assert not list(job.parent.rglob(".distclass-*"))
    [lease] = scores.rglob("000000000001.json")
    assert json.loads(lease.read_text())["released"]


def test_no_workers_at_the_start(scheduler, job):
    message = only_error(start_run(scheduler, job, "1s"))
    assert f"{scheduler.address} has 0 workers after 1 s" in message
    assert_ended_cleanly(job)


def test_all_workers_lost(scheduler, job, tmp_path):
    scheduler.start_worker("only")
    scheduler.await_workers(1)
    with killing(scheduler, tmp_path / "trap", ["only"], task="fuse-and-deliver") as trap:
        message = only_error(start_run(scheduler, job, "2s"))
    assert trap.sprung()
    assert "no live workers for 2 s" in message
    assert_ended_cleanly(job)
    until(lambda: scheduler.task_count() == 0, "the scheduler to forget the tasks")


def test_late_workers_take_the_job_up(scheduler, undisturbed, work, tmp_path):
    """One comes after the job has begun to wait, and dies. The next comes when there is none left."""
    with killing(scheduler, tmp_path / "trap", ["late"], task="fuse-and-deliver", after=3) as trap:
        arguments = (undisturbed.model, undisturbed.store, work / "out", "--set", "chunk_rows=20", "--json")
        command = scheduler.start_command("predict", *arguments, "--scheduler", scheduler.address)
        assert "for workers: 0 of 1" in command.stderr.readline()
        scheduler.start_worker("late")
        until(trap.sprung, "the first worker to die")
        later = scheduler.start_worker("later")
        result_of(command)
    kill_tree(later)
    scheduler.await_workers(0)
    assert_frame_equal(read(work / "out"), undisturbed.rows, check_exact=True)


def test_a_frozen_and_then_a_killed_scheduler(own_scheduler, job, undisturbed, work, tmp_path):
    nodes = own_scheduler
    nodes.start_worker("only")
    nodes.await_workers(1)
    with freezing(nodes, tmp_path / "first-trap", "only", task="fuse-and-deliver") as trap:
        command = start_run(nodes, job, "10s")
        until(trap.sprung, "the job to be under way")
        nodes.scheduler.send_signal(signal.SIGSTOP)
        message = only_error(command)
        nodes.scheduler.send_signal(signal.SIGCONT)
        assert_ended_cleanly(job)  # before the frozen task goes on, and writes to the job's cache
    assert f"The scheduler at {nodes.address} has not answered for 10 s" in message
    until(lambda: nodes.task_count() == 0, "the thawed scheduler to forget the tasks")
    running = partial(nodes.client.run, lambda dask_worker: dask_worker.state.executing_count)
    until(lambda: not any(running().values()), "the thawed task to end")

    shutil.rmtree(work / "scores")
    with freezing(nodes, tmp_path / "second-trap", "only", task="fuse-and-deliver") as trap:
        command = start_run(nodes, job, "1h")  # a closed connection is noticed at once
        until(trap.sprung, "the job to be under way")
        nodes.client.close()
        kill_tree(nodes.scheduler)
        assert "was lost" in only_error(command)
        assert_ended_cleanly(job)

    arguments = (undisturbed.store, work / "model", "--scheduler-file", nodes.file, "--timeout", "1s")
    assert "No Dask scheduler accepts" in only_error(nodes.start_command("train", *arguments, "--quiet"))
