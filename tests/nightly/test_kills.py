"""Runs in processes of their own: killed, out of space, and started together."""

import multiprocessing
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import sys
import threading
from itertools import count

import pytest

from distclass import DistclassError
from distclass.nightly.run import run
from tests.nightly.nights import Site, assert_same, read

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")]
KILLS = 20
_CHANGES = {"os.rename", "os.link", "os.mkdir", "os.remove", "os.rmdir"}


@pytest.fixture(scope="module")
def forks():
    """Processes that start with everything imported, so that kills land in the work."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["distclass.nightly.run", "distclass.images.extractors", "pandas", "pytest"]
    )
    return context


def exit_status(process):
    process.join(300)
    if process.is_alive():
        process.kill()
    return process.exitcode


def started(forks, function, *arguments):
    process = forks.Process(target=function, args=arguments)
    process.start()
    return process


def run_as_a_command(job):
    try:
        run(job, threads=2)
    except DistclassError as error:
        sys.exit(error.exit_status)
    except OSError:
        sys.exit(1)


def run_until(job, fatal_step, log):
    """Every change to a file of the output is a step. SIGKILL comes at `fatal_step`; without one, they are logged."""
    output, numbers, steps = str(job.parent / "scores"), count(), []

    def watch(event, arguments):
        is_change = event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_change and str(arguments[0]).startswith(output):
            steps.append(f"{threading.current_thread().name}\t{arguments[event in ('os.rename', 'os.link')]}")
            if next(numbers) == fatal_step:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    run_as_a_command(job)
    log.write_text("\n".join(steps))


def run_with_small_files(job):
    resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
    run_as_a_command(job)


def run_at_the_signal(job, barrier):
    barrier.wait(120)
    run_as_a_command(job)


def give_it_work(site):
    """After one run: new, replaced and deleted images and a new model, so that every stage has something to do."""
    site.configure(keep_runs=1, chunk_rows=4)
    site.run()
    for number in range(6):
        site.add(f"new/{number}.png", 100 + 25 * number, number)
    site.add("dark/0.png", 240)
    for number in (1, 2):
        (site.archive / f"light/{number}.png").unlink()
    site.use("strict")
    return site.published(), site.from_nothing()


def copy_of(site, folder):
    shutil.copytree(site.folder, folder)
    copy = Site(folder, site.models, site.client)
    copy.tables = site.tables
    copy.configure()
    return copy


def test_after_sigkill_at_any_moment_the_published_run_is_whole_and_the_next_is_right(
    site, forks, tmp_path_factory
):
    old, new = give_it_work(site)
    trials, chance = tmp_path_factory.mktemp("trials"), random.Random(0)
    rehearsal = copy_of(site, trials / "rehearsal")
    assert exit_status(started(forks, run_until, rehearsal.job, None, trials / "steps")) == 0
    steps = [line.split("\t") for line in (trials / "steps").read_text().splitlines()]
    by_tasks = {path for thread, path in steps if thread not in ("MainThread", "distclass-lease")}
    # So a stale task can harm no run
    assert by_tasks and all("/scores/cache/" in path or "/scores/.work/" in path for path in by_tasks)

    last = sum(thread != "distclass-lease" for thread, _ in steps) - 1
    publishing = next(number for number, (_, path) in enumerate(steps) if path.endswith("latest.json"))
    batches = [number for number, (_, path) in enumerate(steps) if re.search("/images/.*parquet", path)]
    spread = [int((share + chance.random()) * last / (KILLS - 2)) for share in range(KILLS - 2)]
    outcomes, work_left = set(), set()
    for trial, fatal_step in enumerate([*spread, batches[1], publishing, publishing + 1]):
        copy = copy_of(site, trials / str(trial))
        assert (
            exit_status(started(forks, run_until, copy.job, fatal_step, trials / "unused")) == -signal.SIGKILL
        )
        is_new = copy.latest()["model_id"] == new["model_id"][0]
        assert_same(copy.published(), new if is_new else old)

        replaced, result = copy.latest(), copy.run()
        assert_same(copy.published(), new)
        assert copy.run_ids() == [replaced["run_id"], result["run_id"]]
        models = {path.name for path in (copy.output / "models").iterdir()}
        assert models == {replaced["model_id"], result["model_id"]}
        assert not list((copy.output / ".work").iterdir())
        outcomes.add(is_new)
        work_left.add(result["extracted"])
    assert outcomes == {False, True}
    assert work_left == {7, 3, 0}  # it resumed from each batch of four


@pytest.fixture
def small_disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk")
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder]).returncode
    ):
        pytest.skip("a tmpfs cannot be mounted here")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_leaves_the_published_run_whole(site, small_disk):
    site.output = small_disk / "scores"
    site.configure(output=str(site.output))
    old, new = give_it_work(site)
    ballast, failures = small_disk / "ballast", 0
    for room in range(0, 2**20, 40 * 2**10):  # a little more each time, so that it fills at every stage
        ballast.unlink(missing_ok=True)
        ballast.write_bytes(bytes(max(0, shutil.disk_usage(small_disk).free - room)))
        try:
            site.run()
            break
        except (OSError, DistclassError) as error:
            assert "No space left" in str(error)
        failures += 1
        assert_same(site.published(), old)
    assert failures >= 2
    assert_same(site.published(), new)
    ballast.unlink()
    assert_same(read(site.run()["predictions"]), new)


def test_writes_that_are_cut_short_leave_the_published_run_whole(site, forks):
    old, new = give_it_work(site)
    assert exit_status(started(forks, run_with_small_files, site.job)) == 1
    assert_same(site.published(), old)
    site.run()
    assert_same(site.published(), new)


def test_two_runs_started_together_publish_once(site, forks):
    barrier = forks.Barrier(2)
    processes = [started(forks, run_at_the_signal, site.job, barrier) for _ in range(2)]
    assert sorted(map(exit_status, processes)) == [0, 75]
    assert site.run_ids() == [site.latest()["run_id"]]
    assert len(site.published()) == 10
