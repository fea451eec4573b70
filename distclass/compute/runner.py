"""The two ways to run a graph: on threads of this process, and on a Dask cluster."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import AbstractContextManager, nullcontext
from contextvars import Context
from itertools import count, islice
from threading import Event
from typing import Any, TypeVar

from dask.highlevelgraph import HighLevelGraph
from dask.local import get_async, get_sync
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, as_completed

from distclass.compute.graph import Graph, Node
from distclass.compute.large_values import sent_ahead
from distclass.compute.plan import Budget
from distclass.compute.preflight import Preflight
from distclass.compute.watchdog import Watchdog, in_background
from distclass.messages import progress
from distclass.store.location import Location

T = TypeVar("T")
Build = Callable[[Graph, T], Node]
_Batches = Generator[list[Any], None, None]  # of futures
DEFAULT_TIMEOUT = 300.0
# A batch of items is one graph, and one message to the scheduler. It is full at the first of these limits.
_BATCH_ITEMS_A_THREAD, _BATCH_TASKS = 16, 5000
_MOST_BATCHES = 8  # counting finished items, whose results wait for their turn behind a straggler


Done = Callable[[int], None]


def _unheeded(_number: int) -> None:
    pass


class Runner:
    """Runs graphs on threads of this process, or else by the `get` function of a Dask scheduler."""

    is_local = True  # whether tasks run on this machine

    def __init__(self, budget: Budget | None = None, get: Callable[..., Any] | None = None) -> None:
        self.budget, self._get = budget or Budget(CPU_COUNT), get
        self.cancelled = Event()  # another thread sets it, to have the work given up

    def compute(self, graph: Graph, nodes: Sequence[Node], description: str | None = None) -> list[Any]:
        """Compute the nodes. With a description, progress is shown under it."""
        keys = [graph.key_of(node) for node in nodes]
        tasks = graph.needed_for(keys)
        if self._get:
            return list(self._get(tasks, keys))
        if len(tasks) == 1:  # as on any other thread, it sees none of the caller's context variables
            return [Context().run(tasks[key]) for key in keys]
        running: set[Future[Any]] = set()

        def submit(*call: Any) -> Future[Any]:
            """Start a task. A pool's threads would hold up an interrupted process until their tasks end."""
            self._unless_cancelled()
            advance(1)
            running.add(future := in_background(*call))
            future.add_done_callback(running.discard)
            return future

        with progress(description, len(tasks)) as advance:
            try:
                return list(get_async(submit, self.budget.threads, tasks, keys, callbacks=(), chunksize=1))
            except BaseException as error:
                # None should write while the caller clears up, but an interrupt must not wait long.
                wait(running.copy(), None if isinstance(error, Exception) else 2)
                raise

    def stream(self, build: Build[T], items: Iterable[T], done: Done = _unheeded) -> Iterator[Any]:
        """Yield the result of a small graph for each item, in order. Only a window of items exists at a time.

        `done` is called with the number of each item as it ends, which may be long before its turn.
        """
        remaining = enumerate(items)
        while batch := list(islice(remaining, 2 * _BATCH_ITEMS_A_THREAD * self.budget.threads)):
            graph = Graph()
            results = self.compute(graph, [build(graph, item) for _, item in batch])
            for (number, _), result in zip(batch, results, strict=True):
                done(number)
                yield result

    def map(self, build: Build[T], items: Sequence[T], description: str | None = None) -> list[Any]:
        return list(with_progress(self.stream(build, items), description, len(items)))

    def as_scheduler(self) -> AbstractContextManager[Any]:
        """Have Dask collections compute where graphs do, within a `with`."""
        return nullcontext()

    def require(self, reads: Iterable[Location] = (), writes: Iterable[Location] = ()) -> None:
        """Fail now if a worker cannot reach these places."""

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Call a function on every worker, and give each one's result or exception by its address."""
        return {"": function(*arguments)}

    def _unless_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise CancelledError


IN_THIS_THREAD = Runner(Budget(), get_sync)


