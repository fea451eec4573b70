"""Which cluster a job uses: the one it was given, the current one, or a private local one."""

import asyncio
import json
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask
from dask.system import cpu_count
from dask.utils import parse_bytes, parse_timedelta
from distributed import Client, LocalCluster, Nanny, Security, Worker
from distributed.comm import get_address_host, parse_address

from distclass.compute.runner import DEFAULT_TIMEOUT, ClusterRunner
from distclass.compute.watchdog import LEAST_SILENCE_SECONDS, in_background
from distclass.errors import DistclassError, InputError
from distclass.messages import note

_LEAST_MEMORY = 400e6  # the libraries alone take most of this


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
        if self.memory_limit is not None and memory_bytes(self.memory_limit) < _LEAST_MEMORY:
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
            return remote_client(self.scheduler, self.scheduler_file, self.timeout_seconds)
        if not self._local_options:
            with suppress(ValueError):
                return nullcontext(Client.current())
            if address := dask.config.get("scheduler-address", None):
                return remote_client(address, None, self.timeout_seconds)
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


_CONNECT_SECONDS, _CLOSE_SECONDS = 30, 2
_LOGGERS = ("distributed", "distributed.client", "tornado", "asyncio")
_SILENT = logging.CRITICAL + 1
_TLS_KEYS = (
    "Name their files in DASK_DISTRIBUTED__COMM__TLS__CA_FILE and DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT."
)


@contextmanager
def remote_client(address: str | None, scheduler_file: str | None, timeout: float) -> Iterator[Client]:
    """TLS keys come from Dask's own configuration."""
    address = address or _address_in(os.fspath(scheduler_file or ""))
    _refuse_unusable(address)
    with ExitStack() as quiet:
        quiet.enter_context(_without_dask_logs())
        client = _open(address, min(timeout, _CONNECT_SECONDS))
        try:
            yield client
        finally:
            # With a lost scheduler, closing may go on for long after we have stopped waiting, and log too.
            quiet.callback(client.close)
            wait([in_background(quiet.pop_all().close)], _CLOSE_SECONDS)


def _address_in(scheduler_file: str) -> str:
    """Dask would wait for ever for a file that is absent."""
    try:
        return str(json.loads(Path(scheduler_file).read_bytes())["address"])
    except FileNotFoundError as error:
        raise InputError(
            f"There is no scheduler file {scheduler_file!r}. Start the scheduler first."
        ) from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{scheduler_file!r} cannot be read as a scheduler file. `dask scheduler --scheduler-file` writes one."
        ) from error


def _refuse_unusable(address: str) -> None:
    """A `Client` that fails on these is left half made, and prints a traceback when it is collected."""
    try:
        get_address_host(address)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{address!r} is not a scheduler's address. It should be tcp://HOST:PORT or tls://HOST:PORT."
        ) from error
    try:
        keys = Security().get_connection_args("client")
    except OSError as error:
        raise InputError(f"The TLS keys cannot be loaded ({error}). {_TLS_KEYS}") from error
    is_tls = parse_address(address)[0] in ("tls", "wss")
    if is_tls and keys["ssl_context"] is None:
        raise InputError(f"{address!r} needs TLS keys, and none are configured. {_TLS_KEYS}")
    if keys["require_encryption"] and address.startswith("tcp://"):
        raise InputError(
            f"Dask's configuration requires encryption, so {address!r} should begin with tls://."
        )


def _open(address: str, patience: float) -> Client:
    opening = in_background(Client, address, set_as_default=False, timeout=patience)
    try:
        # Dask's own timeout gives the better reason, but does not cover a scheduler that accepts and is silent.
        return opening.result(max(patience + 1, LEAST_SILENCE_SECONDS))
    except (OSError, RuntimeError) as error:
        raise DistclassError(
            f"No Dask scheduler accepts this client at {address!r} ({str(error) or 'no answer'}). "
            "Check the address, and for tls:// the keys in Dask's configuration."
        ) from error


@contextmanager
def _without_dask_logs() -> Iterator[None]:
    """Dask logs a lost connection as a stream of tracebacks. We report it once, as an error."""
    loggers = map(logging.getLogger, _LOGGERS)
    # One that is silent already is for another job to restore.
    levels = {logger: logger.level for logger in loggers if logger.level != _SILENT}
    for logger in levels:
        logger.setLevel(_SILENT)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
