"""Which cluster a job uses: the one it was given, the current one, or a private local one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, LocalCluster

from distclass.cluster.local import local_client, memory_bytes
from distclass.cluster.remote import remote_client
from distclass.cluster.runner import DEFAULT_TIMEOUT, ClusterRunner
from distclass.errors import DistclassError, InputError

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