class ClusterRunner(Runner):
    """Runs graphs on a cluster, once that has its workers."""

    def __init__(self, client: Client, min_workers: int = 1, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.client, self.is_local = client, isinstance(client.cluster, LocalCluster)
        self.watchdog = Watchdog(client, timeout)
        self.preflight = Preflight(self.watchdog)
        workers = self.watchdog.await_workers(min_workers).values()
        # The budget stays as workers come and go, so that one job cuts its work one way.
        super().__init__(Budget.of_workers([(each["nthreads"], each["memory_limit"]) for each in workers]))

    def compute(self, graph: Graph, nodes: Sequence[Node], description: str | None = None) -> list[Any]:
        keys = [graph.key_of(node) for node in nodes]
        batches = (self._submit(graph, keys) for _ in range(1))
        return list(with_progress(self._in_order(batches, graph.token), description, len(keys)))

    def stream(self, build: Build[T], items: Iterable[T], done: Done = _unheeded) -> Iterator[Any]:
        """Slide the window, so that a slow item holds back the results after it, and not their work."""
        graph = Graph()
        return self._in_order(self._batches(graph, build, iter(items)), graph.token, done)

    def collect(self, collection: Any, name: str) -> Any:
        """Compute a Dask collection, whose first tasks bear this name."""
        self.watchdog.require_scheduler()
        future = self.client.compute(collection)
        try:
            return self.watchdog.watch(future.result, name, self._unless_cancelled)
        finally:
            future.release()

    def as_scheduler(self) -> AbstractContextManager[Any]:
        return self.client.as_current()

    def require(self, reads: Iterable[Location] = (), writes: Iterable[Location] = ()) -> None:
        self.preflight.require_places(reads, writes)

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        return self.watchdog.ask_workers(function, *arguments)

    def _batches(self, graph: Graph, build: Build[T], items: Iterator[T]) -> _Batches:
        """Submit the next batch of items each time one is asked for. Its size follows the cluster's."""
        held = []  # the scheduler keeps what has a future
        while True:
            keys, threads = [], sum(self.watchdog.ask(self.client.nthreads).values())
            for item in islice(items, _BATCH_ITEMS_A_THREAD * max(1, threads)):
                keys.append(graph.key_of(build(graph, item)))
                if len(graph.tasks) >= _BATCH_TASKS and len(keys) >= threads:
                    break
            if not keys:
                return
            new = [node.key for node in graph.shared_nodes.values() if node.key in graph.tasks]
            futures = self._submit(graph, keys + new)
            graph.clear()
            held += futures[len(keys) :]
            yield futures[: len(keys)]

    def _submit(self, graph: Graph, keys: list[Any]) -> list[Any]:
        self.watchdog.require_scheduler()
        tasks = sent_ahead(self.client, self.preflight.guarded(graph.needed_for(keys)))
        # Dask would hash all that a plain dict holds. Earlier batches are to go first.
        layered = HighLevelGraph.from_collections(graph.token, tasks)
        return list(self.client.get(layered, keys, sync=False, fifo_timeout=0))

    def _in_order(self, batches: _Batches, token: str, done: Done = _unheeded) -> Iterator[Any]:
        """Yield the results of batches of futures, and take a new batch while little is left to do."""
        completed, size = as_completed(loop=self.client.loop), 1
        pending: dict[Any, list[Any]] = {}  # each with the slot for its result
        slots: deque[list[Any]] = deque()
        numbers, counter = defaultdict[Any, list[int]](list), count()

        def fetch() -> Any:
            """Wait for a quarter of a batch, or a failure. To gather each result alone costs the client 2 ms."""
            ready = []
            for future in islice(completed, size // 4 or 1):
                ready.append(future)
                if future.status != "finished":
                    break
            return zip(ready, self.client.gather(ready), strict=True)

        try:
            while True:
                while (
                    len(pending) <= size
                    and len(slots) < _MOST_BATCHES * size
                    and (batch := next(batches, None))
                ):
                    slots += [pending.setdefault(future, []) for future in batch]
                    for future in batch:
                        numbers[future].append(next(counter))
                    completed.update(set(batch))
                    size = max(size, len(batch))
                if not pending:
                    return
                for future, result in self.watchdog.watch(fetch, token, self._unless_cancelled):
                    pending.pop(future).append(result)
                    future.release()
                    for number in numbers.pop(future):
                        done(number)
                while slots and slots[0]:
                    yield slots.popleft()[0]
        finally:
            batches.close()
            for future in pending:  # the scheduler then cancels their tasks
                future.release()


def with_progress(results: Iterable[T], description: str | None, total: int) -> Iterator[T]:
    """Yield the results, and show how many have come."""
    with progress(description, total) as advance:
        for result in results:
            advance(1)
            yield result
