"""Runs graphs, on a Dask cluster or on whatever scheduler is active, and reports their progress."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import dask.threaded
from dask.base import get_scheduler
from dask.system import cpu_count
from distributed import Client, KilledWorker

from distclass.errors import DistclassError, InputError
from distclass.graph import Graph, Node
from distclass.messages import Advance, note, progress
from distclass.plan import Budget
from distclass.storage.cache import reset_cache
from distclass.storage.location import Location

T = TypeVar("T")
_POLL_SECONDS = 0.5
_WORKER_PATIENCE_SECONDS = 300
_WINDOW_PER_THREAD = 32
_STEPS = 1000


class Runner:
    """Runs graphs on the scheduler that Dask's own `compute` would use."""

    @property
    def budget(self) -> Budget:
        return Budget(threads=cpu_count())

    @staticmethod
    def active() -> "Runner":
        owner = getattr(get_scheduler(), "__self__", None)
        return ClusterRunner(owner) if isinstance(owner, Client) else Runner()

    def compute(self, graph: Graph, nodes: Sequence[Node], description: str | None = None) -> list[Any]:
        """The nodes' results. With a description, progress is shown under it."""
        with progress(description, _STEPS) as advance:
            return self._compute(graph, nodes, _in_units(advance, _STEPS))

    def map(
        self, build: Callable[[Graph, T], Node], items: Sequence[T], description: str | None = None
    ) -> list[Any]:
        """The result of a small graph for each item, submitted in windows so that the whole stays bounded."""
        results, size = [], _WINDOW_PER_THREAD * self.budget.threads
        with progress(description, _STEPS * len(items)) as advance:
            for start in range(0, len(items), size):
                graph, window = Graph(), items[start : start + size]
                nodes = [build(graph, item) for item in window]
                results += self._compute(graph, nodes, _in_units(advance, _STEPS * len(window)))
        return results

    def as_scheduler(self) -> AbstractContextManager[Any]:
        """While this is open, Dask collections compute where graphs do."""
        return nullcontext()

    def require_visible(self, *locations: Location) -> None:
        """Fail now if a worker would not find these."""

    def _compute(self, graph: Graph, nodes: Sequence[Node], reached: Callable[[float], None]) -> list[Any]:
        keys = [graph.key_of(node) for node in nodes]
        results = (get_scheduler() or dask.threaded.get)(graph.needed_for(keys), keys)
        reached(1)
        return list(results)


class ClusterRunner(Runner):
    def __init__(self, client: Client) -> None:
        self.client = client
        self._budget = Budget.of_workers([(w["nthreads"], w["memory_limit"]) for w in self._await_workers()])

    @classmethod
    @contextmanager
    def attached(cls, client: Client) -> Iterator["ClusterRunner"]:
        """A runner whose workers have a cache sized for them, emptied again at the end."""
        runner = cls(client)
        limit = runner.budget.task_memory * 3 // 4
        try:
            client.run(reset_cache, limit)
        except ModuleNotFoundError as error:
            raise DistclassError(
                f"A worker cannot import {error.name!r}. Install distclass on every node."
            ) from error
        yield runner
        with suppress(OSError):
            client.run(reset_cache, limit, on_error="ignore")

    @property
    def budget(self) -> Budget:
        return self._budget

    def as_scheduler(self) -> AbstractContextManager[Any]:
        return self.client.as_current()

    def require_visible(self, *locations: Location) -> None:
        for worker, unseen in self.client.run(_unseen, locations).items():
            if unseen:
                raise InputError(
                    f"Worker {worker} cannot see {unseen[0]!r}. Inputs, outputs and --scratch must be on storage "
                    "that every worker reaches under the same path or URL."
                )

    def _compute(self, graph: Graph, nodes: Sequence[Node], reached: Callable[[float], None]) -> list[Any]:
        keys = [graph.key_of(node) for node in nodes]
        tasks = graph.needed_for(keys)
        futures = self.client.get(tasks, keys, sync=False)
        try:
            settled = _settling(futures)
            while futures and not settled.wait(_POLL_SECONDS):
                unfinished = self.client.run_on_scheduler(_unfinished_tasks, graph.token)
                reached(1 - unfinished / len(tasks) if unfinished else 0)
                self._await_workers()
            failed = [future for future in futures if future.done() and future.status != "finished"]
            results = self.client.gather(failed[:1] or futures)
        except KilledWorker as error:
            raise DistclassError(
                f"Workers kept dying during the task {error.task!r}, most likely out of memory. "
                "Give each more memory or fewer threads."
            ) from error
        except BaseException:
            with suppress(Exception):
                self.client.cancel(futures)
            raise
        reached(1)
        return list(results)

    def _await_workers(self) -> list[dict[str, Any]]:
        deadline, told = time.monotonic() + _WORKER_PATIENCE_SECONDS, False
        while not (workers := self.client.scheduler_info(n_workers=-1).get("workers")):
            if time.monotonic() > deadline:
                raise DistclassError(
                    f"The cluster has had no workers for {_WORKER_PATIENCE_SECONDS} s. Start some."
                )
            if not told:
                note("Waiting for a worker to join the cluster.")
            told = True
            time.sleep(_POLL_SECONDS)
        return list(workers.values())


def _settling(futures: list[Any]) -> threading.Event:
    """An event that is set when all have finished, or one has failed."""
    settled, remaining = threading.Event(), iter(range(len(futures) - 1, -1, -1))

    def on_done(future: Any) -> None:
        if next(remaining, 0) == 0 or future.status != "finished":
            settled.set()

    for future in futures:
        future.add_done_callback(on_done)
    return settled


def _in_units(advance: Advance, units: int) -> Callable[[float], None]:
    """Turns the share reached so far into steps forward."""
    done = 0

    def reached(share: float) -> None:
        nonlocal done
        step = max(0, int(share * units) - done)
        done += step
        advance(step)

    return reached


def _unfinished_tasks(token: str, dask_scheduler: Any) -> int:
    groups = [group for name, group in dask_scheduler.task_groups.items() if name.endswith(token)]
    return sum(
        group.states[state] for group in groups for state in ("waiting", "queued", "no-worker", "processing")
    )


def _unseen(locations: Sequence[Location]) -> list[Location]:
    return [location for location in locations if not location.exists()]
