"""Where an estimator's graphs run: on the scheduler that Dask's own `compute` would use."""

from math import inf
from typing import Any

import dask.threaded
from dask.base import get_scheduler
from distributed import Client, get_worker

from distclass.compute.graph import Graph
from distclass.compute.large_values import sent_ahead
from distclass.compute.plan import is_small
from distclass.compute.runner import IN_THIS_THREAD, ClusterRunner, Runner


def active_runner(seconds: float = inf) -> Runner:
    """Choose the active scheduler, or threads if that is a cluster and the work is small.

    A task keeps its work to itself: waiting for other tasks could deadlock the cluster.
    """
    if _inside_a_task():
        return IN_THIS_THREAD
    get = get_scheduler() or dask.threaded.get
    if not isinstance(client := getattr(get, "__self__", None), Client):
        return Runner(get=get)
    return Runner() if is_small(seconds) else ClusterRunner(client)


def computed(values: Any) -> Any:
    """Compute a Dask collection, and leave anything else as it is."""
    if not dask.is_dask_collection(values):
        return values
    return values.compute(scheduler="synchronous" if _inside_a_task() else None)


def for_later(graph: Graph, runner: Runner) -> dict[Any, Any]:
    """Give the tasks of a lazy result. A heavy model goes ahead to the cluster."""
    return sent_ahead(runner.client, graph.tasks) if isinstance(runner, ClusterRunner) else graph.tasks


def _inside_a_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True
