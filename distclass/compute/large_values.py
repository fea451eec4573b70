"""Keeps large constants out of a graph, which is pickled whole and sent through the scheduler."""

from typing import Any

import cloudpickle
from dask.task_spec import DataNode, Task
from distributed import Client

from distclass.compute.plan import MB

_LIGHT_GRAPH = 4 * MB  # Dask warns of a graph from 10 MB
_LIGHT_CONSTANT = 2**14


def sent_ahead(client: Client, tasks: dict[Any, Any]) -> dict[Any, Any]:
    """Submit in pieces the constants that would make a graph heavy, and give the graph that refers to those.

    The scheduler keeps each piece as a task, so it outlives its worker, as scattered data would not.
    """
    lighter, total = dict(tasks), 0
    for key, task in tasks.items():
        if isinstance(task, DataNode):
            total += (size := len(pickled := cloudpickle.dumps(task.value)))
            if total > _LIGHT_GRAPH and size > _LIGHT_CONSTANT:
                pieces = (pickled[at : at + _LIGHT_GRAPH] for at in range(0, size, _LIGHT_GRAPH))
                lighter[key] = Task(
                    key, _joined, *(client.submit(bytes, each, pure=False) for each in pieces)
                )
    return lighter


def _joined(*pieces: bytes) -> Any:
    return cloudpickle.loads(b"".join(pieces))
