"""Which cluster a job uses: the one it was given, the current one, or a private local one."""

import json
import logging
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, Security, Worker
from distributed.comm import get_address_host
from distributed.system import MEMORY_LIMIT

from distclass.compute.runner import DEFAULT_TIMEOUT, ClusterRunner
from distclass.compute.watchdog import LEAST_SILENCE_SECONDS, in_background
from distclass.errors import DistclassError, InputError, missing_extra
from distclass.messages import note
from distclass.options.declared import Cluster
from distclass.options.parsing import PathLike, flag
from distclass.store.cache import reset_cache

EXISTING, LOCAL = ("client", "scheduler", "scheduler_file"), ("workers", "threads", "memory_limit")
_LEAST_MEMORY = 400e6  # the libraries alone take most of this
_LOOPBACK = "127.0.0.1"
_MAIN_GUARD = (
    'Worker processes import the calling script, so put its work under `if __name__ == "__main__":`.'
)
_READ_AT_START = {
    "distributed.scheduler.http.routes": [],  # HTTP has no TLS keys to keep other local users out
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}
# Dask has malloc hand all freed memory back at once. Fetching it again for each block costs a fifth of the time.
_WITH_AMPLE_MEMORY = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
# By default a worker that takes 15 s to restart is dropped for good. Dask reads this when the worker dies.
_READ_WHILE_RUNNING = {"distributed.deploy.lost-worker-timeout": "24h"}
_CONNECT_SECONDS, _CLOSE_SECONDS = 30, 2
_LOGGERS = ("distributed", "distributed.client", "tornado", "asyncio")
_SILENT = logging.CRITICAL + 1
_TLS_KEYS = (
    "Name their files in DASK_DISTRIBUTED__COMM__TLS__CA_FILE and DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT."
)


def check_cluster(options: Cluster) -> None:
    """Refuse options that cannot go together, before anything is read."""
    given = _given(options, EXISTING) + _given(options, LOCAL)[:1]
    if len(given) > 1:
        first, second = ("client=" if name == "client" else flag(name) for name in given[:2])
        raise InputError(f"{first} and {second} ask for different clusters. Give only one of them.")
    limit = options["memory_limit"]
    try:
        if limit is not None and parse_bytes(limit) < _LEAST_MEMORY:
            raise ValueError
    except (ValueError, TypeError):
        raise InputError(
            f"--memory-limit cannot be {limit!r}: a worker needs at least 400MB, such as 2GB."
        ) from None


