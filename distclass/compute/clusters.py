"""Which cluster a job uses: the one it was given, the current one, or a private local one."""

import asyncio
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
from dask.system import cpu_count
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, Nanny, Security, Status, Worker
from distributed.comm import get_address_host, parse_address
from distributed.system import MEMORY_LIMIT
from distributed.versions import get_versions

from distclass.compute.preflight import PACKAGES, Check, Software, Sources
from distclass.compute.runner import DEFAULT_TIMEOUT, ClusterRunner
from distclass.compute.watchdog import LEAST_SILENCE_SECONDS, Watchdog, in_background
from distclass.errors import DistclassError, InputError, missing_extra
from distclass.messages import note
from distclass.options.declared import Cluster
from distclass.options.parsing import PathLike, flag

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
    if (limit := options["memory_limit"]) is not None and memory_bytes(limit) < _LEAST_MEMORY:
        raise InputError(f"--memory-limit {limit!r} is too small: a worker needs at least 400MB.")


def note_idle_cluster(options: Cluster) -> None:
    """Say that a cluster was asked for and not needed. The result is the same, so this is no warning."""
    if given := _given(options, (*EXISTING[1:], *LOCAL, "min_workers", "timeout")):
        note(f"This work needs no cluster, so {', '.join(map(flag, given))} had no effect.")


def _given(options: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    return [name for name in names if options[name] is not None]


def is_left_to_us(options: Cluster) -> bool:
    """Tell that no cluster is asked for, shaped, watched or current."""
    with suppress(ValueError):
        return not Client.current()
    named = dask.config.get("scheduler-address", None) or _dashboard_port()
    return not (named or _given(options, (*EXISTING, *LOCAL, "min_workers", "timeout")))


def is_shaped(options: Cluster) -> bool:
    """Tell whether the options ask for a local cluster."""
    return bool(_given(options, LOCAL))


def _open_client(options: Cluster, timeout: float) -> AbstractContextManager[Client]:
    if options["client"] is not None:
        return nullcontext(options["client"])
    if options["scheduler"] or options["scheduler_file"]:
        return remote_client(options["scheduler"], options["scheduler_file"], timeout)
    if not is_shaped(options):
        with suppress(ValueError):
            return nullcontext(Client.current())
        if address := dask.config.get("scheduler-address", None):
            return remote_client(address, None, timeout)
    return local_client(options["workers"], options["threads"], options["memory_limit"])


@contextmanager
def connect(options: Cluster) -> Iterator[ClusterRunner]:
    """Give a runner on a cluster that has its workers, and the right software on every node."""
    timeout = float(options["timeout"] or DEFAULT_TIMEOUT)
    with _open_client(options, timeout) as client:
        # The nodes of a local cluster share this installation.
        checks = [] if isinstance(client.cluster, LocalCluster) else _checked_software(client, timeout)
        runner = ClusterRunner(client, options["min_workers"] or 1, timeout)
        with runner.checking_workers(*checks):
            yield runner


def _checked_software(client: Client, timeout: float) -> list[Check]:
    """Give the checks of a worker's software. The scheduler must pass them too: it unpickles our graphs."""
    software, sources, node = Software.of_client(), Sources(), "The scheduler"
    ask = partial(Watchdog(client, timeout).ask, client.run_on_scheduler)
    try:
        fault = software.for_scheduler().fault(node, ask(get_versions, PACKAGES))
        fault = fault or sources.fault(node, ask(*sources.question))
    except ImportError as error:
        fault = sources.fault(node, error)
    if fault:
        raise DistclassError(fault)
    return [software, sources]


@contextmanager
def local_client(
    workers: int | None = None, threads: int | None = None, memory_limit: str | float | None = None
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


def memory_bytes(size: str | float) -> int:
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
        raise InputError(missing_extra("DISTCLASS_DASHBOARD", "dashboard"))
    return int(port)


class _Nanny(Nanny):
    async def instantiate(self) -> Status:
        """Older releases of distributed never stop restarting a worker that dies as it first starts."""
        if self.process is not None and self.status in (Status.init, Status.starting):
            return Status.failed
        return await super().instantiate()


def _start(
    workers: int | None, threads: int | None, memory_limit: str | float | None, dashboard_port: int | None
) -> LocalCluster:
    processes = workers is not None or memory_limit is not None
    # Dask's "auto" is a share by threads, and a worker in this process answers for all that the caller holds.
    limit = memory_bytes(memory_limit) if memory_limit is not None else "auto" if processes else MEMORY_LIMIT
    try:
        with dask.config.set(_READ_AT_START | (_WITH_AMPLE_MEMORY if memory_limit is None else {})):
            # A nanny would restart its worker with the configuration of that later moment, so it gets a copy.
            for_nannies: dict[str, Any] = (
                {"config": dask.config.merge(dask.config.config)} if processes else {}
            )
            return LocalCluster(
                n_workers=workers or 1,
                threads_per_worker=threads or max(1, cpu_count() // (workers or 1)),
                memory_limit=limit,
                processes=processes,
                worker_class=_Nanny if processes else Worker,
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


@contextmanager
def remote_client(address: str | None, scheduler_file: PathLike | None, timeout: float) -> Iterator[Client]:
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
