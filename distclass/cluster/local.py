"""The private cluster that a job starts when it is given none."""

import asyncio
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import dask
from dask.system import cpu_count
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, Nanny, Security, Worker

from distclass.errors import DistclassError, InputError
from distclass.messages import note

_LOOPBACK = "127.0.0.1"
_MAIN_GUARD = (
    'Worker processes import the calling script, so put its work under `if __name__ == "__main__":`.'
)
_READ_AT_START = {
    "distributed.scheduler.http.routes": [],  # HTTP has no TLS keys to keep other local users out
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}
# By default a worker that takes 15 s to restart is dropped for good. Dask reads this when the worker dies.
_READ_WHILE_RUNNING = {"distributed.deploy.lost-worker-timeout": "24h"}


@contextmanager
def local_client(
    workers: int | None = None, threads: int | None = None, memory_limit: str | int | None = None
) -> Iterator[Client]:
    """A cluster on loopback, behind throwaway TLS keys. With no `workers`, its one worker is in this process."""
    dashboard_port = _dashboard_port()
    with (
        dask.config.set(_READ_WHILE_RUNNING),
        _start(workers, threads, memory_limit, dashboard_port) as cluster,
    ):
        try:
            with Client(cluster, security=cluster.security, set_as_default=False) as client:
                if dashboard_port:
                    note(f"Dashboard: {cluster.dashboard_link}")
                yield client
        finally:
            cluster.sync(_stop_workers, list(cluster.workers.values()))


def refuse_unguarded_script() -> None:
    """Stop a starting worker that is running its parent's script again, before it touches any output."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "__mp_main__" and frame.f_code.co_name == "<module>":
            sys.exit(f"distclass: {_MAIN_GUARD}")


def memory_bytes(size: str | int) -> int:
    try:
        return int(parse_bytes(size))
    except (ValueError, TypeError) as error:
        raise InputError(f"--memory-limit cannot be {size!r}: it should be a size such as 2GB.") from error


def _dashboard_port() -> int | None:
    port = os.environ.get("DISTCLASS_DASHBOARD")
    if not port:
        return None
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"DISTCLASS_DASHBOARD cannot be {port!r}: it should be a port, such as 8787.")
    if not find_spec("bokeh"):
        raise InputError(
            "DISTCLASS_DASHBOARD needs a package that is not installed: pip install 'distclass[dashboard]'"
        )
    return int(port)


def _start(
    workers: int | None, threads: int | None, memory_limit: str | int | None, dashboard_port: int | None
) -> LocalCluster:
    processes = workers is not None or memory_limit is not None
    try:
        with dask.config.set(_READ_AT_START):
            # A nanny would restart its worker with the configuration of that later moment, so it gets a copy.
            for_nannies: dict[str, Any] = (
                {"config": dask.config.merge(dask.config.config)} if processes else {}
            )
            return LocalCluster(
                n_workers=workers or 1,
                threads_per_worker=threads or max(1, cpu_count() // (workers or 1)),
                memory_limit="auto" if memory_limit is None else memory_bytes(memory_limit),
                processes=processes,
                host=_LOOPBACK,
                protocol="tls://",
                security=Security.temporary(),
                scheduler_port=0,
                dashboard_address=f"{_LOOPBACK}:{dashboard_port or 0}",
                worker_dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": bool(dashboard_port)},
                silence_logs=logging.CRITICAL,
                **for_nannies,
            )
    except RuntimeError as error:
        raise DistclassError(f"The local workers did not start. {_MAIN_GUARD}") from error


async def _stop_workers(workers: list[Worker | Nanny]) -> None:
    """Left to itself the cluster would wait half a minute for each task whose result nobody wants any more."""
    in_process = [worker for worker in workers if isinstance(worker, Worker)]
    await asyncio.gather(*(worker.close(executor_wait=False) for worker in in_process))
