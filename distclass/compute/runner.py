"""Runs graphs, on a Dask cluster or on whatever scheduler is active, and reports their progress."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import dask.threaded
from dask.base import get_scheduler
from dask.local import get_async
from dask.system import cpu_count
from distributed import Client, KilledWorker, LocalCluster
from distributed.comm import CommClosedError

from distclass.compute import preflight
from distclass.compute.admission import Admission
from distclass.compute.gate import JOB
from distclass.compute.graph import Graph, Node
from distclass.compute.plan import Budget
from distclass.compute.watchdog import POLL_SECONDS, Watchdog, in_background
from distclass.compute.window import Window
from distclass.errors import DistclassError
from distclass.messages import Advance, progress
from distclass.store.location import Location

T = TypeVar("T")
DEFAULT_TIMEOUT = 300.0
_TASKS_TO_CALL_A_THREAD = 10  # Dask takes a new task for 0.5 s of work, and wants a thread for every 5 s
_WINDOW_PER_THREAD = 32
_STEPS = 1000


class Runner:
    """Runs graphs on the scheduler that Dask's own `compute` would use."""

    @property
    def budget(self) -> Budget:
        return Budget(threads=cpu_count())

    @property
    def is_local(self) -> bool:
        """Whether tasks run on this machine."""
        return True

    def compute(self, graph: Graph, nodes: Sequence[Node], description: str | None = None) -> list[Any]:
        """The nodes' results. With a description, progress is shown under it."""
        with progress(description, _STEPS) as advance:
            return self._compute(graph, nodes, _in_units(advance, _STEPS))

    def map(
        self, build: Callable[[Graph, T], Node], items: Sequence[T], description: str | None = None
    ) -> list[Any]:
        return list(self.stream(build, items, description, len(items)))

    def stream(
        self,
        build: Callable[[Graph, T], Node],
        items: Iterable[T],
        description: str | None = None,
        total: int | None = None,
    ) -> Iterator[Any]:
        """Yield the result of a small graph for each item, in order. Only a window exists at a time."""
        remaining = iter(items)
        with progress(description, total and _STEPS * total) as advance:
            while window := list(islice(remaining, _WINDOW_PER_THREAD * self.budget.threads)):
                graph = Graph()
                nodes = [build(graph, item) for item in window]
                yield from self._compute(graph, nodes, _in_units(advance, _STEPS * len(window)))

    def as_scheduler(self) -> AbstractContextManager[Any]:
        """While this is open, Dask collections compute where graphs do."""
        return nullcontext()

    def require_packages(self, packages: Sequence[str]) -> None:
        """Fail now if a worker lacks any of these optional packages that the client has."""

    def require_visible(self, *locations: Location) -> None:
        """Fail now if a worker would not find these."""

    def require_writable(self, folder: Location) -> None:
        """Fail now if what a worker writes to this folder would not arrive."""

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """The result or exception of each worker that serves the job, by its address."""
        return {"": function(*arguments)}

    @property
    def _get(self) -> Callable[..., Any]:
        return get_scheduler() or dask.threaded.get

    def _compute(self, graph: Graph, nodes: Sequence[Node], reached: Callable[[float], None]) -> list[Any]:
        keys = [graph.key_of(node) for node in nodes]
        results = self._get(graph.needed_for(keys), keys)
        reached(1)
        return list(results)


class OnThreads(Runner):
    """Runs graphs in this process, whatever scheduler is active: for work that a cluster would only delay.

    Dask's own pool would hold up an interrupted process until its tasks end, and a caller may be filling it.
    """

    def __init__(self, budget: Budget | None = None) -> None:
        self._budget = budget or Budget(threads=cpu_count())

    @property
    def budget(self) -> Budget:
        return self._budget

    def _compute(self, graph: Graph, nodes: Sequence[Node], reached: Callable[[float], None]) -> list[Any]:
        keys = [graph.key_of(node) for node in nodes]
        tasks = graph.needed_for(keys)

        def after_task(_key: Any, _result: Any, _tasks: Any, state: dict[str, Any], _worker: Any) -> None:
            reached(len(state["finished"]) / len(tasks))

        callbacks = [(None, None, None, after_task, None)]
        results = get_async(in_background, self.budget.threads, tasks, keys, callbacks=callbacks, chunksize=1)
        reached(1)
        return list(results)


