"""Puts rows through a fitted graph: at once for rows in memory, lazily for a Dask array."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.in_memory import active_runner, for_later
from distclass.compute.matrix import InMemory, Mapped
from distclass.compute.plan import Budget

Encoder = Callable[[Any], np.ndarray]


@dataclass(frozen=True)
class Scorer:
    """The tasks that answer one block, and what a row costs."""

    build: Callable[[Graph, Node, Budget], Node]
    seconds_per_row: float
    bytes_per_row: int = 0


@dataclass(frozen=True)
class Output:
    """An array that is picked from each block's answer. Every task holds `pick`, so it must be light."""

    pick: Callable[[Any], np.ndarray]
    dtype: type
    row_shape: tuple[int, ...] = ()


def answer_now(values: np.ndarray, check: Any, scorer: Scorer, outputs: Sequence[Output]) -> list[Any]:
    """Score rows in memory, once `check` has brought each block to its `dtype`."""
    runner, width = active_runner(len(values) * scorer.seconds_per_row), values.shape[1]
    matrix = Mapped(InMemory(values), "check", check, width, check.dtype)
    row_bytes = width * check.dtype.itemsize + scorer.bytes_per_row

    def answer(graph: Graph, rows: range) -> Node:
        answered = scorer.build(graph, matrix.take(graph, rows), runner.budget)
        return graph.add("fuse-and-deliver", partial(_pick_all, outputs), answered)

    found = runner.map(answer, runner.budget.row_blocks(len(values), scorer.seconds_per_row, row_bytes))
    return [np.concatenate(parts) for parts in zip(*found, strict=True)]


def answer_lazily(
    X: Any, encode: Encoder, check: Encoder, scorer: Scorer, outputs: Sequence[Output]
) -> list[Any]:
    """Build arrays with the row chunks of X, whose sizes need not be known. They share one graph."""
    runner, graph = active_runner(), Graph()
    encoder = graph.constant("encoder", encode)
    names = [f"answer-{uuid.uuid4().hex}" for _ in outputs]
    layers: list[dict[Any, Any]] = [{} for _ in outputs]
    for row in range(X.numblocks[0]):
        chunks = each([TaskRef((X.name, row, column)) for column in range(X.numblocks[1])])
        block = graph.add("check", check, inline(_encoded, encoder, chunks))
        answer = scorer.build(graph, block, runner.budget)
        for name, layer, output in zip(names, layers, outputs, strict=True):
            key = (name, row, *(0 for _ in output.row_shape))
            layer[key] = Task(key, _pick, output, answer)
    work = f"score-{graph.token}"
    shared = HighLevelGraph.from_collections(work, for_later(graph, runner), dependencies=[X])
    return [
        da.Array(
            HighLevelGraph({**shared.layers, name: layer}, {**shared.dependencies, name: {work}}),
            name,
            (X.chunks[0], *((size,) for size in output.row_shape)),
            meta=np.empty((0, *output.row_shape), output.dtype),
        )
        for name, layer, output in zip(names, layers, outputs, strict=True)
    ]


def _encoded(encode: Encoder, chunks: list[Any]) -> np.ndarray:
    return encode(chunks[0] if len(chunks) == 1 else np.hstack(chunks))


def _pick(output: Output, answer: Any) -> np.ndarray:
    return np.asarray(output.pick(answer), output.dtype)


def _pick_all(outputs: Sequence[Output], answer: Any) -> list[np.ndarray]:
    return [_pick(output, answer) for output in outputs]
