"""Keeps large constants out of a graph, which is pickled whole and sent through the scheduler."""

from typing import Any

import cloudpickle
import numpy as np
from dask.task_spec import DataNode, List, Task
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
            parts = _pickled(task.value)
            total += (size := sum(map(len, parts)))
            if total > _LIGHT_GRAPH and size > _LIGHT_CONSTANT:
                lighter[key] = Task(key, _joined, *(_submitted(client, part) for part in parts))
    return lighter


def _pickled(value: Any) -> list[np.ndarray]:
    """Give the bytes of a pickle, and then those of its large arrays. Neither pickle nor Dask copies these."""
    apart: list[Any] = []

    def stays_within(buffer: Any) -> bool:
        if not (is_small := buffer.raw().nbytes < _LIGHT_GRAPH):
            apart.append(buffer.raw())
        return bool(is_small)

    return [np.frombuffer(each, np.uint8) for each in (cloudpickle.dumps(value, 5, stays_within), *apart)]


def _submitted(client: Client, part: np.ndarray) -> List:
    pieces = np.array_split(part, -(-len(part) // _LIGHT_GRAPH))
    return List(*(client.submit(np.asarray, each, pure=False) for each in pieces))


def _joined(*parts: list[np.ndarray]) -> Any:
    pickled, *apart = map(np.concatenate, parts)
    return cloudpickle.loads(pickled, buffers=apart)