class ClusterRunner(Runner):
    def __init__(self, client: Client, min_workers: int = 1, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.client = client
        self._watchdog = Watchdog(client, timeout)
        self._admission = Admission(client, self._watchdog)
        self._demand: list[Any] = []
        try:
            workers = self._watchdog.await_workers(min_workers, self._call_for_threads)
        except BaseException:
            self._end_demand()
            raise
        self._budget = Budget.of_workers([(worker.threads, worker.memory_limit) for worker in workers])
        self._threads = self._budget.threads  # as last seen. The budget stays, so that one job cuts one way

    @property
    def budget(self) -> Budget:
        return self._budget

    @property
    def is_local(self) -> bool:
        return isinstance(self.client.cluster, LocalCluster)

    def as_scheduler(self) -> AbstractContextManager[Any]:
        return self.client.as_current()

    @contextmanager
    def checking_workers(self, *checks: preflight.Check) -> Iterator[None]:
        """While this is open, a worker gets tasks only once it has passed these checks and those required later."""
        cache = preflight.EmptyCache(self.budget.cache_memory)
        try:
            with self._admission.gating():
                for check in (*checks, cache):
                    self._admission.require(check)
                yield
                with suppress(DistclassError):  # the work is done, whatever happens to the cluster now
                    self._admission.require(cache)
        finally:
            self._end_demand()

    def require_packages(self, packages: Sequence[str]) -> None:
        if packages and not self.is_local:
            self._admission.require(preflight.Software.of_client(packages))

    def require_visible(self, *locations: Location) -> None:
        self._admission.require(preflight.Visible(locations))

    def require_writable(self, folder: Location) -> None:
        self._admission.require(preflight.Writable(folder))

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        workers = self._admission.serving(self._watchdog.workers())
        answers = self._watchdog.ask_workers(workers, function, *arguments)
        return {worker.address: answer for worker, answer in answers.items()}

    def stream(
        self,
        build: Callable[[Graph, T], Node],
        items: Iterable[T],
        description: str | None = None,
        total: int | None = None,
    ) -> Iterator[Any]:
        """The window slides: a slow item holds back the results after it, and not their work."""
        window = Window(partial(self._submit, fifo_timeout=0), build, items)  # earlier batches go first
        with (
            progress(description, total) as advance,
            closing(window),
            self._cancelling(lambda: window.futures),
        ):
            poll_is_due = self._watchdog.start_polling()
            window.fill(self._threads)
            while batches := window.results:
                if not batches[0].done():
                    wait([batch for batch in batches if not batch.done()], POLL_SECONDS, FIRST_COMPLETED)
                done = [batch for batch in batches if batch.done()]
                for batch in done:
                    self._checked(batch)
                if poll_is_due():
                    self._check_workers()
                results = window.take() if batches[0] in done else []
                advance(window.newly_finished())
                window.fill(self._threads)
                if results:
                    yield from results
                    self._watchdog.restart_clock()  # the caller's time is not the cluster's

    def _compute(self, graph: Graph, nodes: Sequence[Node], reached: Callable[[float], None]) -> list[Any]:
        keys = [graph.key_of(node) for node in nodes]
        tasks = graph.needed_for(keys)
        futures = self._submit(tasks, keys)
        with self._cancelling(lambda: futures):
            # `gather` returns at the first failure, and itself waits for results that were lost with a worker.
            results = in_background(self.client.gather, futures)
            poll_is_due, share = self._watchdog.start_polling(), 0.0
            while wait([results], POLL_SECONDS).not_done:
                if poll_is_due():
                    self._check_workers()
                    left = self._watchdog.ask(self.client.run_on_scheduler, _unfinished_tasks, graph.token)
                    share = 1 - left / len(tasks) if left else 0
                reached(share)
            found = self._checked(results)
        reached(1)
        return found

    def _submit(self, tasks: dict[Any, Any], keys: list[Any], **options: Any) -> list[Any]:
        if self.client.status != "running":
            raise self._watchdog.lost()
        with dask.annotate(**{JOB: self._watchdog.job}):
            futures = list(self.client.get(tasks, keys, sync=False, **options))
        self._end_demand()
        return futures

    def _call_for_threads(self, threads: int) -> None:
        """An adaptive cluster starts workers only for tasks. These can run nowhere, and wait until real ones come."""
        if missing := range(len(self._demand), _TASKS_TO_CALL_A_THREAD * threads):
            nowhere = [self._watchdog.job]
            self._demand += self.client.map(
                int, missing, key="waiting-for-workers", workers=nowhere, pure=False
            )

    def _end_demand(self) -> None:
        demand, self._demand = self._demand, []
        for future in demand:
            future.release()

    @contextmanager
    def _cancelling(self, futures: Callable[[], list[Any]]) -> Iterator[None]:
        """Whatever ends the block early cancels these futures."""
        try:
            yield
        except BaseException:
            self._watchdog.tell(self.client.cancel, futures())
            raise

    def _check_workers(self) -> None:
        workers = self._watchdog.workers()
        self._admission.review(workers)
        serving, refusals = self._admission.serving(workers), self._admission.refusals(workers)
        self._watchdog.check_pulse(serving, refusals, joining=len(serving) + len(refusals) < len(workers))
        self._watchdog.check_memory(serving)
        self._threads = sum(worker.threads for worker in serving)

    def _checked(self, results: Future[Any]) -> list[Any]:
        try:
            return list(results.result())
        except KilledWorker as error:
            raise DistclassError(
                f"Workers kept dying during the task {error.task!r}, most likely out of memory. "
                "Give each more memory or fewer threads."
            ) from error
        except (CancelledError, asyncio.CancelledError, CommClosedError) as error:
            raise DistclassError(
                "The scheduler was lost, or it cancelled the job's tasks. Check the cluster, and run the job again."
            ) from error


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