def _given(options: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    return [name for name in names if options[name] is not None]


def is_left_to_us(options: Cluster) -> bool:
    """Tell that no cluster is asked for, shaped, watched or current."""
    with suppress(ValueError):
        return not Client.current()
    named = dask.config.get("scheduler-address", None) or _dashboard_port()
    return not (named or _given(options, (*EXISTING, *LOCAL, "min_workers", "timeout")))


def _open_client(options: Cluster, timeout: float) -> AbstractContextManager[Client]:
    if options["client"] is not None:
        return nullcontext(options["client"])
    if options["scheduler"] or options["scheduler_file"]:
        return remote_client(options["scheduler"], options["scheduler_file"], timeout)
    if not _given(options, LOCAL):
        with suppress(ValueError):
            return nullcontext(Client.current())
        if address := dask.config.get("scheduler-address", None):
            return remote_client(address, None, timeout)
    return local_client(options["workers"], options["threads"], options["memory_limit"])


@contextmanager
def connect(options: Cluster) -> Iterator[ClusterRunner]:
    """Give a runner on a cluster that has its workers, the right software on every node, and empty caches."""
    timeout = float(options["timeout"] or DEFAULT_TIMEOUT)
    with _open_client(options, timeout) as client:
        runner = ClusterRunner(client, options["min_workers"] or 1, timeout)
        empty_cache = partial(reset_cache, runner.budget.cache_memory)
        runner.preflight.start(runner.is_local, empty_cache)
        yield runner
        with suppress(DistclassError):  # the work is done, whatever happens to the cluster now
            runner.on_each_worker(empty_cache)


@contextmanager
def local_client(
    workers: int | None = None, threads: int | None = None, memory_limit: str | float | None = None
) -> Iterator[Client]:
    """Start a cluster on loopback, behind throwaway TLS keys. With no `workers`, its one worker is in this process."""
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
            # Left to itself the cluster would wait half a minute for each task whose result nobody wants.
            for worker in list(cluster.workers.values()):
                if isinstance(worker, Worker):
                    cluster.sync(worker.close, executor_wait=False)


def refuse_unguarded_script() -> None:
    """Stop a starting worker that is running its parent's script again, before it touches any output."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__") == "__mp_main__" and frame.f_code.co_name == "<module>":
            sys.exit(f"distclass: {_MAIN_GUARD}")


def _dashboard_port() -> int | None:
    port = os.environ.get("DISTCLASS_DASHBOARD")
    if not port:
        return None
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"DISTCLASS_DASHBOARD cannot be {port!r}: it should be a port, such as 8787.")
    if not find_spec("bokeh"):
        raise InputError(missing_extra("DISTCLASS_DASHBOARD", "dashboard"))
    return int(port)


def _start(
    workers: int | None, threads: int | None, memory_limit: str | float | None, dashboard_port: int | None
) -> LocalCluster:
    processes = workers is not None or memory_limit is not None
    try:
        with dask.config.set(_READ_AT_START | (_WITH_AMPLE_MEMORY if memory_limit is None else {})):
            # A nanny would restart its worker with the configuration of that later moment, so it gets a copy.
            for_nannies: dict[str, Any] = (
                {"config": dask.config.merge(dask.config.config)} if processes else {}
            )
            return LocalCluster(
                n_workers=workers or 1,
                threads_per_worker=threads or max(1, CPU_COUNT // (workers or 1)),
                # Dask's "auto" is a share by threads, and a worker in this process answers for all that it holds.
                memory_limit=memory_limit or ("auto" if processes else MEMORY_LIMIT),
                processes=processes,
                # Older releases of distributed never stop restarting a worker that dies as it first starts.
                death_timeout=DEFAULT_TIMEOUT,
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
    except (RuntimeError, TimeoutError) as error:
        raise DistclassError(f"The local workers did not start. {_MAIN_GUARD}") from error


@contextmanager
def remote_client(address: str | None, scheduler_file: PathLike | None, timeout: float) -> Iterator[Client]:
    """Connect to a scheduler. TLS keys come from Dask's own configuration."""
    address = address or _address_in(os.fspath(scheduler_file or ""))
    _refuse_unusable(address)
    with ExitStack() as quiet:
        # Dask logs a lost connection as a stream of tracebacks. We report it once, as an error.
        for logger in map(logging.getLogger, _LOGGERS):
            if logger.level != _SILENT:  # else it is for another job to restore
                quiet.callback(logger.setLevel, logger.level)
                logger.setLevel(_SILENT)
        client = _open(address, min(timeout, _CONNECT_SECONDS))
        try:
            yield client
        finally:
            # With a lost scheduler, closing may go on for long after we have stopped waiting, and log too.
            quiet.callback(client.close)
            wait([in_background(quiet.pop_all().close)], _CLOSE_SECONDS)


def _address_in(scheduler_file: str) -> str:
    """Read a scheduler file. Dask would wait for ever for one that is absent."""
    try:
        return str(json.loads(Path(scheduler_file).read_bytes())["address"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{scheduler_file!r} cannot be read as a scheduler file ({error}). "
            "Start the scheduler first, with `dask scheduler --scheduler-file`."
        ) from error


def _refuse_unusable(address: str) -> None:
    """Refuse a bad address or keys, on which a `Client` is left half made, and later prints a traceback."""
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
    if address.startswith(("tls://", "wss://")) and keys["ssl_context"] is None:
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
