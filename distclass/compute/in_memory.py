"""Where an estimator's graphs run, and how the arrays in them reach a cluster's workers."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from copy import copy
from math import inf
from typing import Any

import dask
import numpy as np
from dask.base import get_scheduler
from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task
from distributed import Client, get_worker

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.plan import MB, Budget
from distclass.compute.runner import ClusterRunner, OnThreads, Runner
from distclass.errors import DistclassError

_LIGHT_GRAPH = 4 * MB  # Dask warns of a graph from 10 MB
_LIGHT_CONSTANT = 2**14
_MOMENT_SECONDS = 0.25  # on one core. A call takes a fifth of that to reach a cluster and come back

_on_loan: dict[str, dict[Any, Any]] = {}  # what running graphs may read from this process's memory


def active_runner(seconds: float = inf) -> Runner:
    """The active scheduler, unless it is a cluster and the work is projected to take only a moment.

    A task keeps its work to itself: waiting for other tasks could deadlock the cluster.
    """
    if _inside_a_task():
        return InThisThread()
    if not isinstance(client := getattr(get_scheduler(), "__self__", None), Client):
        return Runner()
    return OnThreads() if seconds < _MOMENT_SECONDS else _ArrayRunner(client)


def computed(values: Any) -> Any:
    """A Dask collection's result; anything else as it is."""
    if not dask.is_dask_collection(values):
        return values
    return values.compute(scheduler="synchronous" if _inside_a_task() else None)


def for_later(graph: Graph, runner: Runner) -> dict[Any, Any]:
    """The tasks of a lazy result. A heavy model goes ahead to the cluster, whose scheduler keeps a copy."""
    if not isinstance(runner, ClusterRunner):
        return graph.tasks
    heavy = _heavy_constants(graph)
    return graph.tasks | {key: Task(key, copy, _submitted(runner.client, heavy[key])) for key in heavy}


class InThisThread(Runner):
    @property
    def budget(self) -> Budget:
        return Budget(threads=1)

    @property
    def _get(self) -> Callable[..., Any]:
        return dask.get


class _ArrayRunner(ClusterRunner):
    """Keeps large arrays out of the graph, which is pickled whole and sent through the scheduler."""

    stream = Runner.stream  # window by window, so that each goes through `_compute`

    def _compute(self, graph: Graph, nodes: Sequence[Node], reached: Callable[[float], None]) -> list[Any]:
        heavy = _heavy_constants(graph)
        if not heavy:
            return super()._compute(graph, nodes, reached)
        with _lending(heavy) as loan:
            if all(answer is True for answer in self.on_each_worker(_can_borrow, loan).values()):
                return super()._compute(_borrowing(graph, loan), nodes, reached)
        scattered = self._scatter(heavy)
        try:
            return super()._compute(_with_tasks(graph, graph.tasks | scattered), nodes, reached)
        except DistclassError as error:
            if not isinstance(error.__cause__, CancelledError) or self.client.status != "running":
                raise
        # Scattered arrays die with their worker, and Dask cancels what needs them. Submitted ones are rebuilt.
        return super()._compute(_with_tasks(graph, for_later(graph, self)), nodes, reached)

    def _scatter(self, values: dict[Any, Any]) -> dict[Any, Any]:
        # Other clusters' workers may be out of the client's reach.
        direct = self.is_local or None
        futures = self.client.scatter(list(values.values()), hash=False, direct=direct)
        return dict(zip(values, futures, strict=True))


def _inside_a_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True


def _heavy_constants(graph: Graph) -> dict[Any, Any]:
    """The constants to take out of a graph, by key: none, if it is light enough with them."""
    values = {key: task.value for key, task in graph.tasks.items() if isinstance(task, DataNode)}
    sizes = {key: _size(value) for key, value in values.items()}
    if sum(sizes.values()) <= _LIGHT_GRAPH:
        return {}
    return {key: value for key, value in values.items() if sizes[key] > _LIGHT_CONSTANT}


def _size(value: Any) -> int:
    # Dask would only sample a dict's entries, and would not look inside a dataclass.
    parts = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    return sum(map(sizeof, parts.values())) if parts else int(sizeof(value))


def _with_tasks(graph: Graph, tasks: dict[Any, Any]) -> Graph:
    changed = copy(graph)
    changed.tasks = tasks
    return changed


@contextmanager
def _lending(values: dict[Any, Any]) -> Iterator[str]:
    loan = uuid.uuid4().hex
    _on_loan[loan] = values
    try:
        yield loan
    finally:
        del _on_loan[loan]


def _can_borrow(loan: str) -> bool:
    return loan in _on_loan


def _borrowing(graph: Graph, loan: str) -> Graph:
    """Each task looks the lent values up for itself, so that no worker stores, spills or sends them."""
    lookups: dict[Any, Any] = {key: inline(_borrow, loan, key) for key in _on_loan[loan]}
    tasks = {key: Task(key, _borrow, loan, key) for key in lookups}
    for key, task in graph.tasks.items():
        tasks.setdefault(key, task.substitute(lookups) if isinstance(task, Task) else task)
    return _with_tasks(graph, tasks)


def _borrow(loan: str, key: Any) -> Any:
    if loan not in _on_loan:
        raise DistclassError("A worker in another process joined the cluster during this call. Call again.")
    return _on_loan[loan][key]


def _submitted(client: Client, value: Any) -> Any:
    """A node that gives `value`, from tasks that are each light enough to be a graph."""
    if isinstance(value, dict):
        return inline(dict, each([each([name, _submitted(client, part)]) for name, part in value.items()]))
    if not isinstance(value, np.ndarray) or value.nbytes <= _LIGHT_GRAPH:
        return client.submit(copy, value, pure=False)
    pieces = np.array_split(value, min(len(value), -(-value.nbytes // _LIGHT_GRAPH)))
    return inline(np.concatenate, each([client.submit(np.asarray, piece, pure=False) for piece in pieces]))
