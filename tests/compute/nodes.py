"""Real `dask scheduler` and `dask worker` processes on loopback, and commands that run beside a test."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from distributed import Client, get_worker

REPOSITORY = Path(__file__).resolve().parents[2]
HANG_GUARD = 300
_ON_LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")


def soon(condition, seconds=60):
    """The first true value of `condition`, or its last false one when the time is up."""
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


def until(condition, what):
    found = soon(condition, HANG_GUARD)
    assert found, f"gave up waiting for {what}"
    return found


def where(*_):
    return get_worker().address


def kill_tree(process):
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class Nodes(ExitStack):
    """A scheduler and the workers that a test adds. They work in a folder of their own, not the client's."""

    def __init__(self, folder, **scheduler_environment):
        super().__init__()
        self.folder, self.file = folder, folder / "scheduler.json"
        self._scheduler_environment = scheduler_environment

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            arguments = ("scheduler", *_ON_LOOPBACK, "--port", 0, "--scheduler-file", self.file)
            self.scheduler = self._dask(*arguments, **self._scheduler_environment)
            self.address = until(self._announced_address, "the scheduler")
            self.client = Client(self.address, set_as_default=False, timeout=HANG_GUARD)
            self.callback(self.client.close)
            on_failure.pop_all()
        return self

    def start_worker(self, name, *options, **environment):
        options = options or ("--no-nanny",)
        shape = ("--nthreads", 1, "--memory-limit", "4GB", "--name", name)
        return self._dask("worker", self.address, *_ON_LOOPBACK, *shape, *options, **environment)

    def start_workers_in_one_process(self, count):
        options = {"nthreads": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        spec = {f"light-{number}": {"cls": "distributed.Worker", "opts": options} for number in range(count)}
        return self._dask("spec", self.address, "--spec", json.dumps(spec))

    def await_workers(self, count):
        """Their addresses by name, once there are just so many."""
        until(lambda: len(self._workers()) == count, f"{count} workers")
        return {worker["name"]: address for address, worker in self._workers().items()}

    def task_count(self):
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    def start_command(self, *arguments, cwd=None, **environment):
        command = [sys.executable, "-m", "distclass", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell starts its background jobs with SIGINT ignored, and a child would inherit that.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        process = self.enter_context(
            subprocess.Popen(command, cwd=cwd, env=os.environ | environment, **pipes)
        )
        signal.signal(signal.SIGINT, handler)
        self.callback(kill_tree, process)
        return process

    def _workers(self):
        return self.client.scheduler_info(n_workers=-1)["workers"]

    def _announced_address(self):
        assert self.scheduler.poll() is None, (self.folder / "log").read_text()
        with suppress(FileNotFoundError, json.JSONDecodeError):
            return json.loads(self.file.read_text())["address"]

    def _dask(self, *arguments, cwd=None, **environment):
        usual = {"PYTHONPATH": str(REPOSITORY), "DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        with open(self.folder / "log", "a") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *map(str, arguments)],
                cwd=cwd or self.folder,
                env=os.environ | usual | environment,
                stdout=log,
                stderr=log,
            )
        self.callback(kill_tree, process)
        return process


def outcome(command):
    """The exit status and the lines of stderr."""
    _, errors = command.communicate(timeout=HANG_GUARD)
    return command.returncode, errors.splitlines()


def result_of(command):
    output, errors = command.communicate(timeout=HANG_GUARD)
    assert command.returncode == 0, errors
    return json.loads(output)


def only_error(command, status=1):
    """The message of a failed `--quiet` command, which must be all that it said."""
    found, lines = outcome(command)
    assert (found, len(lines)) == (status, 1), "\n".join(lines)
    assert lines[0].startswith("Error: ")
    return lines[0]
