"""Runs several pieces of work on one cluster at once, each from a thread of the client."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed, wait
from typing import Any, TypeVar

from distclass.compute.graph import Graph, Node
from distclass.compute.plan import Budget
from distclass.compute.runner import Runner
from distclass.messages import gathering, progress, quietly, warn

Item = TypeVar("Item")
Result = TypeVar("Result")
_SECONDS_TO_WITHDRAW = 2  # for the threads to take their tasks off the cluster, before the client may close


def side_by_side(
    runner: Runner,
    work: Callable[[Runner, Item], Result],
    items: Sequence[Item],
    at_once: int,
    description: str,
) -> list[Result]:
    """The result for each item, in order. The first error, or Ctrl-C, abandons all the others."""
    shared = _Abandonable(runner)

    def run(item: Item) -> tuple[Result, list[str]]:
        with quietly(), gathering(silent=True) as journal:
            return work(shared, item), journal.warnings

    pool, futures = ThreadPoolExecutor(at_once, "distclass-fold"), []
    try:
        with progress(description, len(items)) as advance:
            for item in items:
                futures.append(pool.submit(run, item))
            for future in as_completed(futures):
                future.result()
                advance(1)
        for text in (text for future in futures for text in future.result()[1]):  # in the items' order
            warn(text)
        return [future.result()[0] for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        shared.abandoned.set()
        wait([future for future in futures if future.running()], _SECONDS_TO_WITHDRAW)


class _Abandonable(Runner):
    """A runner cancels its graph when the report of its progress raises, which is how another thread stops it."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.abandoned = threading.Event()

    @property
    def budget(self) -> Budget:
        return self._runner.budget

    def _compute(self, graph: Graph, nodes: Sequence[Node], reached: Callable[[float], None]) -> list[Any]:
        def go_on(share: float) -> None:
            if self.abandoned.is_set():
                raise CancelledError
            reached(share)

        go_on(0)
        return self._runner._compute(graph, nodes, go_on)
