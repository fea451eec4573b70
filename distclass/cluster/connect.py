"""Which cluster a job uses: the one it was given, the current one, or a private local one."""

import logging
import os
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import dask
from dask.system import cpu_count
from dask.utils import parse_bytes, parse_timedelta
from distributed import Client, LocalCluster, Security

from distclass.cluster.runner import DEFAULT_TIMEOUT, ClusterRunner
from distclass.cluster.watchdog import in_background
from distclass.errors import DistclassError, InputError
from distclass.messages import note

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS, _CLOSE_SECONDS = 30, 5
_LEAST_MEMORY = 400e6  # the libraries alone take most of this
_MAIN_GUARD = (
    'Worker processes import the calling script, so put its work under `if __name__ == "__main__":`.'
)
_LOCAL_CONFIG = {
    "distributed.deploy.lost-worker-timeout": "1h",  # else a worker that is slow to restart is dropped for good
    "distributed.scheduler.http.routes": [],  # HTTP has no TLS keys to keep other local users out
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


@dataclass(frozen=True)
class ClusterOptions:
    client: Any = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    workers: int | None = None
    threads: int | None = None
    memory_limit: str | int | None = None
    min_workers: int | None = None
    timeout: str | float | None = None

    def __post_init__(self) -> None:
        existing = [
            name for name in ("client", "scheduler", "scheduler_file") if getattr(self, name) is not None
        ]
        given = existing + self._local_options[:1]
        if len(given) > 1:
            first, second = (
                f"--{name.replace('_', '-')}".replace("--client", "client=") for name in given[:2]
            )
            raise InputError(f"{first} and {second} ask for different clusters. Give only one of them.")
        for name in ("workers", "threads", "min_workers"):
            count = getattr(self, name)
            if count is not None and (not isinstance(count, int) or count < 1):
                raise InputError(
                    f"--{name.replace('_', '-')} cannot be {count!r}: it should be a whole number from 1."
                )
        if self.memory_limit is not None and _bytes(self.memory_limit) < _LEAST_MEMORY:
            raise InputError(
                f"--memory-limit {self.memory_limit!r} is too small: a worker needs at least 400MB."
            )

        if not 0 < self.timeout_seconds < 1e9:
            raise InputError(f"--timeout cannot be {self.timeout!r}: it should be a time such as 30s or 5m.")

    @property
    def timeout_seconds(self) -> float:
        try:
            return DEFAULT_TIMEOUT if self.timeout is None else float(parse_timedelta(self.timeout))
        except (ValueError, KeyError, IndexError, TypeError):
            return 0.0

    @property
    def _local_options(self) -> list[str]:
        return [name for name in ("workers", "threads", "memory_limit") if getattr(self, name) is not None]

    def open_client(self) -> AbstractContextManager[Client]:
        if self.client is not None:
            return nullcontext(self.client)
        if self.scheduler or self.scheduler_file:
            return _remote_client(self.scheduler, self.scheduler_file, self.timeout_seconds)
        if not self._local_options:
            with suppress(ValueError):
                return nullcontext(Client.current())
            if address := dask.config.get("scheduler-address", None):
                return _remote_client(address, None, self.timeout_seconds)
        return local_client(self.workers, self.threads, self.memory_limit)


@contextmanager
def connect(options: ClusterOptions) -> Iterator[ClusterRunner]:
    """A runner on a cluster that has its workers, and the right software on every node."""
    with options.open_client() as client:
        runner = ClusterRunner(client, options.min_workers or 1, options.timeout_seconds)
        if not isinstance(client.cluster, LocalCluster):  # whose nodes share this installation
            runner.check_versions()
        runner.reset_caches()
        yield runner
        with suppress(DistclassError):  # the work is done, whatever happens to the cluster now
            runner.reset_caches()


@contextmanager
def local_client(
    workers: int | None = None, threads: int | None = None, memory_limit: str | int | None = None
) -> Iterator[Client]:
    """A cluster on loopback, behind throwaway TLS keys. With no `workers`, its one worker is in this process."""
    processes = workers is not None or memory_limit is not None
    workers = workers or 1
    security = Security.temporary()
    dashboard = os.environ.get("DISTCLASS_DASHBOARD")
    if dashboard and not find_spec("bokeh"):
        raise InputError(
            "DISTCLASS_DASHBOARD needs a package that is not installed: pip install 'distclass[dashboard]'"
        )
    try:
        with dask.config.set(_LOCAL_CONFIG):
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=threads or max(1, cpu_count() // workers),
                memory_limit="auto" if memory_limit is None else _bytes(memory_limit),
                processes=processes,
                host=_LOOPBACK,
                protocol="tls://",
                security=security,
                scheduler_port=0,
                dashboard_address=f"{_LOOPBACK}:{dashboard or 0}",
                worker_dashboard_address=f"{_LOOPBACK}:0",
                scheduler_kwargs={"dashboard": bool(dashboard)},
                silence_logs=logging.CRITICAL,
            )
    except RuntimeError as error:
        raise DistclassError(f"The local workers did not start. {_MAIN_GUARD}") from error
    with cluster, Client(cluster, security=security, set_as_default=False) as client:
        if dashboard:
            note(f"Dashboard: {cluster.dashboard_link}")
        yield client


def refuse_unguarded_script() -> None:
    """Stop a starting worker that is running its parent's script again, before it touches any output."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "__mp_main__" and frame.f_code.co_name == "<module>":
            sys.exit(f"distclass: {_MAIN_GUARD}")


@contextmanager
def _remote_client(address: str | None, scheduler_file: str | None, timeout: float) -> Iterator[Client]:
    """TLS keys come from Dask's own configuration."""
    scheduler_file = scheduler_file and os.fspath(scheduler_file)
    if scheduler_file and not os.path.isfile(scheduler_file):  # Dask would wait for it for ever
        raise InputError(f"There is no scheduler file {scheduler_file!r}. Start the scheduler first.")
    where, patience = address or scheduler_file, min(timeout, _CONNECT_SECONDS)
    opening = in_background(
        Client, address, scheduler_file=scheduler_file, set_as_default=False, timeout=patience
    )
    try:
        client = opening.result(3 * patience)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{where!r} is not a scheduler that can be reached: {error}") from error
    except (OSError, RuntimeError) as error:
        raise DistclassError(
            f"No Dask scheduler accepts this client at {where!r} ({error or 'no answer'}). "
            "Check the address, and for tls:// the keys in Dask's configuration."
        ) from error
    try:
        yield client
    finally:
        wait([in_background(client.close)], _CLOSE_SECONDS)


def _bytes(size: str | int) -> int:
    try:
        return int(parse_bytes(size))
    except (ValueError, TypeError) as error:
        raise InputError(f"--memory-limit cannot be {size!r}: it should be a size such as 2GB.") from error
